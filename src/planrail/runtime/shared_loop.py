"""A runtime whose work may also be done in the caller's thread, which is far quicker than a trip to the event loop."""

import asyncio
import contextlib
import selectors
import threading
from collections.abc import Iterator
from typing import Any

from planrail.runtime.blocking import BlockingRuntime
from planrail.runtime.runtime import Runtime


class _ReleasingSelector(selectors.DefaultSelector):
    """Its loop's thread holds the lock except while it waits."""

    def __init__(self, lock: threading.RLock) -> None:
        super().__init__()
        self._lock, self._is_held = lock, False

    def select(self, timeout: float | None = None) -> Any:
        self._release()
        try:
            return super().select(timeout)
        finally:
            self._is_held = self._lock.acquire()

    def close(self) -> None:
        self._release()
        super().close()

    def _release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._lock.release()


class SharedRuntime(BlockingRuntime):
    def __init__(self, runtime: Runtime) -> None:
        self._wrap(runtime)
        self._lock = threading.RLock()

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.SelectorEventLoop(_ReleasingSelector(self._lock))

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[asyncio.AbstractEventLoop]:
        """Meanwhile the loop stands still, and this thread may do anything with the runtime that does not wait."""
        self.__enter__()
        with self._lock:
            assert self._loop
            yield self._loop
