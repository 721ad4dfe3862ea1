"""Threads for long computations, which leave the event loop free to answer other callers."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from planrail.journal.db.base import Database
from planrail.journal.journal import Journal

T = TypeVar("T")

_SWITCH_SECONDS = 0.0002
_threads = ThreadPoolExecutor(4, "planrail-reader")  # not the loop's own, which tools may fill


class _QuickSwitching:
    """The loop gives up the GIL at each query and socket call, and by default would wait 5 ms each time for it."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual = threading.Lock(), 0, 0.0

    @contextlib.contextmanager
    def needed(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(min(self._usual, _SWITCH_SECONDS))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    sys.setswitchinterval(self._usual)


_quick_switching = _QuickSwitching()


async def in_thread(work: Callable[[], T]) -> T:
    def run() -> T:
        with _quick_switching.needed():
            return work()

    return await asyncio.get_running_loop().run_in_executor(_threads, run)


async def query_apart(journal: Journal, query: Callable[[Database], T]) -> T:
    """For a query whose cost grows with the store."""

    def run() -> T:
        with journal.reading_apart() as database:
            return query(database)

    return await in_thread(run)
