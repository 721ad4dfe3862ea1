"""The engine that hands runs to Temporal's workers, and follows them in the journal."""

import asyncio
import contextlib
import logging
import math
import time
from typing import TYPE_CHECKING, Any

from planrail.core import events as e
from planrail.core.fold import apply_turn, fold
from planrail.core.machine import StateMachine
from planrail.core.state import RunState
from planrail.errors import InputError, StoreError, require
from planrail.journal.index import WORKERS
from planrail.journal.records import Batch, RunRow
from planrail.runtime.engine import EngineContext, Listener
from planrail.text import printable

if TYPE_CHECKING:
    from planrail.runtime.temporal.connection import Temporal

_WAKEUPS_AT_ONCE = 50
_WARN_AFTER_SECONDS = 4  # with no new turn

logger = logging.getLogger("planrail")


class TemporalEngine:
    """A wake-up is written in the same commit as its cause, and then sent to Temporal.

    If the writer has no `address`, or dies first, any worker sends it. So nothing is ever half-submitted.
    """

    def __init__(self, context: EngineContext, address: str | None) -> None:
        if address is not None and not context.journal.is_remote:
            raise InputError(
                "Workers cannot share a SQLite store.",
                'Name one in PostgreSQL: store="postgresql://…"',
                code="workers_need_postgres",
            )
        if address and "://" in address:
            raise InputError("Temporal's address takes no scheme.", "Write HOST:PORT. For TLS, set TEMPORAL_TLS=true.")
        self._context, self._journal, self._address = context, context.journal, address
        self._temporal: Temporal | None = None
        self.last_followed: str | None = None  # a run's id

    # The Engine protocol

    async def connect(self) -> None:
        await self.connection()

    def check_deps(self, deps: Any) -> None:
        if deps is not None:
            raise InputError(
                "deps cannot reach Temporal's workers, since it is never stored.",
                "Leave deps out, and let the workers' tools file make what its tools need.",
                code="deps_need_local_run",
            )

    async def start(self, started: e.RunStarted, deps: Any) -> None:
        self.check_deps(deps)
        if started.retries and not (self._address and self._context.config.catalog):
            setup = self._journal.read(started.retries).state().setup  # as with an answer, only the store is needed
        else:
            setup = self._context.setup(started.bundle)
        if not (started.retries and self.owns(started.retries)):
            await (await self.connection()).require_answer()
        machine = StateMachine()
        turn, _ = machine.handle([started, e.Resumed(setup), e.Submitted()], time.time())
        summary = RunRow.of(machine.state)._replace(unfinished=True)
        self._journal.commit([Batch(started.run, 0, [turn], summary, host=WORKERS, release=True)])
        await self.try_to_flush_wakeups(started.run)

    async def run(self, started: e.RunStarted, deps: Any) -> RunState:
        await self.start(started, deps)
        return await self._follow(started.run, [], self._context.listener)

    async def resume(self, run: str, deps: Any) -> RunState:
        self.check_deps(deps)
        earlier = self._journal.read(run).turns
        if not self.owns(run):
            await (await self.connection()).require_answer()
            self._journal.hand_to_workers(run)
        await self.notify(run, recheck=True)
        return await self._follow(run, earlier, self._context.listener)

    def activate(self, run: str, deps: Any) -> None:
        self.check_deps(deps)
        if not self.owns(run):
            self._journal.hand_to_workers(run)

    async def notify(self, run: str, *, recheck: bool = False) -> bool:
        if recheck:
            with self._journal.transaction():
                index = self._journal.index
                if index.has_work(run):
                    index.wake(run)  # in case Temporal has lost it
                elif index.has_requests(run):
                    self._journal.enqueue(run, e.Woke(recheck=True))
        await self.try_to_flush_wakeups(run)
        return True

    async def consume_inbox(self, run: str, timeout: float) -> RunState:
        await self.try_to_flush_wakeups(run)
        return await self._follow(run, self._journal.read(run).turns, None, timeout)

    def count_active(self, tenant: str, requester: str) -> int:
        return self._journal.index.count_unfinished(tenant, requester)

    # What only this engine does

    def owns(self, run: str) -> bool:
        return self._journal.is_remote and isinstance(run, str) and self._journal.index.host_of(run) == WORKERS

    async def connection(self) -> "Temporal":
        if self._temporal is None:
            require("temporalio", "cluster")
            from planrail.runtime.temporal.connection import Temporal

            self._temporal = await Temporal.connect(self._address or "", self._journal.index.store_id())
        return self._temporal

    async def flush_wakeups(self, run: str | None = None) -> bool:
        """Sends that run's wake-ups, or any that their writers left unsent. Returns whether there may be more."""
        if wakeups := self._journal.index.wakeups(run, _WAKEUPS_AT_ONCE):
            temporal = await self.connection()
            await asyncio.gather(*map(temporal.wake, {run for _, run in wakeups}))
            self._journal.index.forget_wakeups([number for number, _ in wakeups])
        return len(wakeups) == _WAKEUPS_AT_ONCE

    async def try_to_flush_wakeups(self, run: str) -> None:
        if self._address:
            with contextlib.suppress(StoreError):
                await self.flush_wakeups(run)

    async def _follow(
        self, run: str, earlier: list[e.Turn], listener: Listener | None, timeout: float = math.inf
    ) -> RunState:
        """Reads the run's turns until it is idle. The listener gets those that come after `earlier`."""
        journal, since, warned = self._journal, time.monotonic(), set[str]()
        state, count, pause = fold(earlier), len(earlier), 0.01
        self.last_followed = run
        while True:
            waited, warning = time.monotonic() - since, None
            try:
                is_over = not journal.index.has_work(run) or waited > timeout
                for turn in journal.turns_from(run, count):
                    apply_turn(state, turn)
                    count += 1
                    if timeout == math.inf:
                        since = time.monotonic()
                    if listener:
                        listener(state, turn)
                if is_over:
                    return state if timeout == math.inf else journal.read(run).state()
                if waited > _WARN_AFTER_SECONDS:
                    warning = self._why_delayed(run, state)
            except StoreError:  # to fail here would invite starting the run a second time
                if waited > timeout:
                    raise
                warning = f"The store cannot be read now. Run {run} is stored, and goes on when it is back."
            if warning and warning not in warned:
                warned.add(warning)
                logger.warning(printable(warning))
            await asyncio.sleep(pause := min(pause * 1.5, 0.2))

    def _why_delayed(self, run: str, state: RunState) -> str | None:
        if problem := self._journal.index.problem_of(run):
            return problem
        is_asleep = any(task.not_before > time.time() - _WARN_AFTER_SECONDS for task in state.plan.tasks.values())
        if is_asleep or self._journal.is_driven(run):
            return None
        return f"No worker is driving run {run}. All is recorded, and it goes on when one takes it."
