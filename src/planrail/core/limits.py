"""Every run stops: limits, loops, and the ways of winding down."""

from typing import Any, get_args

from planrail.core.commands import StopPlanner
from planrail.core.events import RequestClosed, StopMode, Stopping
from planrail.core.planner_api import Meter
from planrail.core.turn import RUN_TOPICS, Work

_MODES: tuple[StopMode, ...] = get_args(StopMode)
_LONGEST_CYCLE = 12
_LIMIT_MODES: dict[str, StopMode] = {"max_steps": "halt", "max_cost": "halt", "max_seconds": "abort"}


def stop(work: Work, reason: str, detail: str, mode: StopMode) -> None:
    """The first reason stands, unless a person cancels. The mode only ever gets stricter."""
    earlier = work.state.stopping
    if work.state.ended:
        return
    if earlier:
        mode = max(mode, earlier.mode, key=_MODES.index)
        if reason != "cancelled" or earlier.reason == "cancelled":
            if mode == earlier.mode:
                return
            reason, detail = earlier.reason, earlier.detail
    if mode == "drain" and work.state.undoes_on_failure:
        mode = "cleanup"  # no point in starting what would only be undone
    work.emit(Stopping(reason, detail, mode))
    drop_planner(work)
    for request in list(work.state.open_requests.values()):
        if request.opened.topic in RUN_TOPICS | {"question"}:
            work.emit(RequestClosed(request.id, "withdrawn: the run is stopping"))
    work.outdated = True


def drop_planner(work: Work) -> None:
    if work.planner_turn is not None:
        work.planner_turn = None
        work.commands.append(StopPlanner())


def exhaust(work: Work, limit: str, detail: str = "") -> None:
    """A limit leaves no room for what comes next: ask a person to raise it, or stop."""
    budget = work.setup.budget
    allowed = getattr(budget, limit)
    message = f"{limit} ({allowed:g}) is used up. {detail}".strip()
    if budget.on_exhausted == "fail" or (work.state.stopping and work.state.stopping.mode in ("halt", "abort")):
        stop(work, "budget_exhausted", message, _LIMIT_MODES.get(limit, "cleanup"))
    elif not work.waits_on({"budget"}):
        raised = max(allowed * 2, 1)
        question = f"{message} Approve to raise it to {raised:g}, or reject to stop."
        work.ask("review", "budget", question, arguments={limit: raised}, details={"detail": message})


def limit_on_call(work: Work, tool: str, cost: float) -> str | None:
    state, budget = work.state, work.setup.budget
    if state.steps_used >= budget.max_steps:
        return "max_steps"
    if cost and budget.max_cost is not None and state.cost + cost > budget.max_cost + 1e-9:
        return "max_cost"
    cleaning_up = state.stopping is not None and state.stopping.mode != "drain"
    if state.failures.get(tool, 0) >= budget.max_failures and not cleaning_up:
        return "max_failures"
    return None


def model_room(work: Work) -> Meter | None:
    budget = work.setup.budget
    if budget.max_tokens is None and budget.max_cost is None and budget.max_planning_tokens is None:
        return None
    spent, names = work.state.spent(), ("max_tokens", "max_cost", "max_planning_tokens")
    left: list[Any] = [None if (limit := getattr(budget, name)) is None else limit - spent[name] for name in names]
    return Meter(*left)


def seconds_left(work: Work) -> float | None:
    allowed, state = work.setup.budget.max_seconds, work.state
    if (
        allowed is None
        or state.ended
        or (state.stopping and state.stopping.mode == "abort")
        or work.waits_on({"budget"})
    ):
        return None
    return allowed - state.seconds


def stop_if_looping(work: Work, tool: str) -> None:
    trail = work.state.trail
    if not trail or work.state.stopping:
        return
    digest, outcome = trail[-1]
    if sum(other == outcome for _, other in work.state.outcomes[digest]) >= 3:
        return stop(work, "loop_detected", f"The same call of {tool} has had the same outcome three times.", "cleanup")
    for period in range(2, min(_LONGEST_CYCLE, len(trail) // 2) + 1):
        if trail[-1] == trail[-1 - period] and trail[-period:] == trail[-2 * period : -period]:
            return stop(
                work, "loop_detected", f"A cycle of {period} calls came round again with equal outcomes.", "cleanup"
            )
    return None
