"""The check of a whole plan, one module for each kind of fault."""
