"""Defaults that a journal leaves out. They stand apart so that reading one imports no pydantic."""

APPROVAL_TTL = 86_400
