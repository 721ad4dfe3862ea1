"""RunHandle: what `Runtime.start` returns."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from planrail.checks.plan import ANONYMOUS
from planrail.core.view import Run
from planrail.errors import RunBusy
from planrail.runtime.configuration import Who
from planrail.runtime.coordinator import POLL_SECONDS, Coordinator
from planrail.runtime.events import EventFeed, RunEvent


class RunHandle:
    """A run that goes on in the background, for as long as its runtime is open.

    Whenever the run has work to do and no process drives it, as after an answer or a crash, `events` and `result`
    resume it with the handle's `deps`. Giving up on either of them does not stop the run.
    """

    def __init__(self, id: str, coordinator: Coordinator, deps: Any, cancel: Callable[..., Awaitable[Run]]) -> None:
        self._id, self._coordinator, self._deps, self._cancel = id, coordinator, deps, cancel
        self._closings = coordinator.closings

    def __repr__(self) -> str:
        return f"RunHandle(id={self._id!r})"

    @property
    def id(self) -> str:
        return self._id

    async def events(self) -> AsyncGenerator[RunEvent, None]:
        """The run's events from its first, until it has ended or can only wait for a person."""
        feed = EventFeed()
        while True:
            is_idle = self._resume_unless_idle()  # asked first, so that the last turns are among those read
            turns = self._coordinator.journal.turns_from(self._id, feed.turns_read)
            for event in feed.read(turns):
                yield event
            if not turns:  # otherwise look again at once: the reader may have answered a request meanwhile
                if is_idle:
                    return
                await self._wait()

    async def result(self) -> Run:
        """The run, once it has ended or can only wait for a person."""
        while not self._resume_unless_idle():
            await self._wait()
        return self._coordinator.cache.get(self._id).snapshot()

    async def cancel(self, *, by: Who = ANONYMOUS) -> Run:
        """Stop the run. What it has done stays done."""
        return await self._cancel(self._id, by=by)

    def _resume_unless_idle(self) -> bool:
        """Returns whether there is nothing more to wait for."""
        coordinator = self._coordinator
        coordinator.fork_guard.claim()
        if self._id in coordinator.local.active:
            return False
        if coordinator.closings != self._closings or not coordinator.journal.index.has_work(self._id):
            return True
        with contextlib.suppress(RunBusy):
            coordinator.next_engine(self._id).activate(self._id, self._deps)
        return False

    async def _wait(self) -> None:
        if active := self._coordinator.local.active.get(self._id):
            await asyncio.wait([active.task], timeout=POLL_SECONDS)
            if active.task.done():
                with contextlib.suppress(RunBusy):  # another process has taken the run over
                    active.task.result()
        else:
            await asyncio.sleep(POLL_SECONDS)
