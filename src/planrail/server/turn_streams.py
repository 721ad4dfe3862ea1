"""A turn's events as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from planrail.errors import PlanrailError
from planrail.runtime.chat.events import TextEvent, TurnEnded, TurnEvent
from planrail.server.errors import as_api_error
from planrail.server.event_stream import HEARTBEAT_SECONDS, one_line
from planrail.server.run_log import event_json

_under_way: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly


class TurnStream:
    """A task of its own reads the events, so a message stays in line, and counts, whether or not its sender stays."""

    def __init__(self, events: AsyncIterator[TurnEvent], *, outlives_its_reader: bool) -> None:
        self._outlives_its_reader = outlives_its_reader
        self._unread: asyncio.Queue[TurnEvent | Exception] = asyncio.Queue()
        self._error: Exception | None = None
        self._task = asyncio.create_task(self._read(events))
        _under_way.add(self._task)
        self._task.add_done_callback(_under_way.discard)

    async def _read(self, events: AsyncIterator[TurnEvent]) -> None:
        try:
            async for event in events:
                self._unread.put_nowait(event)
        except Exception as error:
            self._error = error
            self._unread.put_nowait(error)

    async def begin(self) -> None:
        """Raises a refusal, so that it gets its status. Those come at once, and the first event may take minutes."""
        await asyncio.sleep(0)
        if self._error:
            raise self._error

    async def frames(self, identify: Callable[[], Awaitable[object]]) -> AsyncIterator[str]:
        """It ends with the turn, or with the token."""
        event, checked_at = None, time.monotonic()
        try:
            while not isinstance(event, TurnEnded):
                event = await self._next(checked_at + HEARTBEAT_SECONDS - time.monotonic())
                if time.monotonic() - checked_at >= HEARTBEAT_SECONDS:
                    await identify()
                    checked_at = time.monotonic()
                    yield ":\n\n"
                if event:
                    yield _frame(event.type, _as_json(event))
        except PlanrailError as error:
            yield _frame("error", as_api_error(error).to_dict())
        finally:
            if not self._outlives_its_reader:
                self._task.cancel()

    async def _next(self, seconds: float) -> TurnEvent | None:
        try:
            async with asyncio.timeout(seconds):
                found = await self._unread.get()
        except TimeoutError:
            return None
        if isinstance(found, Exception):
            raise found
        return found


def _as_json(event: TurnEvent) -> dict[str, Any]:
    if isinstance(event, TurnEnded):
        return {"type": event.type, "turn": event.turn.to_dict()}
    return dict(vars(event)) if isinstance(event, TextEvent) else event_json(event)


def _frame(kind: str, data: dict[str, Any]) -> str:
    return f"event: {kind}\ndata: {one_line(data)}\n\n"
