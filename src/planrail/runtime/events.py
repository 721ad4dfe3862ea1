"""A run's events as callers get them. The journal's own are not passed on: they hold policy, paths and hidden tools."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from planrail.core import events as e
from planrail.core.fold import apply, begin_turn
from planrail.core.log_lines import Level, format_event
from planrail.core.state import RunState

_TYPES: dict[type, str] = {
    e.RunStarted: "run.started",
    e.Resumed: "run.resumed",
    e.Waiting: "run.waiting",
    e.Interrupted: "run.interrupted",
    e.Amended: "run.amended",
    e.Stopping: "run.stopping",
    e.RunEnded: "run.ended",
    e.ChatTurnStarted: "turn.started",
    e.ChatPlanAccepted: "plan.accepted",
    e.PlannerAsked: "planner.asked",
    e.ProposalRefused: "plan.refused",
    e.PlanAccepted: "plan.accepted",
    e.CallStarted: "step.started",
    e.TaskEnded: "step.ended",
    e.WentStale: "steps.stale",
    e.UndoEnded: "undo.ended",
    e.RequestOpened: "request.opened",
    e.Answered: "request.answered",
    e.RequestClosed: "request.closed",
}


@dataclass(frozen=True)
class RunEvent:
    """Something that happened in a run."""

    id: int  # its place in the journal, so the same for every reader and after every restart
    at: float
    type: str  # such as "step.ended"
    step: str | None
    state: str | None  # in which a step or the run ended
    request: str | None  # a request's id
    lines: list[str]  # in words, as the log has them
    level: Level


class EventFeed:
    """Turns a run's turns, given in order, into the events whose ids are above `after`."""

    def __init__(self, after: int = 0) -> None:
        self.state = RunState()
        self.turns_read = 0
        self._last_id, self._after = 0, after

    def read(self, turns: Iterable[e.Turn]) -> Iterator[RunEvent]:
        for turn in turns:
            begin_turn(self.state, turn.at, turn.events[0])
            self.turns_read += 1
            for event in turn.events:
                apply(self.state, event)
                self._last_id += 1
                if self._last_id > self._after and (shown := for_callers(self.state, event, turn.at, self._last_id)):
                    yield shown


def for_callers(state: RunState, event: e.Event, at: float, id: int) -> RunEvent | None:
    lines = format_event(state, event)
    if not (lines or type(event) in _TYPES):
        return None
    return RunEvent(
        id=id,
        at=at,
        type=_TYPES.get(type(event), "note"),
        step=lines[0].step if lines else None,
        state=getattr(event, "state", None),
        request=getattr(event, "request", None) or getattr(event, "id", None),
        lines=[line.text for line in lines],
        level=lines[0].level if lines else "detail",
    )
