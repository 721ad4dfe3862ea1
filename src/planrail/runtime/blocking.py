"""Runtime for scripts and notebooks: the same methods, without `await`."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from planrail.checks.plan import ANONYMOUS
from planrail.core.chat.view import Turn
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.planner_api import Planner
from planrail.core.view import Run
from planrail.journal.db.base import DEFAULT_STORE
from planrail.models.base import Model
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.runtime.chat.events import TurnEvent
from planrail.runtime.configuration import McpSource, Who
from planrail.runtime.conversations.conversation import Conversation
from planrail.runtime.events import RunEvent
from planrail.runtime.fork_guard import ForkGuard
from planrail.runtime.handle import RunHandle
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.tools.catalog import Catalog, Entry

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[Runtime, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["BlockingRuntime", P], R]:
    def call(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(lambda: method(self._runtime, *args, **kwargs))

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


def _with_blocking_handle(
    method: Callable[Concatenate[Runtime, P], Coroutine[Any, Any, RunHandle]],
) -> Callable[Concatenate["BlockingRuntime", P], "BlockingRunHandle"]:
    def call(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> BlockingRunHandle:
        return BlockingRunHandle(self._call(lambda: method(self._runtime, *args, **kwargs)), self._call)

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


def _each(events: AsyncIterator[R], call: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]) -> Iterator[R]:
    async def next_event() -> R | None:
        return await anext(events, None)

    while event := call(next_event):
        yield event


class BlockingRunHandle:
    """RunHandle's methods, without `await`."""

    def __init__(self, handle: RunHandle, call: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]) -> None:
        self._handle, self._call = handle, call

    def __repr__(self) -> str:
        return f"BlockingRunHandle(id={self.id!r})"

    @property
    def id(self) -> str:
        return self._handle.id

    def events(self) -> Iterator[RunEvent]:
        return _each(self._handle.events(), self._call)

    def result(self) -> Run:
        run: Run = self._call(self._handle.result)
        return run

    def cancel(self, *, by: Who = ANONYMOUS) -> Run:
        run: Run = self._call(lambda: self._handle.cancel(by=by))
        return run


class BlockingConversation:
    """Conversation's methods, without `await`. Several threads may use it at once."""

    def __init__(self, opened: Conversation, call: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]) -> None:
        self._opened, self._call = opened, call

    def __repr__(self) -> str:
        return f"BlockingConversation(id={self.id!r})"

    @property
    def id(self) -> str:
        return self._opened.id

    @property
    def run(self) -> str:
        return self._opened.run

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, key: str | None = None, wait: float = 0
    ) -> CallOutcome:
        outcome: CallOutcome = self._call(lambda: self._opened.call(tool, arguments, key=key, wait=wait))
        return outcome

    def send(
        self, text: str, *, files: Iterable[Any] = (), key: str | None = None, output_type: Any = None, wait: float = 0
    ) -> Turn:
        turn: Turn = self._call(
            lambda: self._opened.send(text, files=files, key=key, output_type=output_type, wait=wait)
        )
        return turn

    def resume(self, *, output_type: Any = None, wait: float = 0) -> Turn:
        turn: Turn = self._call(lambda: self._opened.resume(output_type=output_type, wait=wait))
        return turn

    def stream(
        self,
        text: str | None = None,
        *,
        files: Iterable[Any] = (),
        key: str | None = None,
        output_type: Any = None,
        wait: float = 0,
    ) -> Iterator[TurnEvent]:
        return _each(self._opened.stream(text, files=files, key=key, output_type=output_type, wait=wait), self._call)

    def turns(self) -> list[Turn]:
        turns: list[Turn] = self._call(self._opened.turns)
        return turns

    def user_said(self, text: str, *, key: str | None = None) -> None:
        self._call(lambda: self._opened.user_said(text, key=key))


