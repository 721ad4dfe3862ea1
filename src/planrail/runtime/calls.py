"""Makes the calls of one run: tools, their compensators and their reconcilers. Each ends in a truthful observation."""

import asyncio
import contextlib
import inspect
import logging
import os
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from planrail import values
from planrail.core.commands import StartCall
from planrail.core.events import CallEnded, Reconciled
from planrail.core.outcomes import call_lock
from planrail.core.state import Call
from planrail.errors import InputError, PlanrailError, RetryableError, ToolFailed
from planrail.journal.sqlite import Journal
from planrail.runtime import files, threads
from planrail.runtime.world import World
from planrail.tools.context import Happened, Principal, StepContext
from planrail.tools.resources import display
from planrail.tools.tool import Tool

GRACE = 5.0  # for a call with side effects to finish by itself, before it is left in doubt
_CANCELLING = 2.0

logger = logging.getLogger("planrail")


def _where(error: BaseException, tool: Tool[..., Any]) -> str:
    """The innermost line in the file that defines a Python tool."""
    code = getattr(inspect.unwrap(tool._handler.function), "__code__", None) if tool._signature else None
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if code and frame.f_code.co_filename == code.co_filename]
    return f" ({os.path.basename(code.co_filename)}:{lines[-1]})" if code and lines else ""


