"""Runs users' functions, sync or async, so that the event loop never waits on one."""

import asyncio
import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_IDLE_SECONDS = 10


class _Pool:
    """Grows as needed, and its threads are daemons: a tool that never returns must not keep the process alive."""

    def __init__(self) -> None:
        self._start_empty()
        if hasattr(os, "register_at_fork"):  # a forked process has none of its parent's threads
            os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="planrail-tool", daemon=True).start()
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


_pool = _Pool()


class Job:
    """A function that has been started. `ended` gets (result, error), from whichever thread it ran in."""

    def __init__(self, function: Callable[[], Any], *, is_async: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self.ended: Future[tuple[Any, BaseException | None]] = Future()
        self.done: asyncio.Future[None] = self._loop.create_future()
        if is_async:
            self._start_task(function)
        else:
            context = contextvars.copy_context()
            _pool.submit(lambda: context.run(self._run_in_thread, function))

    def cancel(self) -> bool:
        """Returns whether there was a task to cancel. A thread cannot be stopped."""
        return self._task is not None and self._task.cancel()

    def _start_task(self, function: Callable[[], Any]) -> None:
        async def run() -> None:
            try:
                self._end(await function(), None)
            except (Exception, SystemExit, BaseExceptionGroup) as error:
                self._end(None, error)

        self._task = self._loop.create_task(run())
        self._task.add_done_callback(lambda _: None if self.ended.done() else self._end(None, asyncio.CancelledError()))

    def _run_in_thread(self, function: Callable[[], Any]) -> None:
        try:
            result = function()
        except BaseException as error:
            return self._end(None, error)
        if inspect.isawaitable(result):  # an async function behind a plain decorator
            return self._on_loop(lambda: self._start_task(lambda: result))
        return self._end(result, None)

    def _end(self, result: Any, error: BaseException | None) -> None:
        self.ended.set_result((result, error))
        self._on_loop(lambda: None if self.done.done() else self.done.set_result(None))

    def _on_loop(self, callback: Callable[[], Any]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody is waiting
            self._loop.call_soon_threadsafe(callback)


async def call(function: Callable[[], Any], timeout: float | None = None, *, is_async: bool = False) -> Any:
    job = Job(function, is_async=is_async)
    try:
        await asyncio.wait([job.done], timeout=timeout)
    finally:
        job.cancel()
    if not job.ended.done():
        raise TimeoutError(f"no answer within {timeout:g} s")
    result, error = job.ended.result()
    if error is not None:
        raise error if isinstance(error, Exception) else RuntimeError(repr(error))
    return result
