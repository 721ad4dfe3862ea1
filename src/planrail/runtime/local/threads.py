"""Runs users' functions, sync or async, so that the event loop never waits on one."""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from planrail.errors import describe
from planrail.runtime.local import thread_pool

Outcome = tuple[Any, BaseException | None]  # a result, or an error

_local = threading.local()


class LoopCallbacks:
    """Carries callbacks from any thread to an event loop. Those that come close together wake it once."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._callbacks: deque[Callable[[], Any]] = deque()
        self._is_due = False

    @staticmethod
    def current() -> "LoopCallbacks":
        loop, callbacks = asyncio.get_running_loop(), getattr(_local, "callbacks", None)
        if callbacks is None or callbacks.loop is not loop:
            callbacks = _local.callbacks = LoopCallbacks(loop)
        return callbacks

    def post(self, callback: Callable[[], Any]) -> None:
        self._callbacks.append(callback)
        if not self._is_due:
            self._is_due = True
            try:
                self.loop.call_soon_threadsafe(self._empty)
            except RuntimeError:  # the loop has closed, and nobody is waiting
                self._callbacks.clear()

    def _empty(self) -> None:
        self._is_due = False
        while self._callbacks:
            try:
                self._callbacks.popleft()()
            except BaseException:  # the loop reports it, and the other callbacks still get their turn
                self.loop.call_soon(self._empty)
                raise


def is_interruption(error: BaseException) -> bool:
    """Whether it cancels the running task or may be Ctrl-C, and so is not a failure of the code that raised it."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()


def outcome_of(function: Callable[[], Any], variables: contextvars.Context) -> Outcome:
    try:
        return variables.run(function), None
    except BaseException as error:
        return None, error


class Job:
    """A function's one run. Make it, start it and wait for it on the event loop."""

    __slots__ = ("_done", "_loop_callbacks", "_reports", "_task", "_variables", "on_end", "outcome")

    def __init__(self, on_end: Callable[[], None] | None = None) -> None:
        self.outcome: Outcome | None = None
        self.on_end = on_end  # called on the loop
        self._loop_callbacks, self._variables = LoopCallbacks.current(), contextvars.copy_context()
        self._task: asyncio.Task[None] | None = None
        self._done: asyncio.Future[None] | None = None
        self._reports: list[Callable[[], None]] = []

    def start(self, function: Callable[[], Any], *, is_async: bool) -> "Job":
        if is_async:
            self._start_task(function)
        else:
            thread_pool.submit(lambda: self.returned(outcome_of(function, self._variables)))
        return self

    def returned(self, outcome: Outcome) -> None:
        """Takes what the function gave in a thread."""
        if is_pending(outcome):
            self._loop_callbacks.post(lambda: self._start_task(lambda: outcome[0]))
        else:
            self._end(outcome)

    @property
    def done(self) -> asyncio.Future[None]:
        if self._done is None:
            self._done = self._loop_callbacks.loop.create_future()
            if self.outcome:
                self._done.set_result(None)
        return self._done

    def cancel(self) -> bool:
        """Returns whether there was a task to cancel. A thread cannot be stopped."""
        return self._task is not None and self._task.cancel()

    def report_when_ended(self, report: Callable[[], None]) -> None:
        """It is called once, in whichever thread, even if the loop has closed by then."""
        self._reports.append(report)
        if self.outcome:
            self._report()

    def _start_task(self, function: Callable[[], Any]) -> None:
        async def run() -> None:
            try:
                result = await function()
            except BaseException as error:
                if is_interruption(error):
                    raise
                self._end((None, error))
            else:
                self._end((result, None))

        self._task = self._loop_callbacks.loop.create_task(run(), context=self._variables)
        self._task.add_done_callback(lambda _: None if self.outcome else self._end((None, asyncio.CancelledError())))

    def _end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        try:
            if self._reports:
                self._report()
        finally:
            self._loop_callbacks.post(self._tell_loop)

    def _report(self) -> None:
        try:
            report = self._reports.pop()
        except IndexError:  # the other thread has it
            return
        report()

    def _tell_loop(self) -> None:
        if self._done and not self._done.done():
            self._done.set_result(None)
        if on_end := self.on_end:
            self.on_end = None
            on_end()


def is_pending(outcome: Outcome) -> bool:
    """Whether it came from an async function behind a plain decorator, and has yet to be awaited."""
    try:
        return type(outcome[0]) not in (str, int, dict, list, type(None)) and inspect.isawaitable(outcome[0])
    except Exception:  # a lazy proxy can raise when asked for its class
        return False


async def call(function: Callable[[], Any], timeout: float | None = None, *, is_async: bool = False) -> Any:
    job = Job().start(function, is_async=is_async)
    try:
        await asyncio.wait([job.done], timeout=timeout)
    finally:
        job.cancel()
    if job.outcome is None:
        raise TimeoutError(f"no answer within {timeout:g} s")
    result, error = job.outcome
    if error is not None:
        raise error if isinstance(error, Exception) else RuntimeError(describe(error))
    return result


async def on_a_loop_of_its_own(begin: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """However it blocks, this loop goes on. Cancelling passes to it, and does not wait for it."""
    unwanted, outcome = Future[None](), Future[None]()

    async def until_unwanted() -> None:
        task = asyncio.create_task(begin())
        asyncio.wrap_future(unwanted).add_done_callback(lambda _: task.cancel())
        await task

    def run_loop() -> None:
        try:
            outcome.set_result(asyncio.run(until_unwanted()))
        except BaseException as error:
            outcome.set_exception(RuntimeError(describe(error)) if not isinstance(error, Exception) else error)

    outcome.set_running_or_notify_cancel()
    threading.Thread(target=run_loop, daemon=True).start()
    try:
        await asyncio.wrap_future(outcome)
    finally:
        unwanted.set_result(None)
