"""The engine that drives runs in this process, each with a `Driver` in a task of its own."""

import asyncio
import contextlib
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from planrail import tracing
from planrail.core import events as e
from planrail.core.commands import AskPlanner
from planrail.core.state import ENDED, RunState
from planrail.core.view import status_of
from planrail.errors import InputError, RunBusy
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories
from planrail.journal.records import History
from planrail.planners.memory import memories_of
from planrail.runtime.configuration import asks_a_model, tools_needed
from planrail.runtime.engine import EngineContext
from planrail.runtime.local.driver import Driver
from planrail.runtime.local.group_commit import GroupCommitter
from planrail.runtime.local.probes import World
from planrail.runtime.planner_set import PlannerSet
from planrail.text import listed

if TYPE_CHECKING:
    from planrail.runtime.temporal.remote_calls import Dispatcher


@dataclass(frozen=True)
class ActiveRun:
    driver: Driver
    task: asyncio.Task[RunState]

    async def first_commit(self) -> None:
        """Returns once the driver's first turn is on disk, or raises what prevented that."""
        if self.driver.has_begun.is_set():
            return
        waiter = asyncio.ensure_future(self.driver.has_begun.wait())
        try:
            await asyncio.wait([waiter, self.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiter.cancel()
        if not self.driver.has_begun.is_set():
            self.task.result()

    async def outcome(self) -> RunState:
        """Cancelling this is like Ctrl-C: each call in flight has its end recorded, and the run can be resumed."""
        try:
            return await asyncio.shield(self.task)
        except asyncio.CancelledError:
            self.driver.interrupt()
            await asyncio.wait([self.task])
            raise


class LocalEngine:
    def __init__(self, context: EngineContext) -> None:
        self._context, self._journal = context, context.journal
        self._committer = GroupCommitter(context.journal)
        self._by_requester: Counter[tuple[str, str]] = Counter()
        self.active: dict[str, ActiveRun] = {}
        self.dispatcher: Dispatcher | None = None  # only a Temporal worker has one

    # The Engine protocol

    async def connect(self) -> None:
        pass

    def check_deps(self, deps: Any) -> None:
        pass

    async def start(self, started: e.RunStarted, deps: Any) -> None:
        await self._launch_new(started, self._committer, deps).first_commit()

    async def run(self, started: e.RunStarted, deps: Any) -> RunState:
        return await self._launch_new(started, self._committer, deps).outcome()

    async def resume(self, run: str, deps: Any) -> RunState:
        return await self._resume(run, deps, with_tools=True)

    def activate(self, run: str, deps: Any) -> None:
        if run not in self.active:
            self.launch_stored(run, lambda *_: True, deps=deps)

    async def notify(self, run: str, *, recheck: bool = False) -> bool:
        if recheck and run in self.active:  # a driver finds new messages by itself
            self.active[run].driver.recheck()
        return run in self.active

    async def consume_inbox(self, run: str, timeout: float) -> RunState:
        deadline = time.monotonic() + timeout
        while True:
            try:
                return await self._resume(run, None, with_tools=False)
            except RunBusy:
                if time.monotonic() > deadline:
                    return self._journal.read(run).state()
                await asyncio.sleep(0.05)

    def count_active(self, tenant: str, requester: str) -> int:
        return self._by_requester[tenant, requester]

    # What only this engine does

    async def plan(self, started: e.RunStarted) -> RunState:
        """Plans and checks in a temporary store."""
        with tempfile.TemporaryDirectory(prefix="planrail-") as folder, contextlib.closing(Journal(folder)) as journal:
            await self._launch_new(replace(started, plan_only=True), GroupCommitter(journal), None).outcome()
            return journal.read(started.run).state()

    def interrupt_all(self, grace_seconds: float = 0) -> None:
        for active in self.active.values():
            active.driver.interrupt(grace_seconds)

    async def wait_for_all(self) -> None:
        await asyncio.gather(*(active.task for active in self.active.values()), return_exceptions=True)

    def world(self, run: str, journal: Journal | None = None) -> World:
        config = self._context.config
        return World(run, config.available_tools, journal or self._journal, config.secrets, config.check)

    def launch_stored(
        self, run: str, needs_tools: Callable[[RunState, History], bool], *, deps: Any = None, slept: bool = False
    ) -> RunState | ActiveRun:
        """Claims a run and gives it a driver, or returns its state if there is nothing left to do.

        `needs_tools` says whether the run is to be driven with this runtime's tools. It may raise to refuse the run.
        """
        history = self._journal.claim(run, as_worker=self.dispatcher is not None)
        try:
            driver = self._driver(run, history, self._committer, deps)
            state = driver.machine.state
            with_tools = needs_tools(state, history)
            if state.ended and not (
                history.inbox or state.calls.running or (with_tools and (state.calls.unknown or state.undo.queue))
            ):
                self._journal.release(run)
                return state
            setup = self.changed_setup(state, history) if with_tools else None
        except BaseException:
            self._journal.release(run)
            raise
        return self._launch(state.started, driver, [e.Resumed(setup or None, slept)])

    async def _resume(self, run: str, deps: Any, *, with_tools: bool) -> RunState:
        while run in self.active:  # its driver may be just leaving, too late to see the newest answer
            await asyncio.wait([self.active[run].task])
        launched = self.launch_stored(run, lambda *_: with_tools, deps=deps)
        return await launched.outcome() if isinstance(launched, ActiveRun) else launched

    def changed_setup(self, state: RunState, history: History) -> e.Json:
        """Refuses, with nothing recorded, where resuming would fail the run for want of a tool or a planner."""
        context, bundle = self._context, state.started.bundle
        if missing := sorted(tools_needed(state, history) - context.config.catalog.specs.keys()):
            raise InputError(
                f"Run {state.id} needs tools that are not loaded: {listed(missing)}.",
                "Load them, then resume it.",
                code="missing_tools",
            )
        may_plan = not (state.ended or state.stopping)
        if asks_a_model(state) and not context.bundles.planners(bundle).has_model:
            message = f"Run {state.id} has a step that asks a model, and none is set."
            raise InputError(message, "Set one, then resume it.", code="no_model_for_chat")
        if may_plan:
            sub_planners = [
                delegation.planners[-1]
                for id, delegation in state.planning.delegations.items()
                if state.plan.steps[id].state not in ENDED
            ]
            for name in (state.planning.planner, *sub_planners):
                context.bundles.planners(bundle).require(name)
        # Undoing must not depend on a bundle's code.
        current = context.config.tool_setup() if bundle and not may_plan else context.setup(bundle)
        return {name: value for name, value in current.items() if state.setup.get(name) != value}

    def _launch_new(self, started: e.RunStarted, committer: GroupCommitter, deps: Any) -> ActiveRun:
        driver = self._driver(started.run, History([], []), committer, deps)
        return self._launch(started, driver, [started, e.Resumed(self._context.setup(started.bundle))])

    def _driver(self, run: str, history: History, committer: GroupCommitter, deps: Any) -> Driver:
        def planners() -> PlannerSet:
            return self._context.bundles.planners(self.active[run].driver.machine.state.started.bundle)

        async def ask_planner(command: AskPlanner) -> e.Decided:
            return await planners().ask(command)

        world = self.world(run, committer.journal)
        world.find_ask_tool = lambda: planners().ask_tool
        return Driver(
            history,
            world,
            committer,
            ask_planner,
            self._context.listener,
            self.dispatcher,
            deps,
            self._context.config.known_tools,
        )

    def _launch(self, started: e.RunStarted, driver: Driver, opening: list[e.Observation]) -> ActiveRun:
        requester, counted = (started.principal["tenant"], started.principal["name"]), int(not started.plan_only)

        def forget(_: object) -> None:
            del self.active[started.run]
            self._by_requester[requester] -= counted
            if not self._by_requester[requester]:
                del self._by_requester[requester]

        active = self.active[started.run] = ActiveRun(
            driver, asyncio.create_task(self._drive(started, driver, opening))
        )
        self._by_requester[requester] += counted
        active.task.add_done_callback(forget)
        return active

    async def _drive(self, started: e.RunStarted, driver: Driver, opening: list[e.Observation]) -> RunState:
        had_ended, bundles = driver.machine.state.ended is not None, self._context.bundles
        with tracing.run_span(started.run, started.planner) as span:
            state = await driver.drive(opening)
            span.set({"planrail.run.state": status_of(state).value})
            span.fail(state.ended and state.stopping and state.stopping.reason)
        if not had_ended:
            has_just_ended = state.ended is not None and not started.plan_only
            if has_just_ended and bundles.remembers(started):
                Memories(self._journal).add(memories_of(state, self._journal.read(state.id).turns))
            bundles.record_outcome(state, has_just_ended=has_just_ended)
        return state
