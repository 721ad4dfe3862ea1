"""Histories of plans that are compiled from Python, with CPython as the judge of their order and results."""
