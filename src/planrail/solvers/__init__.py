"""Exact solvers. Their libraries load on first use."""

from planrail.solvers.classical.solving import Route, solve
from planrail.solvers.constraints.ordering import Timetable, schedule_plan
from planrail.solvers.constraints.solving import Solution, solve_constraints, violations
from planrail.solvers.constraints.tool import constraint_tool
from planrail.solvers.pddl.problem import PddlProblem, read_pddl
from planrail.solvers.pddl.solving import PddlAnswer, solve_pddl
from planrail.solvers.pddl.writing import write_pddl

__all__ = [
    "PddlAnswer",
    "PddlProblem",
    "Route",
    "Solution",
    "Timetable",
    "constraint_tool",
    "read_pddl",
    "schedule_plan",
    "solve",
    "solve_constraints",
    "solve_pddl",
    "violations",
    "write_pddl",
]
