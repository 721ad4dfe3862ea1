"""A run's events as callers get them. The journal's own are not passed on: they hold policy, paths and hidden tools."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.fold import apply, begin_turn
from planrail.core.log_lines import format_event
from planrail.core.state import RunState
from planrail.errors import PlanrailError
from planrail.server.errors import ApiError
from planrail.server.service import Service

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 5

_TYPES: dict[type, str] = {
    e.RunStarted: "run.started",
    e.Resumed: "run.resumed",
    e.Waiting: "run.waiting",
    e.Interrupted: "run.interrupted",
    e.Amended: "run.amended",
    e.Stopping: "run.stopping",
    e.RunEnded: "run.ended",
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


class Feed:
    """An event's id is its place in the journal, so it is the same for every reader and after every restart."""

    def __init__(self, after: int = 0) -> None:
        self.state, self.turns, self._count, self._after = RunState(), 0, 0, after

    def read(self, turns: Iterable[e.Turn]) -> Iterator[dict[str, Any]]:
        for turn in turns:
            begin_turn(self.state, turn.at, turn.events[0])
            self.turns += 1
            for event in turn.events:
                apply(self.state, event)
                self._count += 1
                if self._count > self._after and (told := self._told(event)):
                    yield {"id": self._count, "at": turn.at, **told}

    def _told(self, event: e.Event) -> dict[str, Any] | None:
        lines = format_event(self.state, event)
        if not (lines or type(event) in _TYPES):
            return None
        return {
            "type": _TYPES.get(type(event), "note"),
            "step": lines[0][1] if lines else None,
            "state": getattr(event, "state", None),
            "request": getattr(event, "request", None) or getattr(event, "id", None),
            "lines": [text for _, _, text in lines],
            "tone": lines[0][0] if lines else "dim",
        }


class Streams:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._open: Counter[tuple[str, str]] = Counter()

    def enter(self, key: tuple[str, str]) -> None:
        limits = self._service.settings.limits
        if self._open[key] >= limits.streams_each or self._open.total() >= limits.streams:
            most = f"{limits.streams_each:,} for each caller, and {limits.streams:,} in all"
            raise ApiError(429, f"Too many event streams are open. The limits are {most}.", "Close one.")
        self._open[key] += 1

    def leave(self, key: tuple[str, str]) -> None:
        self._open -= Counter([key])

    async def follow(self, run: str, after: int, identify: Callable[[], Awaitable[object]]) -> AsyncIterator[str]:
        """It reads only what is on disk, whichever process wrote it. It ends with the run, or with the token."""
        feed, journal, beaten = Feed(after), self._service.journal, time.monotonic()
        try:
            while not self._service.keeper.is_closing:
                if events := list(feed.read(journal.turns_from(run, feed.turns))):
                    yield "".join(f"id: {it['id']}\nevent: {it['type']}\ndata: {_one_line(it)}\n\n" for it in events)
                if feed.state.ended and not (feed.state.is_unfinished or feed.state.requests.open):
                    return
                await asyncio.sleep(POLL_SECONDS)
                if time.monotonic() - beaten > HEARTBEAT_SECONDS:
                    await identify()
                    beaten = time.monotonic()
                    yield ":\n\n"
        except PlanrailError:  # the reader learns why when it connects again
            return


def _one_line(value: Any) -> str:
    """Some clients also split lines at these."""
    return values.dumps(value).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
