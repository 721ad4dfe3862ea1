"""The constraint solver as a step of a plan."""

from typing import Any

from planrail.errors import InputError, require
from planrail.solvers.constraints.format import Assignment, Routing, Schedule
from planrail.solvers.constraints.solving import Solution, solve_constraints
from planrail.solvers.outcome import DEFAULT_SECONDS, checked_seconds
from planrail.tools.tool import Tool, tool


def constraint_tool(*, name: str = "solve_constraints", seconds: float = DEFAULT_SECONDS) -> Tool[..., Any]:
    """A `low` tool that takes a `problem`. It returns whatever the status, so test `result.status` in the plan."""
    require("ortools", "cpsat")

    @tool(name=name, risk="low", timeout=checked_seconds(seconds) + 60, clean_errors=[InputError])
    def solve(problem: Schedule | Assignment | Routing) -> Solution:
        """Solve a scheduling, assignment or routing problem exactly."""
        return solve_constraints(problem, seconds=seconds)

    return solve
