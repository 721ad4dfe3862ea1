"""Shares one synced commit between all the runs that are ready for one, and watches their inboxes."""

import asyncio
from collections.abc import Callable

from planrail.errors import RunBusy, StoreError
from planrail.journal.journal import Journal
from planrail.journal.records import Batch, Inbox

TICK = 0.05  # how long a read may go unsaved, and another process's message unseen


class GroupCommitter:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._waiting: list[tuple[Batch, asyncio.Future[Inbox]]] = []
        self._listeners: dict[str, Callable[[bool], None]] = {}
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def has_one_run(self) -> bool:
        return len(self._listeners) <= 1 and not self._waiting

    async def commit(self, batch: Batch) -> Inbox:
        if self.has_one_run:
            return self.journal.commit([batch])[0]
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        inbox: asyncio.Future[Inbox] = loop.create_future()
        self._waiting.append((batch, inbox))
        return await inbox

    def _flush(self) -> None:
        waiting = [(batch, future) for batch, future in self._waiting if not future.done()]
        self._waiting = []
        self._commit_together(waiting)

    def _commit_together(self, waiting: list[tuple[Batch, asyncio.Future[Inbox]]]) -> None:
        try:
            for (_, future), inbox in zip(waiting, self.journal.commit([batch for batch, _ in waiting]), strict=True):
                future.set_result(inbox)
        except Exception as error:
            for entry in waiting:
                if isinstance(error, RunBusy) and len(waiting) > 1:  # one run's trouble, which the rest need not share
                    self._commit_together([entry])
                else:
                    entry[1].set_exception(error)

    def listen(self, run: str, on_tick: Callable[[bool], None]) -> None:
        """`on_tick` is told whether the run's inbox has messages."""
        self._listeners[run] = on_tick
        self._ticker = self._ticker or asyncio.get_running_loop().call_later(TICK, self._tick)

    def forget(self, run: str) -> None:
        del self._listeners[run]
        if self._ticker and not self._listeners:
            self._ticker.cancel()
            self._ticker = None

    def _tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(TICK, self._tick)
        try:
            self.journal.flush_deferred()
            with_messages = self.journal.runs_with_messages()
        except StoreError:
            with_messages = set(self._listeners)  # each driver will commit, and meet the error itself
        for run, on_tick in self._listeners.items():
            on_tick(run in with_messages)