class Caller:
    def __init__(self, world: World, principal: Principal) -> None:
        self.world, self.principal = world, principal

    async def call(self, command: StartCall, stop: asyncio.Future[None]) -> CallEnded:
        call, world = command.call, self.world
        tool, context = world.catalog[call.intent.tool], self._context(call)
        try:
            before = await world.versions(command.watch) if command.watch else {}
            function, is_async = self._bound(tool, command, context, before)
        except Exception as error:
            return CallEnded(call.id, "failed", error=world.told(error))
        if stop.done():
            return CallEnded(call.id, "unstarted")
        job = threads.Job(function, is_async=is_async)
        try:
            ended = await self._outcome(job, tool, command, context, stop)
        except asyncio.CancelledError:  # the driver is gone, and the journal will show this call as lost
            context.cancellation.set()
            if not job.cancel():
                self._leave_running(job, tool, command)
            raise
        if command.watch and job.ended.done():
            await self._note_changes(command, before, ended)
        return ended

    def _context(self, call: Call) -> StepContext:
        world, intent = self.world, call.intent
        key = values.digest([world.run, call.task.key, call.task.generation, intent.digest])
        return StepContext(world.run, call.task.key, key, intent.attempt, self.principal, _secrets=world.secrets.values)

    def _bound(
        self, tool: Tool[..., Any], command: StartCall, context: StepContext, versions: dict[str, str]
    ) -> tuple[Callable[[], Any], bool]:
        undone = command.undoes
        if undone and tool._compensate is None:
            return partial(self._put_files_back, undone, versions), False
        arguments = tool._arguments(command.call.intent.arguments)
        if undone and tool._compensate:
            return tool._compensate.bind(arguments, context, tool._load(undone.result)), tool._compensate.is_async
        return tool._handler.bind(arguments, context), tool._handler.is_async

    def _put_files_back(self, undone: Call, versions: dict[str, str]) -> None:
        snapshots = undone.intent.snapshots or {}
        # A call that was cut off left no record of what it wrote, so there is nothing to compare with.
        changes, unrecorded = undone.changes or {}, not undone.changes and undone.was_cut_off
        changed = [name for name in snapshots if unrecorded or name in changes]
        for name in changed:
            if name in changes and versions[name] not in changes[name]:
                raise ToolFailed(
                    f"{display(name, os.getcwd())} has changed since the step wrote it, and is left as it is"
                )
        for name in changed:
            files.restore_snapshot(
                name.partition(":")[2], snapshots[name], self.world.journal.path, self.world.secrets.restore
            )

    async def _outcome(
        self,
        job: threads.Job,
        tool: Tool[..., Any],
        command: StartCall,
        context: StepContext,
        stop: asyncio.Future[None],
    ) -> CallEnded:
        intent = command.call.intent
        await asyncio.wait([job.done, stop], timeout=tool.spec.timeout, return_when=asyncio.FIRST_COMPLETED)
        if job.ended.done():
            return self._observed(job, tool, command)
        stopped = stop.done()
        context.cancellation.set()
        if stopped and intent.side_effects:
            await asyncio.wait([job.done], timeout=GRACE)
        if job.cancel():
            await asyncio.wait([job.done], timeout=_CANCELLING)
        if not job.ended.done():
            self._leave_running(job, tool, command)
        elif not isinstance(job.ended.result()[1], asyncio.CancelledError):
            return self._observed(job, tool, command)
        if stopped:
            return CallEnded(intent.call, "interrupted", error="it was stopped midway")
        return CallEnded(intent.call, "timeout", error=f"it timed out after {tool.spec.timeout:g} s")

    def _observed(self, job: threads.Job, tool: Tool[..., Any], command: StartCall, *, late: bool = False) -> CallEnded:
        id, (result, error) = command.call.id, job.ended.result()
        if error is not None:
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug(
                    "%s raised:\n%s", tool.name, self.world.secrets.scrub("".join(traceback.format_exception(error)))
                )
            is_clean = isinstance(error, tool._clean_errors)
            outcome: Any = "retryable" if isinstance(error, RetryableError) else "failed" if is_clean else "error"
            where = "" if is_clean else _where(error, tool)
            return CallEnded(id, outcome, error=self.world.told(error) + where, late=late)
        try:
            stored = None if command.undoes else self.world.secrets.scrub(tool._dump(result))
        except Exception as fault:
            return CallEnded(id, "unstorable", error=self.world.told(fault), late=late)
        return CallEnded(id, "returned", stored, late=late)

    def _leave_running(self, job: threads.Job, tool: Tool[..., Any], command: StartCall) -> None:
        """A thread cannot be killed. Until it stops it keeps its locks, even past this runtime, and then it reports."""
        intent, world = command.call.intent, self.world
        if not intent.side_effects or job.ended.done():
            return
        keeper = Journal(world.journal.path)
        with contextlib.suppress(PlanrailError):  # with no journal, nothing new starts anyway
            keeper.take_over_locks(
                world.ticket_name(command.ticket or f"call {intent.call}"), call_lock(world.run, intent.digest)
            )

        def report(_: object) -> None:
            with contextlib.closing(keeper), contextlib.suppress(PlanrailError):
                keeper.post(world.run, lambda history: self._observed(job, tool, command, late=True))

        job.ended.add_done_callback(report)

    async def _note_changes(self, command: StartCall, before: dict[str, str], ended: CallEnded) -> None:
        """If this fails, the run's own write will look like an outside one, which errs on the safe side."""
        world, saved = self.world, command.call.intent.snapshots or {}
        with contextlib.suppress(ToolFailed):
            after = await world.versions(command.watch)
            ended.changes = {name: [before[name], after[name]] for name in after if before[name] != after[name]} or None
            diffs = []
            for name, now in (await world.snapshots(name for name in saved if name in (ended.changes or ()))).items():
                if now and saved[name]:
                    shown_as = display(name, os.getcwd()).partition(":")[2]
                    diffs.append(await threads.call(partial(files.diff_snapshots, shown_as, saved[name], now)))
            ended.diff = "\n".join(diffs) or None

    async def reconcile(self, call: Call) -> Reconciled:
        world, ticket = self.world, f"reconcile {call.id}"
        if await world.lock(ticket, [call_lock(world.run, call.intent.digest)], GRACE):
            return Reconciled(call.id, error="the call is still running")
        world.unlock(ticket)
        try:
            tool = world.catalog[call.intent.tool]
            if tool._reconcile is None:
                raise InputError("the tool no longer has one")
            function = tool._reconcile.bind(tool._arguments(call.intent.arguments), self._context(call))
            found = await threads.call(function, max(tool.spec.timeout, 30), is_async=tool._reconcile.is_async)
            if found is None:
                return Reconciled(call.id, False)
            if found is False and tool.spec.gives.types != {"boolean"}:
                raise InputError("it returned False; return None for a call that did not happen")
            return Reconciled(
                call.id, True, world.secrets.scrub(tool._dump(found.result if isinstance(found, Happened) else found))
            )
        except Exception as error:
            return Reconciled(call.id, error=world.told(error).rstrip("."))
