"""Drives a conversation's turns, and lets callers follow them. `core.chat` decides what each does."""
