"""Solves a problem with CP-SAT, tests the answer without it, and names the rules that conflict when there is none."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from planrail.errors import InputError, PlanrailError, require
from planrail.solvers.constraints import assigning, routing, scheduling
from planrail.solvers.constraints.format import Assignment, ConstraintProblem, ProblemSource, Routing, read_problem
from planrail.solvers.constraints.rules import Constraint, SolverAnswer, Variables, presence
from planrail.solvers.outcome import DEFAULT_SECONDS, Status, checked_seconds
from planrail.text import brief, listed

_KINDS: dict[str, Any] = {"schedule": scheduling, "assignment": assigning, "routing": routing}
_STATUSES: dict[str, Status] = {"OPTIMAL": "optimal", "FEASIBLE": "feasible", "INFEASIBLE": "unsolvable"}


@dataclass(frozen=True)
class Solution:
    """`answer` gives each entry's start, earliest first, or its slot. `conflict`: rules that cannot all hold."""

    status: Status
    answer: dict[str, int | str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    cost: int | None = None  # when the last task ends, the slots' costs, or the travel
    conflict: list[str] = field(default_factory=list)


def rules_of(problem: ConstraintProblem) -> list[Constraint]:
    return [*presence(problem.entries), *_KINDS[problem.kind].rules(problem)]


def violations(problem: ProblemSource, answer: SolverAnswer) -> list[str]:
    """Lists the constraints that an answer breaks, in words. No solver is used, so this can check one, or a model."""
    problem = read_problem(problem)
    ids = {entry.id for entry in problem.entries}
    if unknown := [str(id) for id in answer if id not in ids]:
        return [f"the problem has no {listed(unknown)}"]
    for id, value in answer.items():
        if isinstance(problem, Assignment) and not (isinstance(value, str) and value in problem.slots):
            return [f"{id} needs one of the slots, not {brief(value)}"]
        if not isinstance(problem, Assignment) and not (type(value) is int and value >= 0):
            return [f"{id} needs a start that is a whole number, not {brief(value)}"]
    early = routing.too_early(problem, answer) if isinstance(problem, Routing) else ()
    return [*early, *(rule.text for rule in rules_of(problem) if not rule.holds(answer))]


def solve_constraints(problem: ProblemSource, *, seconds: float = DEFAULT_SECONDS) -> Solution:
    """Maximises the value of the optional entries that are included, and then minimises the cost."""
    problem = read_problem(problem)
    deadline = time.monotonic() + checked_seconds(seconds)
    rules = rules_of(problem)
    status, answer = _best(problem, rules, deadline)
    if status in ("unsolvable", "unknown"):
        return Solution(status, conflict=_conflict(problem, rules, deadline) if status == "unsolvable" else [])
    if broken := violations(problem, answer):
        raise PlanrailError(f"The solver's answer breaks a constraint: {broken[0]}.", "This is a fault in Planrail.")
    if not isinstance(problem, Assignment):
        answer = dict(sorted(answer.items(), key=lambda entry: entry[1]))
    left_out = [entry.id for entry in problem.entries if entry.id not in answer]
    return Solution(status, answer, left_out, _KINDS[problem.kind].cost(problem, answer))


def _build(problem: ConstraintProblem, rules: Sequence[Constraint]) -> Variables:
    variables: Variables = _KINDS[problem.kind].Variables(_cp_model().CpModel(), problem)
    for rule in rules:
        rule.post(variables)
    return variables


def _cp_model() -> Any:
    return require("ortools.sat.python.cp_model", "cpsat")


def _run(variables: Variables, deadline: float) -> tuple[Status, Any]:
    solver = _cp_model().CpSolver()
    solver.parameters.max_time_in_seconds = max(deadline - time.monotonic(), 0)
    solver.parameters.num_workers = 1  # so that the same problem always gets the same answer
    solver.parameters.catch_sigint_signal = False
    if (name := solver.status_name(solver.solve(variables.model))) == "MODEL_INVALID":
        raise InputError("The problem's numbers are too large for the solver.", "Use a larger unit.")
    return _STATUSES.get(name, "unknown"), solver


def _best(problem: ConstraintProblem, rules: Sequence[Constraint], deadline: float) -> tuple[Status, dict[str, Any]]:
    variables = _build(problem, rules)
    answer = None
    is_proved = True
    lost = [entry.value * (1 - variables.present[entry.id]) for entry in problem.entries if entry.optional]
    for objective in (*([sum(lost)] if lost else []), variables.cost):
        variables.model.minimize(objective)
        status, solver = _run(variables, deadline)
        if status in ("unsolvable", "unknown"):
            return (status, {}) if answer is None else ("feasible", answer)
        answer = variables.answer(solver)
        is_proved = is_proved and status == "optimal"
        variables.model.add(objective <= solver.value(objective))
    return "optimal" if is_proved else "feasible", answer or {}


def _conflict(problem: ConstraintProblem, rules: list[Constraint], deadline: float) -> list[str]:
    """Shrinks the rules to a set that still cannot hold, dropping many at first. Given time, the set is minimal."""
    size = max(len(rules) // 2, 1)
    while size:
        index = 0
        while index < len(rules) and time.monotonic() < deadline:
            rest = [*rules[:index], *rules[index + size :]]
            if _run(_build(problem, rest), deadline)[0] == "unsolvable":
                rules = rest
            else:
                index += size
        size //= 2
    return [rule.text for rule in rules]
