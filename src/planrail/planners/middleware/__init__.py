"""What can be wrapped round any planner."""
