"""Both ends of a call whose tool names a queue: the driver that sends it, and the worker that makes it."""

import asyncio
import contextlib
import math
import os
import time
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any, cast

from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from planrail.core.commands import Prepare, StartCall, call_lock
from planrail.core.events import CallEnded, CallStarted, Observation, Reconciled, decode, encode
from planrail.core.planner_api import Meter
from planrail.core.state import Call, Task
from planrail.errors import StoreError
from planrail.journal.dispatches import Dispatches, Progress
from planrail.runtime.local.probes import World
from planrail.runtime.local.reconcile import look_for, still_running
from planrail.runtime.local.tool_executor import GRACE, ToolExecutor, call_ticket
from planrail.runtime.temporal.connection import Temporal
from planrail.runtime.temporal.workflows import RemoteCall
from planrail.tools.context import Principal

MAX_IN_FLIGHT = 500  # from one worker
SHORTEST_WAIT = 60  # on a queue that no worker serves; or the tool's time-out, if that is longer
_LOOK_SECONDS = 3
_CANCEL_TIMEOUT = timedelta(seconds=8)
_MAX_RETURNS = 10  # of one step to the gate
_INHERITED = -1  # the ticket under which a worker holds the driver's locks


class Dispatcher:
    """Each method gives None once the worker's own report is in the run's inbox."""

    def __init__(self, temporal: Temporal, heartbeat_timeout: timedelta) -> None:
        self._stop_seconds = GRACE + heartbeat_timeout.total_seconds()  # a cancellation travels with a heartbeat
        self._temporal, self._room = temporal, asyncio.Semaphore(MAX_IN_FLIGHT)

    async def call(self, executor: ToolExecutor, command: StartCall, stop: asyncio.Future[None]) -> Observation | None:
        locks, call = executor.world.locks, command.call
        record = _record(executor, call) | {
            "watch": command.watch,
            "good_until": command.good_until,
            "undoes": command.undoes and _stored(command.undoes),
            "meter": command.meter and asdict(command.meter),
            "locks": locks.names(command.ticket),
            "ticket": locks.name_of(command.ticket) if locks.names(command.ticket) else None,
        }
        _table(executor).put(str(call.id), _queue_of(executor, call), record)
        return await self._ending(executor, call, stop)

    def sent(self, executor: ToolExecutor, calls: list[Call]) -> set[int]:
        keys = _table(executor).keys()
        return {call.id for call in calls if str(call.id) in keys}

    async def rejoin(self, executor: ToolExecutor, call: Call, stop: asyncio.Future[None]) -> Observation | None:
        """One that no worker has started goes through the gate again, since its locks went with the last driver."""
        if _table(executor).withdraw(str(call.id), when=("unstarted",)) == "unstarted":
            return CallEnded(call.id, "unstarted")
        return await self._ending(executor, call, stop)

    async def _ending(self, executor: ToolExecutor, call: Call, stop: asyncio.Future[None]) -> Observation | None:
        progress, why = await self._dispatch(executor, call, str(call.id), stop)
        if progress == "unstarted":
            return CallEnded(call.id, "unstarted") if stop.done() else CallEnded(call.id, "retryable", error=why)
        return CallEnded(call.id, "lost", error="its worker stopped answering") if progress == "started" else None

    async def reconcile(self, executor: ToolExecutor, call: Call) -> Observation | None:
        if not_yet := await still_running(executor, call):
            return not_yet
        for _ in range(3):  # it only looks, so another worker may try
            _table(executor).put(
                key := f"reconcile-{call.id}-{os.urandom(4).hex()}", _queue_of(executor, call), _record(executor, call)
            )
            progress, why = await self._dispatch(executor, call, key, asyncio.get_running_loop().create_future())
            if progress != "started":
                return Reconciled(call.id, error=why) if progress == "unstarted" else None
        return Reconciled(call.id, error="its worker stopped answering")

    async def _dispatch(
        self, executor: ToolExecutor, call: Call, key: str, stop: asyncio.Future[None]
    ) -> tuple[Progress, str]:
        async with self._room:
            return await _Dispatch(self._temporal, executor, call, key, stop, self._stop_seconds).outcome()


