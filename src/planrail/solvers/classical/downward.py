"""Fast Downward, through unified-planning. It gets the ground task, so no name of the user's reaches its files."""

import math
import os
import time
from importlib.util import find_spec
from typing import Any

from planrail.errors import PlanrailError, require
from planrail.solvers.classical.task import Action, StripsTask, bits
from planrail.solvers.outcome import Status
from planrail.text import shorten

_EXTRA = "fast-downward"
_MAX_COMBINATIONS = 20_000  # the library goes through every way to fill a predicate
_LANDMARKS, _PATTERNS = "astar(lmcut())", "astar(ipdb(max_time=3))"
_PROVERS = [(_LANDMARKS, 2 / 3), (_PATTERNS, 1)]  # each with its share of the time left; the second suits puzzles


def is_installed() -> bool:
    return all(map(find_spec, ("unified_planning", "up_fast_downward")))


def search(task: StripsTask, optimal: bool, deadline: float) -> tuple[Status, list[Action]]:
    for config, share in _PROVERS if optimal else [(None, 1)]:
        problem = _problem(task, keep_terms=config == _PATTERNS)
        if (seconds := (deadline - time.monotonic()) * share) > 0:
            status, plan = _outcome(task, _engine(config, seconds).solve(problem, timeout=seconds))
            if status != "unknown":
                return status, plan
    return "unknown", []


def _outcome(task: StripsTask, result: Any) -> tuple[Status, list[Action]]:
    status = result.status.name
    if status.startswith("SOLVED"):
        plan = [task.actions[int(step.action.name[1:])] for step in result.plan.actions]
        return "optimal" if status == "SOLVED_OPTIMALLY" else "feasible", plan
    if status in ("INTERNAL_ERROR", "UNSUPPORTED_PROBLEM"):
        log = " ".join(" ".join(entry.message for entry in result.log_messages or ()).split()[-40:])
        raise PlanrailError(f"Fast Downward failed: {shorten(log, 400)}", "Try the engine built-in.")
    return "unsolvable" if status == "UNSOLVABLE_PROVEN" else "unknown", []


def _problem(task: StripsTask, keep_terms: bool) -> Any:
    model = require("unified_planning.model", _EXTRA)
    problem = model.Problem("task")
    fluents = _fluents(task, problem, model, keep_terms)
    for true in bits(task.start):
        problem.set_initial_value(fluents[true], True)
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


def _fluents(task: StripsTask, problem: Any, model: Any, keep_terms: bool) -> list[Any]:
    """Makes a fluent for each proposition. With terms kept, under new names, the engine can find mutexes."""
    thing = problem.environment.type_manager.UserType("thing")
    terms = dict.fromkeys(term for fact in task.propositions for term in fact.atom[1:] if keep_terms)
    objects = {term: problem.add_object(f"o{number}", thing) for number, term in enumerate(terms)}
    predicates: dict[Any, Any] = {}
    found = []
    for fact in task.propositions:
        is_kept = keep_terms and len(objects) ** (len(fact.atom) - 1) <= _MAX_COMBINATIONS
        key, own = ((fact.holds, fact.atom[0], len(fact.atom)), fact.atom[1:]) if is_kept else (fact, ())
        if key not in predicates:
            signature = {f"x{number}": thing for number in range(len(own))}
            predicates[key] = problem.add_fluent(f"p{len(predicates)}", default_initial_value=False, **signature)
        found.append(predicates[key](*map(objects.get, own)))
    return found


def _engine(config: str | None, seconds: float) -> Any:
    """Makes a Fast Downward engine. With no configuration, it looks for any plan."""
    package = require("up_fast_downward", _EXTRA)
    base: Any = package.FastDownwardOptimalPDDLPlanner if config else package.FastDownwardPDDLPlanner

    class Contained(base):  # type: ignore[misc]
        def _base_cmd(self, plan_filename: str) -> list[str]:
            """Adds a scratch file and a time limit: by default it writes to the current folder, and outlives a kill."""
            scratch = os.path.join(os.path.dirname(plan_filename), "output.sas")
            limits = ["--sas-file", scratch, "--overall-time-limit", str(math.ceil(seconds) + 5)]
            return [*super()._base_cmd(plan_filename), *limits]

    engine = Contained()
    engine._fd_search_config = config or engine._fd_search_config
    # Invariants are slow to find in a ground task, and only pattern databases need them.
    engine._fd_translate_options = (
        ["--invariant-generation-max-time", "3"]
        if config == _PATTERNS
        else ["--invariant-generation-max-candidates", "0"]
    )
    return engine
