"""Keeps the runs of a long-lived process going: after an answer, an expiry, a fault or a restart."""

import asyncio
import contextlib
import contextvars
import logging
import time
from dataclasses import replace
from typing import Any, Self

from planrail.core.events import RunStarted
from planrail.core.state import RequestState, RunState
from planrail.errors import PlanrailError, RunBusy, StoreError, describe
from planrail.journal.index import CONVERSATION, WORKERS
from planrail.runtime.coordinator import Coordinator
from planrail.text import printable
from planrail.tools.resources import display

SERVICE = "serve"  # the owner of the runs that the HTTP service keeps going
SWEEP_SECONDS = 0.25
_RETRY_SECONDS = 15
_WOKEN_AT_ONCE = 25  # so that a restart leaves room for requests
_PROBE_SECONDS = 10

logger = logging.getLogger("planrail.keeper")


class Supervisor:
    """Looks after the runs that are marked with `owner`. When it closes, calls in flight get `grace_seconds`."""

    def __init__(self, coordinator: Coordinator, owner: str, grace_seconds: float = 0) -> None:
        self._coordinator, self._owner, self._grace_seconds = coordinator, owner, grace_seconds
        self._journal, self._active = coordinator.journal, coordinator.local.active
        self.is_closing = False
        self._not_before: dict[str, float] = {}
        self._not_ours: set[str] = set()

    async def __aenter__(self) -> Self:
        # A fault in the engine, the policy or the store is found now, not by the first request.
        await self._coordinator.engine.connect()
        self._coordinator.context.setup()
        self._journal.index.host_of("")
        self.is_closing = False
        self._sweeper = asyncio.create_task(self._keep_sweeping(), context=contextvars.Context())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.begin_closing()
        turns = self._coordinator.conversations.chat.active.values()
        await asyncio.wait([self._sweeper, *turns, *(active.task for active in self._active.values())])

    def begin_closing(self) -> None:
        self.is_closing = True
        self._sweeper.cancel()
        self._coordinator.begin_shutdown(self._grace_seconds)

    async def start(self, started: RunStarted) -> bool:
        """Returns once the run is on disk: True if it is new, and False if this repeats an earlier start."""
        if self.is_closing and not self._journal.index.run(started.run):
            raise StoreError("The service is shutting down.", "Try again.")
        started = replace(started, origin={**(started.origin or {}), "host": self._owner})
        if is_new := await self._coordinator.start(started):
            self._watch(started.run)
        return is_new

    def problem_of(self, run: str) -> str | None:
        return self._journal.index.problem_of(run)

    async def apply_setup(self, state: RunState) -> None:
        """A waiting run meets a new configuration before anyone is shown its requests, or answers them."""
        context = self._coordinator.context
        setup = context.config.tool_setup() if state.started.bundle else context.setup()
        run, is_current = state.id, all(state.setup.get(name) == value for name, value in setup.items())
        if (
            state.requests.open
            and not is_current
            and self._journal.index.host_of(run) == self._owner
            and self._ready([run])
        ):
            await self.wake(run)
            if run in self._active:
                await asyncio.wait([self._active[run].task], timeout=_PROBE_SECONDS)

    def adopt(self, state: RunState) -> bool:
        """Takes on a run that a command started, but only one that it would continue just as that command would."""
        if state.conversation or self._journal.index.host_of(state.id) in (self._owner, WORKERS):
            return True  # a conversation is nobody's: each of its turns has a host of its own
        if is_ours := self._has_same_project(state):
            self._journal.index.set_host(state.id, self._owner)
        return is_ours

    def can_drive(self, state: RunState) -> bool:
        return self._journal.index.host_of(state.id) in (self._owner, WORKERS) or self._has_same_project(state)

    def _has_same_project(self, state: RunState) -> bool:
        theirs: dict[str, Any] = state.started.origin or {}
        ours: dict[str, Any] = self._coordinator.origin or {}
        return (
            bool(theirs and ours)
            and all(theirs[name] == ours[name] for name in ("folder", "config"))
            and all(set(theirs[name]) <= set(ours[name]) for name in ("tools", "mcp"))
            and theirs["model"] in (None, ours["model"])
        )

    async def wake(self, run: str, *, recheck: bool = False) -> None:
        """Returns once the run is under way. If it cannot be, `problem_of` says why and a later sweep tries again.

        With `recheck`, the run looks again at its open approvals, even while another branch keeps it busy.
        """
        needs_no_driver = await self._coordinator.current_engine(run).notify(run, recheck=recheck)
        if self._coordinator.conversations.owns(run) and not self.is_closing:
            self._drive_turn(run, adopts=True)
        if needs_no_driver or self.is_closing:
            return
        self._activate(run)
        if active := self._active.get(run):
            with contextlib.suppress(PlanrailError):
                await active.first_commit()

    async def changed_since(self, state: RunState, request: RequestState) -> list[str]:
        """A probe that fails or is slow finds nothing here. The gate probes again before any call."""
        if self._journal.index.host_of(state.id) == WORKERS or not self.can_drive(state):  # its files may not be these
            return []
        world = self._coordinator.local.world(state.id)
        try:
            now = await asyncio.wait_for(world.versions(list(request.opened.versions or ())), _PROBE_SECONDS)
        except Exception:
            return []
        return [display(name, state.setup["folder"]) for name in state.resources.changed_since(request, now)]

    def _activate(self, run: str) -> None:
        try:
            self._coordinator.engine.activate(run, None)
            if run in self._active:
                self._watch(run)
                self._journal.index.set_problem(run, None)
        except RunBusy:
            self._not_before[run] = time.monotonic() + 1
        except Exception as error:
            self._note_problem(run, error)

    def _drive_turn(self, run: str, *, adopts: bool = False) -> None:
        """With `adopts`, also one that a command or a program of the same project began."""
        conversations = self._coordinator.conversations

        def on_done(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._note_problem(run, error)

        try:
            host = None if adopts and self._can_adopt_turn(conversations.log(run).state) else self._owner
            if task := conversations.drive_for(host, run):
                self._not_before.pop(run, None)
                self._journal.index.set_problem(run, None)
                task.add_done_callback(on_done)
            else:  # it is another's
                self._not_before[run] = time.monotonic() + 1
        except Exception as error:
            self._note_problem(run, error)

    def is_turn_left_to_others(self, state: RunState) -> bool:
        """Whether a command or a program began the turn, and nothing goes on with it until that comes back."""
        conversations = self._coordinator.conversations
        return (
            conversations.keeps_going(state, None)
            and not self._journal.is_driven(state.id)
            and not self._can_adopt_turn(state)
        )

    def _can_adopt_turn(self, state: RunState) -> bool:
        conversations = self._coordinator.conversations
        return (
            conversations.keeps_going(state, None)
            and not conversations.has_workers
            and self._has_same_project(state)
            and not conversations.chat.why_not_here(state, None)
        )

    def _watch(self, run: str) -> None:
        """Notes the error, if the run's driver here ends with one."""

        def on_done(task: asyncio.Task[RunState]) -> None:
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, RunBusy):
                self._note_problem(run, error)

        self._not_before.pop(run, None)
        if active := self._active.get(run):
            active.task.add_done_callback(on_done)

    def _note_problem(self, run: str, error: BaseException) -> None:
        problem = self._coordinator.config.secrets.scrub(describe(error))
        if run not in self._not_before:
            logger.error(printable(f"Run {run} cannot go on, and will be tried again: {problem}"))
        self._not_before[run] = time.monotonic() + (1 if isinstance(error, StoreError) else _RETRY_SECONDS)
        with contextlib.suppress(StoreError):
            self._journal.index.set_problem(
                run, "The store could not be used." if isinstance(error, StoreError) else problem
            )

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
        index, now = self._journal.index, time.time()
        self._journal.flush_deferred()
        if self._owner == SERVICE:
            self._adopt_runs_of_mcp_servers()
        idle = self._ready([run for run in index.needing_a_driver(self._owner) if run not in self._active])
        for run in idle:
            self._activate(run)
        driven = self._coordinator.conversations.chat.active
        for run in self._ready([run for run in index.needing_a_driver(CONVERSATION) if run not in driven]):
            self._drive_turn(run)
        expired = self._ready(index.with_expiries(self._owner, now))
        await asyncio.gather(*(self._expire(run, now) for run in expired))
        return _WOKEN_AT_ONCE in (len(idle), len(expired))

    def _adopt_runs_of_mcp_servers(self) -> None:
        """An agent's client may close its MCP server at any time."""
        for run in self._journal.index.left_by("mcp"):
            if run in self._not_ours or self._journal.is_driven(run):
                continue
            if not self.adopt(self._journal.read(run).state()):
                self._not_ours.add(run)

    def _ready(self, runs: list[str]) -> list[str]:
        return [run for run in runs if self._not_before.get(run, 0) <= time.monotonic()][:_WOKEN_AT_ONCE]

    async def _expire(self, run: str, now: float) -> None:
        if is_driven := run in self._active:  # it may leave before it looks, so the next sweep makes sure
            self._not_before[run] = time.monotonic() + 5
        await self.wake(run, recheck=True)
        if not is_driven and run not in self._not_before:
            self._journal.index.clear_expiries(run, now)
