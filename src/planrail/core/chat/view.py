"""A turn as callers see it."""

from dataclasses import dataclass
from typing import Any, Literal

from planrail import values
from planrail.core.chat.progress import chat_of, has_work
from planrail.core.state import RunState, Task
from planrail.core.state.chat import ChatTurn
from planrail.core.view import Request, StepState, plain, request_view, usage_view

TurnState = Literal["succeeded", "waiting_human", "failed", "executing"]  # only a list of turns has the last
TurnReason = Literal["budget_exhausted", "loop_detected", "planner_error", "cancelled", "superseded"]


@dataclass(frozen=True)
class TurnCall:
    """A call that the agent asked for, as the journal has it."""

    step: str
    tool: str
    arguments: dict[str, Any]  # as the tool got them, if it did
    state: StepState
    result: Any
    error: str | None
    took_effect: bool  # it changed something, and that has not been undone. Not so if it got an earlier one's result
    in_doubt: bool  # it may have


@dataclass(frozen=True)
class Turn:
    """What came of a message. `reply` is the model's own words and proves nothing: `calls` says what was done."""

    run: str
    number: int
    state: TurnState
    text: str | None  # the user's. None if the turn followed up an answer that came late, or a model's outage
    reply: str | None
    output: Any  # with an `output_type`
    calls: list[TurnCall]
    requests: list[Request]  # on the latest turn, all that are open: first those that it waits for
    reason: TurnReason | None
    detail: str | None  # why it failed, in words
    usage: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        return plain(self, lambda value: values.to_json(value, "The turn"))


def turn_view(state: RunState, turn: ChatTurn) -> Turn:
    ended, requests = turn.ended, state.requests.open
    is_latest = turn is chat_of(state).turns[-1]
    first = [id for id in turn.waits_for if id in requests]
    return Turn(
        run=state.id,
        number=turn.number,
        state=ended.state if ended else "executing" if has_work(state) else "waiting_human",
        text=turn.started.text,
        reply=ended.reply if ended else None,
        output=values.copy(ended.output) if ended else None,
        calls=[_call(state, task) for task in turn.tasks],
        requests=[request_view(requests[id]) for id in dict.fromkeys([*first, *requests]) if is_latest],
        reason=ended.reason if ended else None,  # type: ignore[arg-type]
        detail=ended.detail if ended else None,
        usage=usage_view(turn.usage),
    )


def _call(state: RunState, task: Task) -> TurnCall:
    asked = state.plan.definitions[task.key]
    return TurnCall(
        step=task.key,
        tool=asked["tool"],
        arguments=values.copy(task.call.intent.arguments if task.call else asked["arguments"]),
        state=task.state,
        result=values.copy(task.result),
        error=task.error,
        took_effect=task.took_effect,
        in_doubt=any(call.effect == "maybe" for call in task.calls),
    )
