"""Carrying a plan out: scheduling its steps, gating each call, and what follows from a call's end."""
