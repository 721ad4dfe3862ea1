"""Planner versions: immutable bundles, and which runs each one plans."""
