"""Hands runs to the workers, and follows them in the journal."""

import asyncio
import contextlib
import logging
import math
import time
from typing import TYPE_CHECKING

from planrail.core import events as e
from planrail.core.fold import apply_turn, fold
from planrail.core.machine import StateMachine
from planrail.core.state import RunState
from planrail.errors import InputError, StoreError, require
from planrail.journal.index import WORKERS
from planrail.journal.journal import Journal
from planrail.journal.records import Batch, RunRow
from planrail.runtime.local.driver import Listener
from planrail.text import printable

if TYPE_CHECKING:
    from planrail.runtime.temporal.connection import Temporal

_AT_ONCE = 50
_LONG_SILENCE = 4

logger = logging.getLogger("planrail")


class Handover:
    """A wake-up is written in the same commit as its cause, and then passed on to Temporal.

    If the writer has no `address`, or dies first, any worker passes it on. So nothing is ever half-submitted.
    """

    def __init__(self, journal: Journal, address: str | None) -> None:
        if address is not None and not journal.is_remote:
            raise InputError("Workers cannot share a SQLite store.", "Name one in PostgreSQL: --store postgresql://…")
        if address and "://" in address:
            raise InputError("Temporal's address takes no scheme.", "Write HOST:PORT. For TLS, set TEMPORAL_TLS=true.")
        self._journal, self.address = journal, address
        self._temporal: Temporal | None = None
        self.followed: str | None = None  # the run that it last followed

    async def temporal(self) -> "Temporal":
        if self._temporal is None:
            require("temporalio", "cluster")
            from planrail.runtime.temporal.connection import Temporal

            self._temporal = await Temporal.connect(self.address or "", self._journal.index.store_id())
        return self._temporal

    def has(self, run: str) -> bool:
        return self._journal.is_remote and isinstance(run, str) and self._journal.index.host_of(run) == WORKERS

    async def submit(self, started: e.RunStarted, setup: e.Json) -> None:
        await (await self.temporal()).require_answer()
        turn, _ = (machine := StateMachine()).handle([started, e.Resumed(setup), e.Submitted()], time.time())
        summary = RunRow.of(machine.state)._replace(unfinished=True)
        self._journal.commit([Batch(started.run, 0, [turn], summary, host=WORKERS, release=True)])
        await self.nudge(started.run)

    async def adopt(self, run: str) -> None:
        await (await self.temporal()).require_answer()
        self._journal.hand_to_workers(run)

    async def nudge(self, run: str) -> None:
        if self.address:
            with contextlib.suppress(StoreError):
                await self.pass_on(run)

    async def pass_on(self, run: str | None = None) -> bool:
        """That run's wake-ups, or those that have been left lying. Returns whether there may be more."""
        if wakeups := self._journal.index.wakeups(run, _AT_ONCE):
            temporal = await self.temporal()
            await asyncio.gather(*map(temporal.wake, {run for _, run in wakeups}))
            self._journal.index.forget_wakeups([number for number, _ in wakeups])
        return len(wakeups) == _AT_ONCE

    async def recheck(self, run: str) -> None:
        """As a new driver would, it has the run look again at its open approvals and unknown outcomes."""
        with self._journal.transaction():
            index = self._journal.index
            if not index.has_work(run) and index.has_requests(run):
                self._journal.enqueue(run, e.Woke(recheck=True))
            elif index.has_work(run):
                index.wake(run)  # in case Temporal has lost it
        await self.nudge(run)

    async def follow(
        self, run: str, listener: Listener | None, heard: int | None, patience: float = math.inf
    ) -> RunState:
        """Until it has ended or can only wait for a person. The first `heard` turns are not told; None is all."""
        journal, since, said = self._journal, time.monotonic(), set[str | None]([None])
        told = journal.read(run).turns[:heard] if heard != 0 else []
        state, count, pause, self.followed = fold(told), len(told), 0.01, run
        while True:
            waited, news = time.monotonic() - since, None
            try:
                is_over = not journal.index.has_work(run) or waited > patience
                for turn in journal.turns_from(run, count):
                    apply_turn(state, turn)
                    count, since = count + 1, since if patience < math.inf else time.monotonic()
                    if listener:
                        listener(state, turn)
                if is_over:
                    return state if patience == math.inf else journal.read(run).state()
                news = self._hold_up(run, state) if waited > _LONG_SILENCE else None
            except StoreError:  # to fail here would invite starting the run a second time
                if waited > patience:
                    raise
                news = f"The store cannot be read now. Run {run} is stored, and goes on when it is back."
            if news not in said:
                said.add(news)
                logger.warning(printable(news or ""))
            await asyncio.sleep(pause := min(pause * 1.5, 0.2))

    def _hold_up(self, run: str, state: RunState) -> str | None:
        if problem := self._journal.index.problem_of(run):
            return problem
        is_asleep = any(task.not_before > time.time() - _LONG_SILENCE for task in state.plan.tasks.values())
        if is_asleep or self._journal.is_driven(run):
            return None
        return f"No worker has run {run} in hand. All is recorded, and it goes on when one takes it."
