"""Every run stops: limits, loops, and the ways of winding down."""

from typing import Any, get_args

from planrail.core.commands import StopPlanner
from planrail.core.events import RequestClosed, StopMode, Stopping
from planrail.core.planner_api import Meter
from planrail.core.turn import TurnContext

_MODES: tuple[StopMode, ...] = get_args(StopMode)
_LONGEST_CYCLE = 12
_LIMIT_MODES: dict[str, StopMode] = {"max_steps": "halt", "max_cost": "halt", "max_seconds": "abort"}


def stop(turn: TurnContext, reason: str, detail: str, mode: StopMode) -> None:
    """The first reason is kept, unless a person cancels. The mode only ever gets stricter."""
    earlier = turn.state.stopping
    if turn.state.ended:
        return
    if turn.state.conversation and reason != "cancelled":
        _stop_chat_turn(turn, reason, detail)
        return
    if earlier:
        mode = max(mode, earlier.mode, key=_MODES.index)
        if reason != "cancelled" or earlier.reason == "cancelled":
            if mode == earlier.mode:
                return
            reason, detail = earlier.reason, earlier.detail
    if mode == "drain" and turn.state.plan.undoes_on_failure:
        mode = "cleanup"  # no point in starting what would only be undone
    turn.emit(Stopping(reason, detail, mode))
    cancel_planner(turn)
    for request in list(turn.state.requests.open_about_the_run.values()):
        turn.emit(RequestClosed(request.id, "withdrawn: the run is stopping"))
    turn.queues_dirty = True


def _stop_chat_turn(turn: TurnContext, reason: str, detail: str) -> None:
    """A conversation goes on. For any other reason than these, so does its turn: only a call has failed."""
    assert turn.state.conversation
    current = turn.state.conversation.chat.open
    if current and not (current.stopping or turn.state.stopping) and reason in ("budget_exhausted", "loop_detected"):
        turn.emit(Stopping(reason, detail, "halt"))


def cancel_planner(turn: TurnContext) -> None:
    if turn.outstanding.planner_turn is not None:
        turn.outstanding.planner_turn = None
        turn.commands.append(StopPlanner())


def on_limit_reached(turn: TurnContext, limit: str, detail: str = "") -> None:
    """A limit leaves no room for what comes next: ask a person to raise it, or stop."""
    budget = turn.config.budget
    allowed = getattr(budget, limit)
    message = f"{limit} ({allowed:g}) is used up. {detail}".strip()
    if budget.on_exhausted == "fail" or (turn.state.stopping and turn.state.stopping.mode in ("halt", "abort")):
        stop(turn, "budget_exhausted", message, _LIMIT_MODES.get(limit, "cleanup"))
    elif not turn.waits_on({"budget"}):
        raised = max(allowed * 2, 1)
        question = f"{message} Approve to raise it to {raised:g}, or reject to stop."
        turn.open_request("budget", question, arguments={limit: raised}, details={"detail": message})


def limit_on_call(turn: TurnContext, tool: str, cost: float) -> str | None:
    state, budget = turn.state, turn.config.budget
    if state.usage.steps >= budget.max_steps:
        return "max_steps"
    if cost and budget.max_cost is not None and state.usage.cost + cost > budget.max_cost + 1e-9:
        return "max_cost"
    cleaning_up = state.stopping is not None and state.stopping.mode != "drain"
    if state.usage.failures.get(tool, 0) >= budget.max_failures and not cleaning_up:
        return "max_failures"
    return None


def remaining_model_budget(turn: TurnContext) -> Meter | None:
    budget = turn.config.budget
    if budget.max_tokens is None and budget.max_cost is None and budget.max_planning_tokens is None:
        return None
    spent, names = turn.state.usage.by_limit(), ("max_tokens", "max_cost", "max_planning_tokens")
    left: list[Any] = [None if (limit := getattr(budget, name)) is None else limit - spent[name] for name in names]
    return Meter(*left)


def seconds_left(turn: TurnContext) -> float | None:
    allowed, state = turn.config.budget.max_seconds, turn.state
    if allowed is None or state.ended or turn.waits_on({"budget"}):
        return None
    if state.stopping and state.stopping.mode == "abort":
        return None
    return allowed - state.usage.seconds


def stop_if_looping(turn: TurnContext, tool: str) -> None:
    trail = turn.state.loops.trail
    if not trail or turn.state.stopping:
        return
    digest, outcome = trail[-1]
    if sum(other == outcome for _, other in turn.state.loops.outcomes[digest]) >= 3:
        stop(turn, "loop_detected", f"The same call of {tool} has had the same outcome three times.", "cleanup")
        return
    for period in range(2, min(_LONGEST_CYCLE, len(trail) // 2) + 1):
        if trail[-1] == trail[-1 - period] and trail[-period:] == trail[-2 * period : -period]:
            detail = f"A cycle of {period} calls came round again with equal outcomes."
            stop(turn, "loop_detected", detail, "cleanup")
            return
