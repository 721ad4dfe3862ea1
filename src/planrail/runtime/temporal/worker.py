"""A worker: it drives the runs, and makes the calls, that Temporal gives it."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner
from temporalio.worker import Worker as Poller

from planrail.core.config import RunConfig
from planrail.core.events import CancelRequested, Woke
from planrail.core.state import RunState
from planrail.errors import InputError, RunBusy, StoreError, describe
from planrail.futures import set_done
from planrail.journal.index import WORKERS
from planrail.journal.records import History
from planrail.runtime.configuration import tools_needed
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.runtime.temporal import workflows
from planrail.runtime.temporal.connection import DEFAULT_QUEUE, Temporal
from planrail.runtime.temporal.heartbeats import Heartbeats
from planrail.runtime.temporal.remote_calls import Dispatcher, execute_dispatched
from planrail.runtime.temporal.workflows import DriveInput, DriveResult, RemoteCall
from planrail.text import brief, printable
from planrail.tools.resources import scheme_of
from planrail.tools.spec import ToolSpec

_MAY_DIFFER = ("description", "queue", "retries", "timeout", "duration")
_MAINTENANCE_SECONDS = 0.25

logger = logging.getLogger("planrail.worker")


class Worker:
    """`slots` bounds the runs that it drives at once, and also the calls that it makes for each queue."""

    def __init__(
        self,
        runtime: Runtime,
        queues: Sequence[str],
        slots: int,
        grace_seconds: float,
        upgrades: bool,
        heartbeat_seconds: float,
    ) -> None:
        self._heartbeats = Heartbeats(heartbeat_seconds)
        self._runtime, self._coordinator = runtime, coordinator_of(runtime)
        self._journal, self._local = self._coordinator.journal, self._coordinator.local
        self._queues, self._slots, self._grace_seconds, self._upgrades = queues, slots, grace_seconds, upgrades
        self._calls: dict[asyncio.Future[Any], asyncio.Future[None]] = {}  # each with what stops it
        self._closing = asyncio.Event()

    def stop(self) -> None:
        """Its runs go to other workers once their calls have ended, or `grace_seconds` has run out."""
        self._closing.set()
        self._coordinator.begin_shutdown(self._grace_seconds)
        asyncio.get_running_loop().call_later(self._grace_seconds, lambda: [*map(set_done, self._calls.values())])

    async def work(self, ready: Callable[[], None]) -> None:
        async with self._runtime:
            self._coordinator.context.setup()  # a fault in the policy is found now, not by the first run
            temporal = await self._coordinator.temporal.connection()
            dispatcher = Dispatcher(temporal, self._heartbeats.timeout)
            self._local.dispatcher = self._coordinator.conversations.dispatcher = dispatcher
            pollers = self._pollers(temporal)
            self._journal.index.wake_unfinished()  # in case Temporal has lost them, or the store was restored
            maintenance, polling = (
                asyncio.create_task(self._maintain()),
                [asyncio.create_task(it.run()) for it in pollers],
            )
            ready()
            closing = asyncio.create_task(self._closing.wait())
            done, _ = await asyncio.wait([closing, maintenance, *polling], return_when=asyncio.FIRST_COMPLETED)
            self.stop()
            await asyncio.gather(*(poller.shutdown() for poller in pollers))
            await asyncio.gather(closing, *self._calls, *polling, return_exceptions=True)
            maintenance.cancel()
            with contextlib.suppress(StoreError):
                self._journal.flush_deferred()
            if fault := next((task.exception() for task in done if task.exception()), None):
                raise StoreError(f"The worker cannot go on: {describe(fault)}")

    def _pollers(self, temporal: Temporal) -> list[Poller]:
        few = PollerBehaviorSimpleMaximum(2)  # each poll that a frozen worker has left open swallows a task
        shared: dict[str, Any] = {
            "max_concurrent_activities": self._slots,
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(min(2, self._slots)),
            "max_heartbeat_throttle_interval": self._heartbeats.throttle,
            "interceptors": [self._heartbeats],
            "graceful_shutdown_timeout": timedelta(seconds=self._grace_seconds + 15),
        }
        made = [
            Poller(temporal.client, task_queue=temporal.calls_queue(name), activities=[self.call], **shared)
            for name in self._queues
        ]
        if DEFAULT_QUEUE in self._queues:
            shared |= {
                "workflows": [workflows.RunWorkflow, workflows.RemoteCallWorkflow],
                "workflow_runner": UnsandboxedWorkflowRunner(),
                "workflow_task_poller_behavior": few,
                "max_cached_workflows": 0,  # so that no task waits for the one worker that last had its workflow
                "disable_eager_activity_execution": True,
            }
            made.append(Poller(temporal.client, task_queue=temporal.runs_queue, activities=[self.drive], **shared))
        return made

    async def _maintain(self) -> None:
        """Writes what an outage held back, sends wake-ups, and renews expired requests of the runs driven here."""
        complaint = None
        while True:
            try:
                self._journal.flush_deferred()
                if self._local.active:
                    self._renew_expired_requests()
                has_more, complaint = await self._coordinator.temporal.flush_wakeups(), None
            except StoreError as error:
                if complaint != (complaint := error.message):
                    logger.warning(printable(f"{complaint} Trying again."))
                has_more = False
            await asyncio.sleep(0 if has_more else _MAINTENANCE_SECONDS)

    def _renew_expired_requests(self) -> None:
        index, now = self._journal.index, time.time()
        for run in index.with_expiries(WORKERS, now):
            if run in self._local.active:
                self._journal.enqueue(run, Woke(recheck=True))  # by the inbox, which no driver can miss
                index.clear_expiries(run, now)

    @activity.defn(name=workflows.DRIVE)
    async def drive(self, period: DriveInput) -> DriveResult:
        try:
            return await self._drive(period)
        except Exception as error:
            problem = printable(self._coordinator.config.secrets.scrub(describe(error)))
            is_transient = isinstance(error, RunBusy | StoreError)
            if not is_transient:
                with contextlib.suppress(StoreError):
                    if self._journal.index.problem_of(period.run) != problem:
                        logger.warning(problem)
                        self._journal.index.set_problem(period.run, problem)
            delay = None if is_transient else timedelta(seconds=min(activity.info().attempt / 5, 10))
            raise ApplicationError(
                "This worker could not go on.",
                type=type(error).__name__,
                next_retry_delay=delay,
                category=ApplicationErrorCategory.BENIGN,  # or the library logs a traceback
            ) from None

    async def _drive(self, period: DriveInput) -> DriveResult:
        run, index, driving, now = period.run, self._journal.index, self._local.active, time.time()
        if self._closing.is_set():
            return DriveResult(0, period.slept)
        if self._coordinator.conversations.owns(run):
            return await self._drive_turn(run)
        if run in driving and not self._journal.is_ours(run):  # it was taken from this worker, which has yet to notice
            driving[run].driver.give_up()
            await self._heartbeats.during(asyncio.wait([driving[run].task]))
        if run not in driving and (index.has_work(run) or (index.next_expiry(run) or now + 1) <= now):
            self._local.launch_stored(run, self._check_compatible, slept=period.slept)
        sleep_seconds = None
        if run in driving:
            driver, task = driving[run].driver, driving[run].task
            task.add_done_callback(lambda _: task.cancelled() or task.exception())  # it may outlast this activity
            index.set_problem(run, None)
            await self._heartbeats.during(task)
            machine = driver.machine
            if machine.busy and machine.wake_at is not None:  # from its last turn, since the clock may have been set
                sleep_seconds = max(machine.wake_at - machine.state.updated, 0)
        index.clear_expiries(run, now)
        waits = []
        if sleep_seconds is not None or index.has_work(run):
            waits.append(sleep_seconds or 0)
        if expiry := index.next_expiry(run):
            waits.append(max(expiry - time.time(), 0))
        return DriveResult(min(waits, default=None), is_asleep=sleep_seconds is not None)

    async def _drive_turn(self, run: str) -> DriveResult:
        conversations = self._coordinator.conversations
        if turn := conversations.drive_for(WORKERS, run):
            self._journal.index.set_problem(run, None)
            await self._heartbeats.during(turn)
        if settling := not self._closing.is_set() and conversations.settle_as_worker(run):
            await self._heartbeats.during(settling)
        is_cut_short = self._closing.is_set()
        return DriveResult(0 if is_cut_short or ((turn or settling) and self._journal.index.has_work(run)) else None)

    def _check_compatible(self, state: RunState, history: History) -> bool:
        """Refuses a run that was checked against other tools. Returns False for a cancellation, which needs none."""
        if not state.ended and any(isinstance(message, CancelRequested) for _, message in history.inbox):
            return False
        if not self._upgrades and (difference := _difference(state, history, self._runtime.catalog.specs)):
            raise InputError(
                f"A worker refused run {state.id}: {difference}.", "Start one that fits, or one with --upgrade."
            )
        return True

    @activity.defn(name=workflows.CALL)
    async def call(self, call: RemoteCall) -> str | None:
        if self._closing.is_set():
            return None
        world = self._local.world(call.run)
        stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._calls[task := asyncio.ensure_future(execute_dispatched(world, call.key, stop))] = stop
        task.add_done_callback(self._calls.pop)
        try:
            refusal = await self._heartbeats.during(task, lambda: set_done(stop))
        except StoreError:
            return None  # it has not started, and the driver will offer it again
        if self._journal.has_deferred:  # the driver would take a worker that returns with no report for lost
            await self._heartbeats.during(self._until_written())
        return refusal

    async def _until_written(self) -> None:
        while self._journal.has_deferred:
            await asyncio.sleep(_MAINTENANCE_SECONDS)


def _difference(state: RunState, history: History, ours: Mapping[str, ToolSpec]) -> str | None:
    """How this worker's tools, or its folder, differ from those that the run was checked against."""
    needed, may_plan = tools_needed(state, history), state.planning.planner and not (state.ended or state.stopping)
    for theirs in RunConfig(state).specs.values():
        if not (may_plan or theirs.name in needed):
            continue
        if theirs.name not in ours:
            return f"it has no tool {theirs.name}"
        mine = ours[theirs.name]
        for option in (it.name for it in fields(ToolSpec) if it.name not in _MAY_DIFFER):
            if (given := getattr(mine, option)) != (wanted := getattr(theirs, option)):
                return f"its {mine.name} has {option} {brief(given, 60)}, not {brief(wanted, 60)}"
        has_paths = any(scheme_of(name) in ("file", "git") for name in (*mine.reads, *mine.writes))
        if has_paths and state.setup["folder"] != os.getcwd():
            return f"it works in {os.getcwd()}, and the run's paths start from {state.setup['folder']}"
    return None
