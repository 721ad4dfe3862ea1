"""An event loop on which waiting takes no time and nothing runs in a thread, so that a seed decides all."""

import asyncio
import contextlib
import selectors
import signal
import threading
import time
from contextvars import ContextVar
from types import SimpleNamespace
from unittest.mock import patch

from planrail import futures
from planrail.runtime.local import thread_pool
from simulation.judge.complaints import require

PROCESS = ContextVar("process", default=None)  # the one whose code is running
_MOST_ROUNDS = 60_000
_MOST_SECONDS = 5  # of processor time


class Killed(BaseException):
    """Raised by all that a dead process could still reach."""


class _Selector(selectors.SelectSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock, self._rounds = clock, 0

    def select(self, timeout=None):
        self._rounds += 1
        require(timeout is not None and self._rounds < _MOST_ROUNDS, "everything comes to rest")
        self._clock.elapsed += max(timeout, 1e-6)
        return []


def _task(loop, coroutine, context=None):
    task = asyncio.Task(coroutine, loop=loop, context=context)
    if process := PROCESS.get():
        process.tasks[task] = None
        task.add_done_callback(process.tasks.pop)
    return task


def _at_once(target, **_):
    return SimpleNamespace(start=target)


@contextlib.contextmanager
def _watchdog():
    """For a task that spins without ever giving way."""
    if not hasattr(signal, "SIGVTALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGVTALRM, lambda *_: require(False, "nothing blocks the event loop"))
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_SECONDS, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def run(coroutine, clock, on_error):
    with (
        _watchdog(),
        patch.object(time, "time", lambda: clock.now),
        patch.object(time, "monotonic", lambda: clock.elapsed),
        patch.object(thread_pool, "submit", lambda job: job()),
        patch.object(futures, "threading", SimpleNamespace(Thread=_at_once)),
        contextlib.closing(asyncio.SelectorEventLoop(_Selector(clock))) as loop,
    ):
        loop.set_task_factory(_task)
        loop.set_exception_handler(lambda _, context: on_error(context.get("exception")))
        loop.run_until_complete(coroutine)
