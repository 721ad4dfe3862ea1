"""Histories of the real agent on the real runtime and SQLite. Only time, the model, tools and people are made up."""
