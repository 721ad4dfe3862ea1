"""Runtime for scripts and notebooks: the same methods, without `await`."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from planrail.runtime.api import Runtime
from planrail.tools.catalog import Catalog

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[Runtime, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["BlockingRuntime", P], R]:
    def call(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> R:
        self.__enter__()
        return self._wait(method(self._runtime, *args, **kwargs))

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


def _constructor(make: Callable[P, Runtime]) -> Callable[Concatenate["BlockingRuntime", P], None]:
    def initialise(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._runtime, self._loop, self._opening = make(*args, **kwargs), None, threading.Lock()

    initialise.__wrapped__ = Runtime.__init__  # type: ignore[attr-defined]
    return initialise


class BlockingRuntime:
    """Takes Runtime's arguments. Its event loop has a thread of its own, so it works where one is already running."""

    _runtime: Runtime
    _loop: asyncio.AbstractEventLoop | None
    _opening: threading.Lock

    __init__ = _constructor(Runtime)
    run = _blocking(Runtime.run)
    plan = _blocking(Runtime.plan)
    resume = _blocking(Runtime.resume)
    cancel = _blocking(Runtime.cancel)
    rollback = _blocking(Runtime.rollback)
    approve = _blocking(Runtime.approve)
    reject = _blocking(Runtime.reject)
    answer = _blocking(Runtime.answer)
    resolve = _blocking(Runtime.resolve)
    amend = _blocking(Runtime.amend)
    get = _blocking(Runtime.get)
    runs = _blocking(Runtime.runs)

    @property
    def catalog(self) -> Catalog:
        return self.__enter__()._runtime.catalog

    def __enter__(self) -> Self:
        with self._opening:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="planrail-loop", daemon=True).start()
                try:
                    self._wait(self._runtime.__aenter__())
                except BaseException:
                    self.close()
                    raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if loop := self._loop:
            try:
                self._wait(self._runtime.__aexit__())
            finally:
                self._loop = None
                loop.call_soon_threadsafe(loop.stop)

    def _wait(self, work: Coroutine[Any, Any, R]) -> R:
        assert self._loop
        future: Future[R] = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
