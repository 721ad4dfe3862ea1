"""Who may call what, with whose approval, and within which limits."""
