"""Fast Downward, through unified-planning. It gets the ground task, so no name of the user's reaches its files."""

import math
import os
import time
from importlib.util import find_spec
from typing import Any

from planrail.errors import PlanrailError, require
from planrail.solvers.classical.task import Action, Task, bits
from planrail.solvers.outcome import Status
from planrail.text import shorten

_EXTRA = "fast-downward"


def is_installed() -> bool:
    return all(map(find_spec, ("unified_planning", "up_fast_downward")))


def search(task: Task, optimal: bool, deadline: float) -> tuple[Status, list[Action]]:
    problem = _problem(task)
    if (seconds := deadline - time.monotonic()) <= 0:
        return "unknown", []
    result = _engine(optimal, seconds).solve(problem, timeout=seconds)
    status = result.status.name
    if status.startswith("SOLVED"):
        plan = [task.actions[int(step.action.name[1:])] for step in result.plan.actions]
        return "optimal" if status == "SOLVED_OPTIMALLY" else "feasible", plan
    if status in ("INTERNAL_ERROR", "UNSUPPORTED_PROBLEM"):
        said = " ".join(" ".join(entry.message for entry in result.log_messages or ()).split()[-40:])
        raise PlanrailError(f"Fast Downward failed: {shorten(said, 400)}", "Try the engine built-in.")
    return "unsolvable" if status == "UNSOLVABLE_PROVEN" else "unknown", []


def _problem(task: Task) -> Any:
    model = require("unified_planning.model", _EXTRA)
    problem = model.Problem("task")
    fluents = [model.Fluent(f"p{number}")() for number in range(len(task.propositions))]
    for number, fluent in enumerate(fluents):
        problem.add_fluent(fluent.fluent(), default_initial_value=bool(task.start >> number & 1))
    costs = {}
    for number, action in enumerate(task.actions):
        made = model.InstantaneousAction(f"a{number}")
        for needed in bits(action.needs):
            made.add_precondition(fluents[needed])
        for changed in bits(action.adds | action.deletes):
            made.add_effect(fluents[changed], bool(action.adds >> changed & 1))
        problem.add_action(made)
        costs[made] = action.cost
    for wanted in bits(task.goal):
        problem.add_goal(fluents[wanted])
    problem.add_quality_metric(model.MinimizeActionCosts(costs))  # without one, no plan is reported as optimal
    return problem


def _engine(optimal: bool, seconds: float) -> Any:
    package = require("up_fast_downward", _EXTRA)
    base: Any = package.FastDownwardOptimalPDDLPlanner if optimal else package.FastDownwardPDDLPlanner

    class Contained(base):  # type: ignore[misc]
        def _base_cmd(self, plan_filename: str) -> list[str]:
            """By default it writes to the current folder, and would run for ever if this process were killed."""
            scratch = os.path.join(os.path.dirname(plan_filename), "output.sas")
            limits = ["--sas-file", scratch, "--overall-time-limit", str(math.ceil(seconds) + 5)]
            return [*super()._base_cmd(plan_filename), *limits]

    engine = Contained()
    # On a ground task, the search for invariants takes many seconds and finds none.
    engine._fd_translate_options = ["--invariant-generation-max-candidates", "0"]
    return engine
