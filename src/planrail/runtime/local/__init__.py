"""Driving a run in this process."""
