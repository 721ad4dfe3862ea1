"""Applies events to a run's state. It decides nothing, so a journal can be read with no tools and no policy."""

from collections.abc import Iterable

from planrail.core import events as e
from planrail.core.fold import calls, plans, requests, run  # noqa: F401  each fills in its part of APPLY
from planrail.core.fold.shared import APPLY as APPLY
from planrail.core.state import RunState


def fold(turns: Iterable[e.Turn], waiting: Iterable[e.Event] = ()) -> RunState:
    """`waiting` holds what people have sent and no driver has taken up yet."""
    state = RunState()
    for turn in turns:
        begin_turn(state, turn.at, turn.events[0])
        for event in turn.events:
            APPLY[type(event)](state, event)
    for event in waiting:
        APPLY[type(event)](state, event)
    return state


def begin_turn(state: RunState, at: float, first: e.Event) -> None:
    if state.clock is not None and (type(first) is not e.Resumed or first.slept):  # time with no driver is not counted
        state.seconds += at - state.clock if at > state.clock else 0
    if at < state.updated:
        _follow_clock_back(state, state.updated - at)
    state.clock = None if state.ended else at
    state.updated = at


def _follow_clock_back(state: RunState, seconds: float) -> None:
    """A pause or a poll lasts as long as it was meant to, whatever the clock then says."""
    for task in state.tasks.values():
        if task.not_before:
            task.not_before -= seconds
        if task.first_started:
            task.first_started -= seconds
