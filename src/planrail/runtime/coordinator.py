"""The inside of a `Runtime`: its parts, and the choice of engine. The command line, service and workers use it too."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from typing import Any

from planrail.core import events as e
from planrail.core.state import RunState
from planrail.errors import RunBusy
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories
from planrail.runtime.bundle_router import BundleRouter
from planrail.runtime.configuration import Configuration
from planrail.runtime.conversations.engine import ConversationEngine
from planrail.runtime.engine import Continuer, Engine, EngineContext
from planrail.runtime.fork_guard import ForkGuard
from planrail.runtime.inbox import InboxWriter
from planrail.runtime.local.engine import LocalEngine
from planrail.runtime.run_cache import RunCache
from planrail.runtime.run_request import RunRequest, require_same_request, start_event
from planrail.runtime.temporal.engine import TemporalEngine

POLL_SECONDS = 0.05  # between looks at a run that another process drives


class Coordinator:
    def __init__(
        self,
        config: Configuration,
        store: str | os.PathLike[str],
        temporal: str | None,
        make_router: Callable[[Journal], BundleRouter],
    ) -> None:
        self._stack, self.fork_guard = contextlib.AsyncExitStack(), ForkGuard()
        if store == ":memory:":
            self.fork_guard.claim()
            store = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="planrail-"))
        self.config, self.journal = config, Journal(store)
        self.bundles = make_router(self.journal)
        self.context = EngineContext(self.journal, config, self.bundles)
        self.cache, self.memories = RunCache(self.journal), Memories(self.journal)
        self.conversations = ConversationEngine(self.context, self.cache, self.fork_guard.claim)
        self.conversations.has_workers = temporal is not None
        self.inbox = InboxWriter(self.context, self.cache, self.conversations)
        # Both always exist: workers drive with the local one, and any runtime may meet a run that workers own.
        self.local, self.temporal = LocalEngine(self.context), TemporalEngine(self.context, temporal)
        self.engine: Engine = self.local if temporal is None else self.temporal
        self.conversations.chat.flush_wakeups = None if temporal is None else self.temporal.try_to_flush_wakeups
        self.closings = 0  # so that a handle can tell that its runtime has closed
        # A project sets these.
        self.origin: e.Json | None = None  # recorded with each run, so that a later command finds the tools again
        self.defaults: RunRequest | None = None

    async def open(self) -> None:
        self.fork_guard.claim()
        try:
            await self.config.start_mcp_servers(self._stack)
        except BaseException:
            await self._stack.aclose()
            raise

    async def close(self, *, wait_for_shadows: bool) -> None:
        if self.fork_guard.is_inherited:
            return
        self.closings += 1
        self.local.interrupt_all()
        await self.conversations.close()
        await self.local.wait_for_all()
        if not wait_for_shadows:
            self.bundles.stop_shadows()
        await self.bundles.close()
        self.cache.clear()
        self.journal.close()
        await self._stack.aclose()
        self.fork_guard.release()

    def begin_shutdown(self, grace_seconds: float) -> None:
        """Nothing new starts in the runs that are driven here, and calls in flight get that long to end."""
        self.bundles.stop_shadows()
        self.local.interrupt_all(grace_seconds)
        self.conversations.interrupt_all(grace_seconds)

    def current_engine(self, run: str) -> Continuer:
        """The engine that has driven a stored run so far."""
        if self.conversations.owns(run):
            return self.conversations
        return self.temporal if self.temporal.owns(run) else self.local

    def next_engine(self, run: str) -> Continuer:
        """The engine that is to continue a stored run. One that has gone to the workers stays with them."""
        if self.conversations.owns(run):
            return self.conversations
        return self.temporal if self.temporal.owns(run) else self.engine

    def first_engine(self, started: e.RunStarted) -> Engine:
        """The engine that is to start a run. The retry of a run of the workers' stays with them."""
        return self.temporal if started.retries and self.temporal.owns(started.retries) else self.engine

    def start_event(self, request: RunRequest) -> e.RunStarted:
        return start_event(
            request.with_defaults(self.defaults) if self.defaults else request, self.context, self.origin
        )

    async def start(self, started: e.RunStarted, deps: Any = None) -> bool:
        """Returns once the run is on disk: True if it is new, and False if this repeats an earlier start."""
        with contextlib.suppress(RunBusy):  # another process got there first
            if active := self.local.active.get(started.run):
                await active.first_commit()
            elif not self.journal.index.run(started.run):
                await self.first_engine(started).start(started, deps)
                return True
        require_same_request(self.cache.get(started.run).state.started, started)
        return False

    async def run_with_key(self, started: e.RunStarted, deps: Any) -> RunState:
        """As `Engine.run`, but a repeat waits for the first run, or resumes it if nothing drives it."""
        run = started.run
        if run not in self.local.active and not self.journal.index.run(run):
            with contextlib.suppress(RunBusy):
                return await self.first_engine(started).run(started, deps)
        await self.start(started, deps)
        while self.journal.index.has_work(run):
            try:
                return await self.next_engine(run).resume(run, deps)
            except RunBusy:
                await asyncio.sleep(POLL_SECONDS)
        return self.journal.read(run).state()
