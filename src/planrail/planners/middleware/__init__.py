"""Wrappers that compose around any planner: tool retrieval, memory, critique, the drift judge and critics."""
