"""Scheduling, assignment and routing, stated as data and solved with CP-SAT."""
