"""Expressions written `py: …`, which compiled plans hold. They are interpreted here, and never given to `eval`.

The text is statements that make no call to a tool, and then an expression. Each operation is Python's own, applied
only to plain values, and counted so that every evaluation ends.
"""
