"""Applies events to a run's state. It decides nothing, so a journal can be read with no tools and no policy."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from planrail.core import events as e
from planrail.core.fold import bodies, calls, chat, conversation, plans, requests, retries, run  # noqa: F401  each registers handlers
from planrail.core.fold.shared import HANDLERS as _HANDLERS
from planrail.core.fold.shared import on
from planrail.core.state import RunState


def fold(turns: Iterable[e.Turn], inbox: Iterable[e.Event] = ()) -> RunState:
    """`inbox` holds what people have sent and no driver has consumed yet."""
    state = RunState()
    for turn in turns:
        apply_turn(state, turn)
    for event in inbox:
        apply(state, event)
    return state


def apply(state: RunState, event: e.Event) -> None:
    _HANDLERS[type(event)](state, event)


def apply_turn(state: RunState, turn: e.Turn) -> None:
    begin_turn(state, turn.at, turn.events[0])
    for event in turn.events:
        _HANDLERS[type(event)](state, event)


def iter_applied(state: RunState, turns: Iterable[e.Turn]) -> Iterator[tuple[int, e.Turn, e.Event]]:
    """Each event, with its turn and that turn's number among these, just after the event has been applied."""
    for number, turn in enumerate(turns):
        begin_turn(state, turn.at, turn.events[0])
        for event in turn.events:
            apply(state, event)
            yield number, turn, event


@on(e.RunStarted)
def _run_started(state: RunState, event: e.RunStarted) -> None:
    """A retry starts from the state that the failed run was left in."""
    now = state.updated
    for at, stored in event.inherited or ():
        apply_turn(state, e.Turn(at, [*map(e.decode, stored)]))
    if event.retries:
        retries.begin_retry(state, replace(event, inherited=None), now)
    else:
        run.begin_run(state, event)


def begin_turn(state: RunState, at: float, first: e.Event) -> None:
    state.calls.to_recount.clear()
    if state.conversation:  # its processes' clocks may differ, and it has no timers to move
        if state.calls.running and not state.conversation.chat.open:  # a turn's driver says how long it has worked
            state.usage.seconds += max(at - state.updated, 0)
        state.updated = at
        return
    if state.clock is not None and (type(first) is not e.Resumed or first.slept):  # time with no driver is not counted
        state.usage.seconds += at - state.clock if at > state.clock else 0
    if at < state.updated:
        _follow_clock_back(state, state.updated - at)
    state.clock = None if state.ended else at
    state.updated = at


def _follow_clock_back(state: RunState, seconds: float) -> None:
    """A pause or a poll lasts as long as it was meant to, whatever the clock then says."""
    for task in state.plan.tasks.values():
        if task.not_before:
            task.not_before -= seconds
        if task.first_started:
            task.first_started -= seconds
