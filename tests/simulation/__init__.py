"""The core under a simulated shell, world, planner and people, with an independent judge of the rules."""
