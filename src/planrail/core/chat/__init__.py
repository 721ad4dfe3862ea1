"""Turns of a conversation: Planrail's own agent is its caller.

The calls are a conversation's like any other. This package decides when the planner is asked, what it is told, and when
a turn must stop.
"""
