"""Turns planrail.yaml into a runtime."""
