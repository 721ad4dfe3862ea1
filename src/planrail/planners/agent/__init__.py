"""The parts of the `agent` planner. `builtin.agent` is its loop."""
