"""A run's events as server-sent events, and the limits on open streams."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from planrail import values
from planrail.errors import PlanrailError
from planrail.server.errors import ApiError
from planrail.server.large_json import PIECE, pieces
from planrail.server.reading import reader_of
from planrail.server.run_log import RunLog, event_json
from planrail.server.service import Service

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 5
_EVENTS_AT_ONCE = 500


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
        reader, index = reader_of(self._service, run), self._service.journal.index
        sent_up_to, last_heartbeat = None, time.monotonic()
        try:
            while not self._service.supervisor.is_closing:
                if (mark := index.mark(run)) != sent_up_to:
                    texts, after, has_more, is_over = await reader.read_log(partial(_next_events, after))
                    for text in texts:
                        yield text
                        await asyncio.sleep(0)  # sending to a quick reader never waits
                    if is_over and not has_more:
                        return
                    sent_up_to = None if has_more else mark
                if sent_up_to:
                    await asyncio.sleep(POLL_SECONDS)
                if time.monotonic() - last_heartbeat > HEARTBEAT_SECONDS:
                    await identify()
                    last_heartbeat = time.monotonic()
                    yield ":\n\n"
        except PlanrailError:  # the reader learns why when it connects again
            return


def _next_events(after: int, log: RunLog) -> tuple[list[str], int, bool, bool]:
    """Their text in pieces, the last one's id, whether there are more, and whether the run is over."""
    events, earlier, total = log.after(after, _EVENTS_AT_ONCE)
    texts: list[str] = []
    for event in events:
        for text in (
            f"id: {event.id}\nevent: {event.type}\ndata: ",
            *map(_unbroken, pieces(event_json(event))),
            "\n\n",
        ):
            if texts and len(texts[-1]) < PIECE:
                texts[-1] += text
            else:
                texts.append(text)
    return texts, events[-1].id if events else after, earlier + len(events) < total, log.is_over


def one_line(value: Any) -> str:
    return _unbroken(values.dumps(value))


def _unbroken(text: str) -> str:
    """Some clients also split lines at these."""
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
