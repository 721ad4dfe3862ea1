"""Versions, snapshots and undo of `file:` and `git:` resources."""
