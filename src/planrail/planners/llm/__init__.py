"""What the planners that call a model share: prompts, and the reading of replies."""
