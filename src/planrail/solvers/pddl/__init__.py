"""PDDL, read into tools and facts, and written from them."""
