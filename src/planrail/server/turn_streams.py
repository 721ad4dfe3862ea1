"""A turn's events as server-sent events."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

from planrail.errors import PlanrailError
from planrail.runtime.chat.events import TextEvent, TurnEnded, TurnEvent
from planrail.server.errors import as_api_error
from planrail.server.event_stream import HEARTBEAT_SECONDS, event_json, one_line


async def as_sse(
    first: TurnEvent, rest: AsyncGenerator[TurnEvent, None], identify: Callable[[], Awaitable[object]]
) -> AsyncIterator[str]:
    """It ends with the turn, or with the token. If the reader leaves, the turn goes on."""
    event: TurnEvent | None = first
    following: asyncio.Future[TurnEvent | None] | None = None
    checked_at = time.monotonic()
    try:
        while event:
            yield _frame(event.type, _as_json(event))
            following = asyncio.ensure_future(anext(rest, None))
            while not following.done():
                await asyncio.wait([following], timeout=HEARTBEAT_SECONDS)
                if time.monotonic() - checked_at >= HEARTBEAT_SECONDS:
                    await identify()
                    checked_at = time.monotonic()
                    yield ":\n\n"
            event = following.result()
    except PlanrailError as error:
        yield _frame("error", as_api_error(error).to_dict())
    finally:
        if following and not following.done():
            following.cancel()
        else:
            with contextlib.suppress(PlanrailError):
                await rest.aclose()


def _as_json(event: TurnEvent) -> dict[str, Any]:
    if isinstance(event, TurnEnded):
        return {"type": event.type, "turn": event.turn.to_dict()}
    return dict(vars(event)) if isinstance(event, TextEvent) else event_json(event)


def _frame(kind: str, data: dict[str, Any]) -> str:
    return f"event: {kind}\ndata: {one_line(data)}\n\n"
