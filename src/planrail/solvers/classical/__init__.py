"""Classical planning: from preconditions and effects to a sequence of calls."""
