"""What follows from a person's answer to a request."""

from collections.abc import Callable

from planrail.core.events import (
    Answered,
    BudgetRaised,
    RequestOpened,
    Topic,
)
from planrail.core.execution import compensation, unknown_outcomes, verification
from planrail.core.execution.scheduler import fail
from planrail.core.limits import stop
from planrail.core.state import Call, Task
from planrail.core.turn import TurnContext

Reaction = Callable[[TurnContext, RequestOpened, Answered], None]


def answered(turn: TurnContext, answer: Answered) -> None:
    request = turn.state.requests.open.get(answer.request)
    turn.emit(answer)
    if request is None:  # it became void between the answer and now
        turn.queues_dirty |= answer.verdict == "reject"  # the same call may be waiting under a new request
        return
    turn.invalidate("inputs")
    on_answer, on_rejection = _REACTIONS[request.opened.topic]
    react = on_rejection if answer.verdict == "reject" else on_answer
    react(turn, request.opened, answer)


def _task_of(turn: TurnContext, request: RequestOpened) -> Task:
    assert request.task is not None
    return turn.state.plan.tasks[request.task]


def _call_of(turn: TurnContext, request: RequestOpened) -> Call:
    assert request.call is not None
    return turn.state.calls.all[request.call]


def _why_rejected(answer: Answered) -> str:
    return f"{answer.by} rejected it: {answer.comment}" if answer.comment else f"{answer.by} rejected it"


def _continue(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    """The answer is in the state, where whatever waited for it will find it."""


def _settle_call(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    unknown_outcomes.settled(turn, _call_of(turn, request), by_person=True)


def _take_as_undone_if_so(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    if answer.verdict == "happened":
        compensation.mark_undone(turn, _call_of(turn, request))


def _accept_result(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    reused = (request.details or {})["reused"]
    verification.end_with_call(turn, _task_of(turn, request), _call_of(turn, request), reused=reused)


def _raise_limit(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    turn.emit(BudgetRaised(answer.edits or request.arguments or {}))
    turn.invalidate("config")


def _fail_task(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    fail(turn, _task_of(turn, request), "rejected", _why_rejected(answer))


def _stop_undoing(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    detail = f"Undoing {request.tool}: {_why_rejected(answer)}."
    compensation.give_up(turn, _call_of(turn, request), "rejected", detail)


def _stop_as_rejected(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    stop(turn, "rejected", f"{request.message} {_why_rejected(answer)}.", "halt")


def _stop_as_planner_error(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    stop(turn, "planner_error", (request.details or {})["detail"], "cleanup")


def _stop_as_over_budget(turn: TurnContext, request: RequestOpened, answer: Answered) -> None:
    stop(turn, "budget_exhausted", (request.details or {})["detail"], "halt")


# By topic: what any answer but a rejection does, and what a rejection does.
_REACTIONS: dict[Topic, tuple[Reaction, Reaction]] = {
    "call": (_continue, _fail_task),
    "stale": (_continue, _fail_task),
    "assumption": (_accept_result, _fail_task),
    "once": (_continue, _stop_as_rejected),
    "event": (_continue, _fail_task),
    "unknown": (_settle_call, _stop_as_rejected),
    "undo_gate": (_continue, _stop_undoing),
    "undo": (_take_as_undone_if_so, _stop_undoing),
    "plan": (_continue, _stop_as_rejected),
    "question": (_continue, _stop_as_rejected),
    "planner": (_continue, _stop_as_rejected),
    "budget": (_raise_limit, _stop_as_over_budget),
    "evidence": (_continue, _stop_as_rejected),
    "probe": (_continue, _stop_as_rejected),
    "model": (_continue, _stop_as_planner_error),
}