class BlockingRuntime:
    """Takes Runtime's arguments. Its event loop has a thread of its own, so it works where one is already running."""

    def __init__(
        self,
        tools: Catalog | Iterable[Entry] = (),
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        planner: str | Planner | None = None,
        model: str | Mapping[str, Any] | Model | None = None,
        budget: Budget | Mapping[str, Any] | None = None,
        policy: Policy | Mapping[str, Any] | None = None,
        mcp: McpSource | Sequence[McpSource] = (),
        tool_options: Mapping[str, Mapping[str, Any]] | None = None,
        secrets: Iterable[str] | Mapping[str, str] = (),
        planners: Mapping[str, Planner | Mapping[str, Any]] | None = None,
        planning: Mapping[str, Any] | None = None,
        temporal: str | None = None,
        bundle: str | None = None,
    ) -> None:
        runtime = Runtime(
            tools, store=store, planner=planner, model=model, budget=budget, policy=policy, mcp=mcp,
            tool_options=tool_options, secrets=secrets, planners=planners, planning=planning, temporal=temporal,
            bundle=bundle,
        )  # fmt: skip
        self._wrap(runtime)
        if store == ":memory:":  # its folder exists already, and whoever closes the runtime removes it
            self._guard.claim()

    def _wrap(self, runtime: Runtime) -> None:
        self._runtime, self._coordinator = runtime, coordinator_of(runtime)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._opening, self._guard = threading.Lock(), ForkGuard()

    run = _blocking(Runtime.run)
    start = _with_blocking_handle(Runtime.start)
    plan = _blocking(Runtime.plan)
    dry_run = _blocking(Runtime.dry_run)
    resume = _blocking(Runtime.resume)
    cancel = _blocking(Runtime.cancel)
    rollback = _blocking(Runtime.rollback)
    retry = _blocking(Runtime.retry)
    signal = _blocking(Runtime.signal)
    approve = _blocking(Runtime.approve)
    reject = _blocking(Runtime.reject)
    answer = _blocking(Runtime.answer)
    resolve = _blocking(Runtime.resolve)
    lift = _blocking(Runtime.lift)
    amend = _blocking(Runtime.amend)
    get = _blocking(Runtime.get)
    runs = _blocking(Runtime.runs)
    replay = _blocking(Runtime.replay)
    memories = _blocking(Runtime.memories)
    forget = _blocking(Runtime.forget)

    def conversation(self, id: str, *, principal: Who | None = None, deps: Any = None) -> BlockingConversation:
        """As `Runtime.conversation`."""
        opened = self._call(lambda: self._runtime.conversation(id, principal=principal, deps=deps))
        return BlockingConversation(opened, self._call)

    @property
    def catalog(self) -> Catalog:
        return self.__enter__()._runtime.catalog

    def __enter__(self) -> Self:
        self._guard.claim()  # before the lock, which a fork may have copied while it was held
        with self._opening:
            if self._loop is None:
                self._loop = self._new_loop()
                threading.Thread(target=_serve, args=[self._loop], name="planrail-loop", daemon=True).start()
                try:
                    self._wait(self._runtime.__aenter__())
                except BaseException:
                    self.close()
                    raise
        return self

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.new_event_loop()

    def __exit__(self, raised: object = None, *_: object) -> None:
        self._close(raised)

    def close(self) -> None:
        self._close(None)

    def _close(self, raised: object) -> None:
        if (loop := self._loop) and not self._guard.is_inherited:
            try:
                self._wait(self._runtime.__aexit__(raised))
            finally:
                self._loop = None
                self._guard.release()
                loop.call_soon_threadsafe(loop.stop)

    def _call(self, begin: Callable[[], Coroutine[Any, Any, R]]) -> R:
        self.__enter__()
        return self._wait(begin())

    def _wait(self, work: Coroutine[Any, Any, R]) -> R:
        assert self._loop
        future: Future[R] = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise


def as_blocking(runtime: Runtime) -> BlockingRuntime:
    """For the command line, which gets its runtime from a project."""
    blocking = object.__new__(BlockingRuntime)
    blocking._wrap(runtime)
    return blocking


def as_blocking_conversation(blocking: BlockingRuntime, opened: Conversation) -> BlockingConversation:
    """For the command line, which finds a conversation by its run."""
    return BlockingConversation(opened, blocking._call)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        while True:
            # asyncio lets these two out of any task, such as one that a tool starts. The task keeps its error.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                return runner.get_loop().run_forever()
