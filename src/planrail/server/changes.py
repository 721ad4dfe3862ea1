"""Tells an open page when its run has changed, without reading the run."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

from planrail import values
from planrail.errors import PlanrailError
from planrail.server.service import Service

_POLL_SECONDS = 0.2
_HEARTBEAT_SECONDS = 2  # a page takes three missed ones for a lost connection
_LIFE_SECONDS = 5  # so that a revoked token stops working, and a server that waits for its replies can stop


def mark_of(service: Service, run: str) -> str:
    """Take it before reading the run, so that no change can fall between the two."""
    index = service.journal.index
    return values.digest([list(index.mark(run)), index.problem_of(run)])


async def changes(service: Service, run: str, known: str) -> AsyncIterator[str]:
    """`known` is the id of the last event that the page has had."""
    began, last_heartbeat = time.monotonic(), -math.inf
    with contextlib.suppress(PlanrailError):  # the page learns why when it connects again
        while not service.supervisor.is_closing and (now := time.monotonic()) < began + _LIFE_SECONDS:
            if known != (known := mark_of(service, run)):
                yield f"id: {known}\nevent: changed\ndata: {{}}\n\n"
            elif now - last_heartbeat > _HEARTBEAT_SECONDS:
                last_heartbeat = now
                yield ":\n\n"
            await asyncio.sleep(_POLL_SECONDS)
