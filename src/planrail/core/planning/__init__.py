"""Getting a plan: when a planner is asked, what it is shown, and what becomes of its decision."""
