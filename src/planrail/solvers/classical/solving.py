"""Chooses an engine, and claims no more than it proved."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from planrail.checks.plan import parse_facts, starting_atoms
from planrail.errors import InputError
from planrail.plans.facts import Atom, Fact
from planrail.solvers.classical import downward, downward_task, forward
from planrail.solvers.classical.costs import total_cost
from planrail.solvers.classical.grounding import LATER, GroundingTooLarge, Objects, ground, is_groundable, leading_to
from planrail.solvers.classical.task import Action, Move, StripsTask
from planrail.solvers.outcome import DEFAULT_SECONDS, OutOfTime, Status, checked_seconds, until
from planrail.text import listed, suggest
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.spec import RISKS, ToolSpec

Engine = Literal["auto", "built-in", "fast-downward"]
ENGINES = ("auto", "built-in", "fast-downward")
# States times actions: less work than starting Fast Downward. Counted, not timed, so that the plan is always the same.
_SMALL = 150_000


@dataclass(frozen=True)
class Route:
    """A solver's result. `calls` is a sequence of tools, with the arguments that their facts mention."""

    status: Status
    calls: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    cost: float | None = None  # the tools' costs, or the steps if none has one
    engine: str | None = None
    detail: str = ""


def solve(
    tools: Catalog | Iterable[Entry],
    *,
    facts: Iterable[str] = (),
    achieve: Iterable[str] = (),
    inputs: Mapping[str, Any] | None = None,
    optimal: bool = False,
    seconds: float = DEFAULT_SECONDS,
    engine: Engine = "auto",
) -> Route:
    """Find calls that lead from `facts` to `achieve`. No tool or probe is called."""
    check_engine(engine)
    deadline = time.monotonic() + checked_seconds(seconds)
    specs = list(Catalog(tools).specs.values())
    return route(specs, starting_atoms(facts), parse_facts(achieve), inputs or {}, optimal, deadline, engine)


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f'There is no engine "{engine}".', suggest(engine, ENGINES))


def route(
    specs: Sequence[ToolSpec],
    facts: Collection[Atom],
    goals: Sequence[Fact],
    inputs: Mapping[str, Any],
    optimal: bool,
    deadline: float,
    engine: str,
    barred: Collection[tuple[str, Mapping[str, str]]] = (),
) -> Route:
    """Solves for specifications and parsed facts. `barred` lists calls not to make, each a tool and its terms.

    Beside ENGINES there is "small": the built-in engine, which gives up on a problem that is not small.
    """
    specs = sorted(specs, key=lambda spec: RISKS.index(spec.risk))  # so that a tie goes to the safer tool
    try:
        detail = _left_untried(specs, facts, goals, inputs, deadline)
        every = ground(specs, facts, goals, inputs, deadline)
        task = StripsTask([m for m in until(deadline, every) if not _is_barred(m, barred)], facts, goals, deadline)
    except GroundingTooLarge as error:
        return Route("unknown", detail=f"Nothing is proved: {error}.")
    except OutOfTime:
        return Route("unknown", detail="Nothing is proved: time ran out before the search began.")
    status, plan, used = _search(task, optimal, deadline, engine)
    if not detail:
        detail = _detail(task, status, optimal)
    elif status == "unsolvable":
        status = "unknown"
    elif status == "optimal":
        status = "feasible"
    if status in ("unsolvable", "unknown"):
        return Route(status, engine=used, detail=detail)
    moves = [action.move for action in task.without_idle_steps(plan, deadline)]
    cost = total_cost([(move.spec, move.terms) for move in moves], specs)
    status = status if task.has_exact_costs else "feasible"
    return Route(status, [(move.spec.name, arguments_of(move)) for move in moves], cost, used, detail)


def _left_untried(
    specs: Sequence[ToolSpec],
    facts: Collection[Atom],
    goals: Sequence[Fact],
    inputs: Mapping[str, Any],
    deadline: float,
) -> str:
    """Says why the search was not over every call, and so proves nothing. Returns "" if it was."""
    useful = leading_to(goals, specs, deadline)
    if left_out := [spec.name for spec in until(deadline, useful) if not is_groundable(spec)]:
        return f"The solver cannot use {listed(left_out)}: each term of a fact must be one whole parameter."
    usable = [spec for spec in until(deadline, specs) if is_groundable(spec)]
    held = Objects(usable, facts, goals, inputs, deadline).held_back(useful)
    return f"Only the value from an input or a look-up was tried for {listed(held)}." if held else ""


def _is_barred(move: Move, barred: Collection[tuple[str, Mapping[str, str]]]) -> bool:
    return any(
        tool == move.spec.name and all(term in (LATER, terms.get(name)) for name, term in move.terms.items())
        for tool, terms in barred
    )


def arguments_of(move: Move) -> dict[str, Any]:
    fields = move.spec.takes.fields
    terms = {name: term for name, term in move.terms.items() if term != LATER}
    return {name: fields[name].decode(term, scalars=True) if name in fields else term for name, term in terms.items()}


def _search(task: StripsTask, optimal: bool, deadline: float, engine: str) -> tuple[Status, list[Action], str]:
    if task.out_of_reach or task.is_goal(task.start):
        return "unsolvable" if task.out_of_reach else "optimal", [], "built-in"
    if engine != "fast-downward":
        status, plan = forward.search(task, True, deadline, _SMALL // len(task.actions) + 1)
        if status != "unknown" or engine == "small":
            return status, plan, "built-in"
    name = engine
    if engine == "auto":
        name = "fast-downward" if downward.is_installed() else "built-in"
    search = downward_task.search if name == "fast-downward" else forward.search
    status, plan = search(task, False, deadline)  # first, so that there is a plan even if the proof takes too long
    if optimal and status in ("feasible", "unknown"):
        best_status, best_plan = search(task, True, deadline)
        if best_status != "unknown":
            return best_status, best_plan, name
    return status, plan, name


def _detail(task: StripsTask, status: Status, optimal: bool) -> str:
    if status == "unsolvable" and task.out_of_reach:
        return f"No call that can ever run gives {listed(map(str, task.out_of_reach))}."
    return explanation(status, optimal)


def explanation(status: Status, optimal: bool) -> str:
    """Says what a search's status means, where the status alone does not."""
    if status == "unsolvable":
        return "No state that can be reached meets all the goals at once."
    more = "Allow more seconds" + ("." if downward.is_installed() else ', or pip install "planrail[fast-downward]".')
    if status == "unknown":
        return f"Time or memory ran out, which proves nothing. {more}"
    return f"Time or memory ran out before a plan was proved best. {more}" if optimal and status == "feasible" else ""
