"""The service's own folded copies of the runs last read.

The runtime's cache will not do, since answers and conversations change its states on the event loop. Only one job at a
time uses a copy: on the loop if the run is small, and else in a thread.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from planrail.journal.journal import Journal
from planrail.journal.records import History
from planrail.journal.sized_reads import TooLarge, read_large, read_small
from planrail.runtime.run_cache import FoldedRun, is_stored, updated
from planrail.server.run_log import RunLog
from planrail.server.threads import in_thread

T = TypeVar("T")

SMALL = 200_000  # characters of stored JSON, which take a few milliseconds to read
_RUNS_KEPT = 64
_SIZE_KEPT = 64_000_000  # as objects, they take several times that


class RunReader:
    def __init__(self, journal: Journal, run: str) -> None:
        self._journal, self._run = journal, run
        self._lock = asyncio.Lock()
        self._forget()

    def _forget(self) -> None:
        self.size = 0
        self._folded: FoldedRun | None = None
        self._log: RunLog | None = None

    @property
    def is_large(self) -> bool:
        return self.size > SMALL

    async def read(self, job: Callable[[FoldedRun], T]) -> T:
        """`job` gets the run as it is in the store, and has it to itself until it returns."""
        await self._lock.acquire()
        if not self.is_large:
            try:
                folded = self._current(self._read_small)
            except TooLarge:
                pass
            except BaseException:
                self._lock.release()
                raise
            else:
                self._lock.release()  # nothing else runs on the loop before the job is done
                return job(folded)
        work = asyncio.ensure_future(in_thread(lambda: job(self._current(self._read_any))))
        work.add_done_callback(lambda _: self._lock.release())  # a thread goes on even if its caller has left
        return await asyncio.shield(work)

    async def read_log(self, job: Callable[[RunLog], T]) -> T:
        def with_log(folded: FoldedRun) -> T:
            log, self._log = self._log or RunLog(), None  # one that fails half way is not kept
            log.catch_up(folded.history.turns)
            self._log = log
            return job(log)

        return await self.read(with_log)

    def _current(self, read_after: Callable[[int, int], History]) -> FoldedRun:
        if self._folded and not is_stored(self._journal, self._run, self._folded):
            self._forget()
        try:
            self._folded = updated(self._folded, read_after) if self._folded else FoldedRun(read_after(0, 0))
        except TooLarge:
            raise
        except BaseException:
            self._forget()
            raise
        return self._folded

    def _read_small(self, turns: int, message: int) -> History:
        return self._counted(partial(read_small, most=SMALL - self.size), turns, message)

    def _read_any(self, turns: int, message: int) -> History:
        try:  # this needs no connection of its own, and mostly little is new
            return self._counted(partial(read_small, most=SMALL), turns, message)
        except TooLarge:
            return self._counted(read_large, turns, message)

    def _counted(self, read: Callable[..., tuple[History, int]], turns: int, message: int) -> History:
        history, size = read(self._journal, self._run, turns, message)
        self.size += size
        return history


class RunReaders:
    """A run has one reader for as long as anyone holds it, as an event stream does."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._all: WeakValueDictionary[str, RunReader] = WeakValueDictionary()
        self._recent: dict[str, RunReader] = {}  # the least recently used first

    def of(self, run: str) -> RunReader:
        reader = self._all[run] = self._all.get(run) or RunReader(self._journal, run)
        self._recent.pop(run, None)
        self._recent[run] = reader
        self._trim()
        return reader

    def _trim(self) -> None:
        """Small runs make room only for small ones, so that they cannot push out one that is slow to read again."""
        large = [run for run, reader in self._recent.items() if reader.size > SMALL]
        if len(self._recent) - len(large) > _RUNS_KEPT:
            del self._recent[next(run for run in self._recent if run not in large)]
        while large[1:] and (len(large) > _RUNS_KEPT or sum(self._recent[run].size for run in large) > _SIZE_KEPT):
            del self._recent[large.pop(0)]
