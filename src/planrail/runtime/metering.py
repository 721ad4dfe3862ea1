"""What a turn adds to the store's metrics. No label holds anything that a caller or a model wrote."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from planrail.core import events as e
from planrail.core.state import RunState
from planrail.journal.metrics import Sample, Series

# The upper bounds of buckets, in seconds.
CALL_BOUNDS = (0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0)
RUN_BOUNDS = (0.1, 0.5, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0, 14_400.0, 86_400.0, 604_800.0)
ANSWER_BOUNDS = (10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0, 604_800.0)

CALL_OUTCOMES = ("returned", "failed", "timeout", "interrupted", "unknown")
_OUTCOMES = {"returned": "returned", "timeout": "timeout", "interrupted": "interrupted", "lost": "interrupted"}
_MEASURED = {e.CallStarted, e.CallEnded, e.Decided, e.Answered, e.RunEnded, e.ChatTurnEnded}


def ending_calls(state: RunState, observations: Sequence[e.Observation]) -> set[int]:
    """Ask before the core has seen these. A call that was given up on may report again, and counts only once."""
    return {it.call for it in observations if type(it) is e.CallEnded and it.call in state.calls.running}


def samples_of(state: RunState, turn: e.Turn, ending: set[int]) -> list[Sample]:
    """`state` is the run just after the turn."""
    return [
        Sample(state.started.principal["tenant"], series, amount)
        for event in turn.events
        if type(event) in _MEASURED
        for series, amount in _measures(state, event, turn.at, ending)
    ]


def _measures(state: RunState, event: e.Event, at: float, ending: set[int]) -> Iterator[tuple[Series, float]]:
    if isinstance(event, e.CallStarted):
        if event.cost and event.undoes is None:  # as the budget counts it
            yield ("cost", "tool"), event.cost
    elif isinstance(event, e.CallEnded):
        yield from _usage(event.usage)
        if event.call in ending and event.outcome != "unstarted":
            ending.remove(event.call)
            call = state.calls.all[event.call]
            outcome = "unknown" if call.status == "unknown" else _OUTCOMES.get(event.outcome, "failed")
            yield _timed(("call", call.intent.tool, outcome), at - call.at, CALL_BOUNDS)
    elif isinstance(event, e.Decided):
        yield from _usage(event.usage)
    elif isinstance(event, e.Answered):
        if request := state.requests.all.get(event.request):
            yield _timed(("answer", request.opened.kind, event.verdict), event.at - request.at, ANSWER_BOUNDS)
    elif isinstance(event, e.RunEnded) and not state.conversation:
        reason = state.stopping.reason if state.stopping and event.state == "failed" else "none"
        yield _timed(("run", event.state, reason), at - state.created, RUN_BOUNDS)
    elif isinstance(event, e.ChatTurnEnded) and state.conversation:
        began = next(it.at for it in reversed(state.conversation.chat.turns) if it.ended is event)
        yield _timed(("turn", event.state, event.reason or "none"), at - began, RUN_BOUNDS)


def _usage(usage: e.Json | None) -> Iterator[tuple[Series, float]]:
    for name, amount in (usage or {}).items():
        if amount and name == "cost":
            yield ("cost", "model"), amount
        elif amount and name in ("input_tokens", "output_tokens"):
            yield ("tokens", name.removesuffix("_tokens")), amount
        elif amount and name == "unpriced_tokens":
            yield ("unpriced",), amount


def _timed(series: Series, seconds: float, bounds: Sequence[float]) -> tuple[Series, float]:
    seconds = max(seconds, 0)  # the clock may have been set back
    bucket = bisect_left(bounds, seconds)
    return (*series, bounds[bucket] if bucket < len(bounds) else None), seconds
