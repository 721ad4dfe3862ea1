"""Tells an open page when its run has changed, without reading the run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from planrail.errors import PlanrailError
from planrail.server.service import Service

_POLL_SECONDS = 0.2
_HEARTBEAT_SECONDS = 2  # a page takes three missed ones for a lost connection


async def changes(service: Service, run: str, identify: Callable[[], Awaitable[object]]) -> AsyncIterator[str]:
    index, known, last_heartbeat = service.journal.index, None, time.monotonic()
    with contextlib.suppress(PlanrailError):  # the page learns why when it connects again
        while not service.supervisor.is_closing:
            if known != (known := (index.mark(run), index.problem_of(run))):
                yield "event: changed\ndata: {}\n\n"
            await asyncio.sleep(_POLL_SECONDS)
            if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS:
                await identify()
                last_heartbeat = time.monotonic()
                yield ":\n\n"
