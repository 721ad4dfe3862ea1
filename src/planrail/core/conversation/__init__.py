"""Conversations: runs whose calls come one by one from a caller, and not from a plan.

A conversation has no driver. Any process may add a turn to it, so nothing here relies on memory from an earlier turn.
"""
