"""Keeps a long-lived host's runs going: after an answer, an expiry, a fault or a restart."""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections import Counter
from dataclasses import replace
from typing import Any, Self

from planrail.core.events import RunStarted
from planrail.core.state import RequestState, RunState
from planrail.errors import PlanrailError, RunBusy, StoreError, describe
from planrail.journal.index import WORKERS
from planrail.runtime.local.probes import World
from planrail.runtime.runtime import Runtime
from planrail.text import printable
from planrail.tools.resources import display

SERVICE = "serve"  # as a host
SWEEP_SECONDS = 0.25
_RETRY_SECONDS = 15
_WOKEN_AT_ONCE = 25  # so that a restart leaves room for requests
_PROBE_SECONDS = 10

logger = logging.getLogger("planrail.keeper")


class Supervisor:
    """Drives the runs that are marked with `host`. `patience` is what calls in flight get when it closes."""

    def __init__(self, runtime: Runtime, host: str, patience: float = 0) -> None:
        self.runtime, self.journal, self._host, self._patience = runtime, runtime._journal, host, patience
        self.active: Counter[tuple[str, str]] = Counter()  # by tenant and requester
        self.is_closing = False
        self._not_before: dict[str, float] = {}
        self._not_ours: set[str] = set()

    async def __aenter__(self) -> Self:
        self.runtime._setup()  # a fault in the policy or the store is found now, not by the first request
        self.journal.index.host_of("")
        self._sweeper = asyncio.create_task(self._keep_sweeping(), context=contextvars.Context())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.begin_closing()
        await asyncio.wait([self._sweeper, *(task for _, task in self.runtime._driving.values())])

    def begin_closing(self) -> None:
        self.is_closing = True
        self._sweeper.cancel()
        self.runtime._versions.stop_shadows()
        for driver, _ in self.runtime._driving.values():
            driver.interrupt(self._patience)

    async def start(self, started: RunStarted) -> bool:
        """Returns once the run is on disk. False if a run with its id was there already."""
        await self._begun(started.run)
        if self.journal.index.run(started.run):
            return False
        if self.is_closing:
            raise StoreError("The service is shutting down.", "Try again.")
        started = replace(started, origin={**(started.origin or {}), "host": self._host})
        self.runtime._launch_new(started, self.runtime._committer)
        self._follow(started)
        try:
            await self._begun(started.run)
        except RunBusy:
            return False
        return True

    def under_way(self, owner: tuple[str, str]) -> int:
        return self.active[owner]

    def problem_of(self, run: str) -> str | None:
        return self.journal.index.problem_of(run)

    async def apply_setup(self, state: RunState) -> None:
        """A waiting run meets a new configuration before anyone is shown its requests, or answers them."""
        setup = self.runtime._tool_setup() if state.started.bundle else self.runtime._setup()
        run, is_current = state.id, all(state.setup.get(name) == value for name, value in setup.items())
        if (
            state.requests.open
            and not is_current
            and self.journal.index.host_of(run) == self._host
            and self._ready([run])
        ):
            await self.wake(run)
            if run in self.runtime._driving:
                await asyncio.wait([self.runtime._driving[run][1]], timeout=_PROBE_SECONDS)

    def adopt(self, state: RunState) -> bool:
        """Takes on a run that a command started, but only one that it would carry on just as that command would."""
        if self.journal.index.host_of(state.id) in (self._host, WORKERS):
            return True
        if is_ours := self._has_same_project(state):
            self.journal.index.set_host(state.id, self._host)
        return is_ours

    def can_drive(self, state: RunState) -> bool:
        return self.journal.index.host_of(state.id) in (self._host, WORKERS) or self._has_same_project(state)

    def _has_same_project(self, state: RunState) -> bool:
        theirs: dict[str, Any] = state.started.origin or {}
        ours: dict[str, Any] = self.runtime._origin or {}
        return (
            bool(theirs and ours)
            and all(theirs[name] == ours[name] for name in ("folder", "config"))
            and all(set(theirs[name]) <= set(ours[name]) for name in ("tools", "mcp"))
            and theirs["model"] in (None, ours["model"])
        )

    async def wake(self, run: str) -> None:
        """Returns once the run is under way. If it cannot be, `problem_of` says why and a later sweep tries again."""
        if self.runtime._handover.has(run):
            await self.runtime._handover.nudge(run)
        elif run not in self.runtime._driving and not self.is_closing:
            self._launch(run)
            with contextlib.suppress(PlanrailError):
                await self._begun(run)

    async def recheck(self, run: str) -> None:
        """Has the run look again at its open approvals, even while another branch keeps it busy."""
        if self.runtime._handover.has(run):
            await self.runtime._handover.recheck(run)
        elif run in self.runtime._driving:
            self.runtime._driving[run][0].recheck()
        else:
            await self.wake(run)

    async def changed_since(self, state: RunState, request: RequestState) -> list[str]:
        """A probe that fails or is slow finds nothing here. The gate probes again before any call."""
        if self.runtime._handover.has(state.id) or not self.can_drive(state):  # its files may not be these
            return []
        world, folder = (
            World(state.id, self.runtime.catalog, self.journal, self.runtime._secrets),
            state.setup["folder"],
        )
        try:
            now = await asyncio.wait_for(world.versions(list(request.opened.versions or ())), _PROBE_SECONDS)
        except Exception:
            return []
        return [display(name, folder) for name in state.resources.changed_since(request, now)]

    def _launch(self, run: str) -> None:
        try:
            if self.runtime._launch_stored(run) is None:
                self._follow(self.runtime._driving[run][0].machine.state.started)
                self.journal.index.set_problem(run, None)
        except RunBusy:
            self._not_before[run] = time.monotonic() + 1
        except Exception as error:
            self._note_problem(run, error)

    def _follow(self, started: RunStarted) -> None:
        run, owner = started.run, (started.principal["tenant"], started.principal["name"])

        def on_done(task: asyncio.Task[RunState]) -> None:
            self.active[owner] -= 1
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, RunBusy):
                self._note_problem(run, error)

        self.active[owner] += 1
        self._not_before.pop(run, None)
        self.runtime._driving[run][1].add_done_callback(on_done)

    def _note_problem(self, run: str, error: BaseException) -> None:
        said = self.runtime._secrets.scrub(describe(error))
        if run not in self._not_before:
            logger.error(printable(f"Run {run} cannot go on, and will be tried again: {said}"))
        self._not_before[run] = time.monotonic() + (1 if isinstance(error, StoreError) else _RETRY_SECONDS)
        with contextlib.suppress(StoreError):
            self.journal.index.set_problem(
                run, "The store could not be used." if isinstance(error, StoreError) else said
            )

    async def _begun(self, run: str) -> None:
        driver, task = self.runtime._driving.get(run, (None, None))
        if driver and task and not driver.has_begun.is_set():
            waiter = asyncio.ensure_future(driver.has_begun.wait())
            try:
                await asyncio.wait([waiter, task], return_when=asyncio.FIRST_COMPLETED)
            finally:
                waiter.cancel()
            if not driver.has_begun.is_set():
                task.result()

    async def _keep_sweeping(self) -> None:
        while True:
            try:
                is_behind = await self._sweep()
            except StoreError as error:
                logger.error(printable(describe(error)))
                await asyncio.sleep(5)
            else:
                await asyncio.sleep(0.02 if is_behind else SWEEP_SECONDS)

    async def _sweep(self) -> bool:
        index, now = self.journal.index, time.time()
        self.journal.flush_deferred()
        for run in index.left_by("mcp") if self._host == SERVICE else ():  # an agent's client may close at any time
            if (
                run not in self._not_ours
                and not self.journal.is_driven(run)
                and not self.adopt(self.journal.read(run).state())
            ):
                self._not_ours.add(run)
        idle = self._ready([run for run in index.needing_a_driver(self._host) if run not in self.runtime._driving])
        for run in idle:
            self._launch(run)
        expired = self._ready(index.with_expiries(self._host, now))
        await asyncio.gather(*(self._expire(run, now) for run in expired))
        return _WOKEN_AT_ONCE in (len(idle), len(expired))

    def _ready(self, runs: list[str]) -> list[str]:
        return [run for run in runs if self._not_before.get(run, 0) <= time.monotonic()][:_WOKEN_AT_ONCE]

    async def _expire(self, run: str, now: float) -> None:
        if is_driven := run in self.runtime._driving:  # it may leave before it looks, so the next sweep makes sure
            self._not_before[run] = time.monotonic() + 5
        await self.recheck(run)
        if not is_driven and run not in self._not_before:
            self.journal.index.clear_expiries(run, now)


class HandingKeeper(Supervisor):
    """With Temporal, the host drives nothing. It hands over new runs, and those that it was driving itself."""

    async def __aenter__(self) -> Self:
        await self.runtime._handover.temporal()
        return await super().__aenter__()

    async def start(self, started: RunStarted) -> bool:
        try:
            if not self.journal.index.run(started.run):
                await self.runtime._handover.submit(started, self.runtime._setup(started.bundle))
                return True
        except RunBusy:
            pass
        return False

    def under_way(self, owner: tuple[str, str]) -> int:
        return self.active[owner] + self.journal.index.count_unfinished(*owner)

    def _launch(self, run: str) -> None:
        with contextlib.suppress(RunBusy):
            self.journal.hand_to_workers(run)
