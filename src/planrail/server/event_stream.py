"""A run's events as server-sent events, and the limits on open streams."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from planrail import values
from planrail.errors import PlanrailError
from planrail.runtime.events import EventFeed, RunEvent
from planrail.server.errors import ApiError
from planrail.server.service import Service
from planrail.text import LEVEL_STYLES

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 5


def event_json(event: RunEvent) -> dict[str, Any]:
    """With the console's colour, as `tone`, in place of the level."""
    fields = dict(vars(event))
    fields["tone"] = LEVEL_STYLES[fields.pop("level")]
    return fields


class Streams:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._open: Counter[tuple[str, str]] = Counter()

    def enter(self, key: tuple[str, str]) -> None:
        self.require_room(key)
        self._open[key] += 1

    def require_room(self, key: tuple[str, str]) -> None:
        limits = self._service.settings.limits
        if self._open[key] >= limits.streams_each or self._open.total() >= limits.streams:
            most = f"{limits.streams_each:,} for each caller, and {limits.streams:,} in all"
            raise ApiError(429, f"Too many event streams are open. The limits are {most}.", "Close one.")

    def leave(self, key: tuple[str, str]) -> None:
        self._open -= Counter([key])

    async def follow(self, run: str, after: int, identify: Callable[[], Awaitable[object]]) -> AsyncIterator[str]:
        """It reads only what is on disk, whichever process wrote it. It ends with the run, or with the token."""
        feed, journal, last_heartbeat = EventFeed(after), self._service.journal, time.monotonic()
        try:
            while not self._service.supervisor.is_closing:
                if events := list(map(event_json, feed.read(journal.turns_from(run, feed.turns_read)))):
                    yield "".join(f"id: {it['id']}\nevent: {it['type']}\ndata: {one_line(it)}\n\n" for it in events)
                if feed.state.ended and not (feed.state.is_unfinished or feed.state.requests.open):
                    return
                await asyncio.sleep(POLL_SECONDS)
                if time.monotonic() - last_heartbeat > HEARTBEAT_SECONDS:
                    await identify()
                    last_heartbeat = time.monotonic()
                    yield ":\n\n"
        except PlanrailError:  # the reader learns why when it connects again
            return


def one_line(value: Any) -> str:
    """Some clients also split lines at these."""
    return values.dumps(value).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