class _Dispatch:
    """A call is offered again only while the journal shows that no worker has started it."""

    def __init__(
        self,
        temporal: Temporal,
        executor: ToolExecutor,
        call: Call,
        key: str,
        stop: asyncio.Future[Any],
        stop_seconds: float,
    ) -> None:
        self._stop_seconds = stop_seconds
        self._temporal, self._table, self._index, self._stop = (
            temporal,
            _table(executor),
            executor.world.journal.index,
            stop,
        )
        self._queue, self._step = _queue_of(executor, call), call.intent.task
        self._remote_call = RemoteCall(executor.world.run, key, temporal.calls_queue(self._queue))
        self._timeout = max(getattr(executor.world.catalog.specs.get(call.intent.tool), "timeout", 0), SHORTEST_WAIT)
        self._why, self._since, self._has_problem = "no worker took it", time.monotonic(), False

    async def outcome(self) -> tuple[Progress, str]:
        pause = 0.05
        try:
            while True:
                try:
                    self._why, is_lost = await self._attempt() or self._why, True
                except (StoreError, RPCError):  # the worker may be well, and it reports by the journal
                    self._why, is_lost = "Temporal could not be reached", self._stop.done()
                progress, is_over = self._look()
                when: tuple[Progress, ...] = (*(("started",) if is_lost else ()), *(("unstarted",) if is_over else ()))
                if (
                    progress == "reported"
                    or (progress := self._table.withdraw(self._remote_call.key, when=when)) in when
                ):
                    return progress, f'{self._why}, from the queue "{self._queue}", within {self._timeout:g} s'
                await asyncio.sleep(pause := min(pause * 2, 2))
        finally:
            self._set_problem(None)

    def _look(self) -> tuple[Progress, bool]:
        """Also whether to stop offering it. The time that workers spend on the calls ahead of it does not count."""
        progress = self._table.withdraw(self._remote_call.key, when=())
        if progress != "unstarted" or self._table.is_served(self._queue):
            self._since = time.monotonic()
        waited = time.monotonic() - self._since
        self._set_problem(
            f'Step "{self._step}" waits on the queue "{self._queue}": {self._why}.' if waited >= _LOOK_SECONDS else None
        )
        return progress, self._stop.done() or waited > self._timeout

    def _set_problem(self, problem: str | None) -> None:
        if problem or self._has_problem:
            self._has_problem = bool(problem)
            with contextlib.suppress(StoreError):
                self._index.set_problem(self._remote_call.run, problem)

    async def _attempt(self) -> str | None:
        handle = await self._temporal.send(self._remote_call)
        result = asyncio.ensure_future(handle.result())
        try:
            while not result.done():
                await asyncio.wait([result, self._stop], timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if not result.done() and self._look()[1]:
                    await handle.cancel(rpc_timeout=_CANCEL_TIMEOUT)
                    if self._look()[0] == "started":
                        await asyncio.wait([result], timeout=self._stop_seconds)
                    break
            with contextlib.suppress(WorkflowFailureError):
                return result.result() if result.done() else None
            return None
        finally:
            result.cancel()


def _queue_of(executor: ToolExecutor, call: Call) -> str:
    return getattr(executor.world.catalog.specs.get(call.intent.tool), "queue", None) or ""


def _table(executor: ToolExecutor) -> Dispatches:
    return Dispatches(executor.world.journal, executor.world.run)


def _record(executor: ToolExecutor, call: Call) -> dict[str, Any]:
    return {"call": _stored(call), "principal": executor.principal.to_dict(), "conversation": executor.conversation}


def _stored(call: Call) -> dict[str, Any]:
    """As much as making, undoing or reconciling it needs, so that the worker need not read the whole run."""
    outcome = {"result": call.result, "changes": call.changes, "was_cut_off": call.was_cut_off, "folder": call.folder}
    history = {"definition": {"arguments": dict.fromkeys(call.given)}, "follows_doubt": call.follows_doubt}
    first = call.repeats or call  # these two give its idempotency key
    task = [call.task.key, call.task.step, 0, first.task.generation]
    return {"intent": encode(call.intent), "task": task, "run": first.run, **history, **outcome}


def _restored(stored: dict[str, Any]) -> Call:
    intent = cast(CallStarted, decode(stored["intent"]))
    names = ("result", "changes", "was_cut_off", "folder", "run", "definition", "follows_doubt")
    outcome = {name: stored[name] for name in names if name in stored}
    return Call(intent.call, intent, Task(*stored["task"]), 0, False, **outcome)


def refusal_of(tool: str, version: str, world: World) -> str | None:
    if (spec := world.catalog.specs.get(tool)) is None:
        return f"a worker refused it, having no tool {tool}"
    if spec.version != version:
        return f"a worker refused it, having {tool} version {spec.version}, not {version}"
    return None


async def _outdated(world: World, call: Call, good_until: float | None) -> CallEnded | None:
    """It may have waited long since the gate. If anything that the gate saw has changed, it goes back there."""
    intent = call.intent
    if intent.undoes is not None or not (intent.side_effects or intent.approval):
        return None
    saved = {name: snapshot["version"] for name, snapshot in (intent.snapshots or {}).items() if snapshot}
    seen = {**(saved if intent.attempt == 1 else {}), **(intent.basis or {}), **(intent.versions or {})}
    needs = [
        it for it in world.catalog.specs[intent.tool].needs(intent.arguments) if it.atom[0] in world.catalog._probes
    ]
    now = await world.prepare(Prepare(0, versions=list(seen), facts=[fact.atom for fact in needs]))
    is_same = not now.error and (now.versions or {}) == seen and (now.facts or []) == [*map(str, needs)]
    if is_same and time.time() < (good_until or math.inf):
        return None
    if intent.attempt < _MAX_RETURNS:
        return CallEnded(call.id, "unstarted")
    return CallEnded(
        call.id, "failed", error=now.error or "its worker keeps seeing other files or facts than the driver does"
    )


async def execute_dispatched(world: World, key: str, stop: asyncio.Future[None]) -> str | None:
    """The worker's end. It gives the reason if it refuses."""
    table, journal = Dispatches(world.journal, world.run), world.journal
    if (record := table.record(key)) is None:
        return None
    call, executor = (
        _restored(record["call"]),
        ToolExecutor(world, Principal(**record["principal"]), None, record.get("conversation")),
    )
    if refusal := refusal_of(call.intent.tool, call.intent.version, world):
        return refusal
    try:
        with journal.transaction():
            if not table.start(key, record.get("ticket"), world.locks.note(_INHERITED, record.get("locks", ()))[0]):
                return None
            if (is_call := "watch" in record) and call.intent.side_effects:
                journal.locks.hold(*world.locks.note(call_ticket(call.id), [call_lock(world.run, call.intent.digest)]))
        if is_call:
            undoes, meter = (
                record["undoes"] and _restored(record["undoes"]),
                record["meter"] and Meter(**record["meter"]),
            )
            ending: Observation = await _outdated(world, call, record["good_until"]) or await executor.call(
                StartCall(call, _INHERITED, record["watch"], undoes, meter), stop
            )
        else:
            ending = await look_for(executor, call)
        journal.defer_write(partial(table.report, key, ending))
    finally:
        for ticket in (_INHERITED, call_ticket(call.id)):
            if world.locks.names(ticket):
                journal.defer_write(partial(journal.locks.free, *world.locks.give_up(ticket)))
    return None
