"""Solves a domain and a problem file within one time limit. If it is installed, Fast Downward gets their text."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from planrail.checks.plan import parse_facts, starting_atoms
from planrail.errors import InputError, PlanrailError
from planrail.solvers.classical import downward
from planrail.solvers.classical.costs import has_cost, total_cost
from planrail.solvers.classical.solving import Engine, check_engine, explanation, route
from planrail.solvers.outcome import DEFAULT_SECONDS, OutOfTime, Status, checked_seconds, until
from planrail.solvers.pddl.domain import NEEDS_DOWNWARD, read_domain
from planrail.solvers.pddl.problem import PddlProblem, PddlSource, action_text, read_problem, text_of
from planrail.solvers.pddl.syntax import parse
from planrail.tools.spec import ToolSpec

# Up to these sizes, the built-in engine is tried first: it is over in a moment, and its plan is a best one.
_SMALL_TEXT, _SMALL_CALLS = 30_000, 2_000


@dataclass(frozen=True)
class PddlAnswer:
    """What `solve_pddl` found. `plan` has actions such as "(stack a b)"."""

    status: Status
    plan: list[str] = field(default_factory=list)
    cost: float | None = None
    engine: str | None = None
    detail: str = ""
    checked: bool = False  # whether Planrail replayed the plan on its own reading of the files


class _Files:
    def __init__(self, domain: PddlSource, problem: PddlSource, deadline: float) -> None:
        self.texts, self._names = zip(text_of(domain, "the domain"), text_of(problem, "the problem"), strict=True)
        self.deadline = deadline

    @cached_property
    def reading(self) -> PddlProblem | InputError | None:
        """What Planrail's own reader makes of them: None if time ran out."""
        try:
            domain = read_domain(parse(self.texts[0], self._names[0], self.deadline), self.deadline)
            return read_problem(domain, parse(self.texts[1], self._names[1], self.deadline), self.deadline)
        except InputError as error:
            return error
        except OutOfTime:
            return None


def solve_pddl(
    domain: PddlSource,
    problem: PddlSource,
    *,
    optimal: bool = False,
    seconds: float = DEFAULT_SECONDS,
    engine: Engine = "auto",
) -> PddlAnswer:
    """Solves a domain and a problem, each a file or PDDL text. `seconds` covers reading them too."""
    check_engine(engine)
    deadline = time.monotonic() + checked_seconds(seconds)
    files = _Files(domain, problem, deadline)
    if engine == "built-in" or (engine == "auto" and not downward.is_installed()):
        return _from_own_reading(files, optimal, engine)
    if engine == "auto" and _is_small(files) and (found := _from_own_reading(files, True, "small")).status != "unknown":
        return found
    try:
        return _from_downward(files, optimal)
    except downward.Refused as refusal:
        # Our reader gives a fault's line and column, and takes some files that it does not, such as with a cost of 0.5.
        if isinstance(files.reading, InputError) and files.reading.code == NEEDS_DOWNWARD:
            raise InputError(refusal.message, "Correct the files.") from None
        return _from_own_reading(files, optimal, engine)


def _is_small(files: _Files) -> bool:
    if sum(map(len, files.texts)) > _SMALL_TEXT or not isinstance(files.reading, PddlProblem):
        return False
    return (
        sum(math.prod(map(len, _choices(spec).values())) for spec in files.reading.tools.specs.values()) <= _SMALL_CALLS
    )


def _choices(spec: ToolSpec) -> dict[str, list[str]]:
    return {name: schema["enum"] for name, schema in spec.parameters["properties"].items()}


def _from_own_reading(files: _Files, optimal: bool, engine: str) -> PddlAnswer:
    late = PddlAnswer("unknown", detail="Nothing is proved: time ran out while the files were read.")
    if (problem := files.reading) is None:
        return late
    if isinstance(problem, InputError):
        raise problem
    try:
        facts = starting_atoms(until(files.deadline, problem.facts))
    except OutOfTime:
        return late
    specs = problem.tools.specs
    found = route(list(specs.values()), facts, parse_facts(problem.achieve), {}, optimal, files.deadline, engine)
    if found.cost is None:
        return PddlAnswer(found.status, engine=found.engine, detail=found.detail)
    # A parameter that no fact mentions can take any object of its type.
    plan = [
        action_text(tool, {name: given.get(name, *kind[:1]) for name, kind in _choices(specs[tool]).items()})
        for tool, given in found.calls
    ]
    return PddlAnswer(found.status, plan, _replay(problem, plan), found.engine, found.detail, checked=True)


def _from_downward(files: _Files, optimal: bool) -> PddlAnswer:
    deadline = files.deadline
    with downward.workspace() as engine:
        try:
            engine.translate(files.texts[0], files.texts[1], deadline)
        except OutOfTime:
            return PddlAnswer("unknown", engine="fast-downward", detail=explanation("unknown", optimal))
        found = engine.search(downward.ANY_PLAN, deadline)  # first, so that there is a plan if the proof takes too long
        problem = files.reading  # only now, so that the search has all the time
        for config in (downward.LANDMARKS, downward.PATTERNS):
            if optimal and found.status in ("feasible", "unknown"):
                best = engine.search(config, downward.share(deadline, config))
                found = found if best.status == "unknown" else best
    detail = explanation(found.status, optimal)
    if isinstance(problem, PddlProblem) and found.cost is not None:
        status, cost = found.status, _replay(problem, found.actions)
        if status == "optimal" and cost != found.cost and any(map(has_cost, problem.tools.specs.values())):
            # It counts only one of an action's costs, for instance.
            status, detail = "feasible", f"Fast Downward took the cost to be {found.cost}, so the plan may not be best."
        return PddlAnswer(status, found.actions, cost, "fast-downward", detail, checked=True)
    if found.status == "unsolvable" and isinstance(problem, InputError) and problem.code != NEEDS_DOWNWARD:
        raise problem  # the likely cause, such as a misspelt type
    if found.status != "unknown" and not isinstance(problem, PddlProblem):
        why = problem.message if problem else "time ran out."
        detail = f"{detail} This is Fast Downward's answer, which Planrail could not check: {why}".lstrip()
    return PddlAnswer(found.status, found.actions, found.cost, "fast-downward", detail)


def _replay(problem: PddlProblem, plan: list[str]) -> float:
    """Returns the plan's cost, having checked each step and the goal. Unlike `check`, this takes linear time."""
    state = set(starting_atoms(problem.facts))
    specs = problem.tools.specs
    calls: list[tuple[ToolSpec, Mapping[str, str]]] = []
    for action in plan:
        name, *objects = action[1:-1].split()
        choices = _choices(specs[name])
        terms = dict(zip(choices, objects, strict=False))
        fits = len(objects) == len(choices) and all(term in choices[parameter] for parameter, term in terms.items())
        if not fits or any((fact.atom in state) != fact.holds for fact in specs[name].needs(terms)):
            raise PlanrailError(
                f"The solver's plan did not pass the check: step {len(calls) + 1}, {action}, cannot run."
            )
        for fact in specs[name].makes(terms):
            (state.add if fact.holds else state.discard)(fact.atom)
        calls.append((specs[name], terms))
    if unmet := [goal for goal in parse_facts(problem.achieve) if (goal.atom in state) != goal.holds]:
        raise PlanrailError(f"The solver's plan did not pass the check: it does not reach {unmet[0]}.")
    return total_cost(calls, specs.values())
