"""Defaults that a journal leaves out. They have their own module, so that reading one imports no pydantic."""

APPROVAL_TTL = 86_400
