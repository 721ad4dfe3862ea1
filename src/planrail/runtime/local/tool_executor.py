"""Makes the calls of one run: tools and their compensators. Each ends in a truthful observation."""

import asyncio
import contextlib
import inspect
import logging
import os
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from planrail import tracing, values
from planrail.core.commands import Prepare, Resolve, StartCall, call_lock
from planrail.core.events import CallEnded, CallStarted, Outcome, Prepared, Resolved
from planrail.core.planner_api import Meter
from planrail.core.state import Call
from planrail.errors import InputError, RetryableError, ToolFailed, class_names
from planrail.runtime.local import describe, rule_checks, threads, write_tracking
from planrail.runtime.local.probes import World
from planrail.tools.context import Principal, StepContext
from planrail.tools.failures import FailedAfterActing, ReportedFailure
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


def _may_lack_deps(error: BaseException) -> bool:
    """Whether code that reads `deps` failed on a None."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    reads_deps = any(
        "deps" in frame.f_code.co_names and not frame.f_globals.get("__name__", "").startswith("planrail.")
        for frame in frames
    )
    return reads_deps and isinstance(error, AttributeError | TypeError) and "NoneType" in str(error)


def _kind_of(error: BaseException, tool: Tool[..., Any]) -> Outcome:
    if isinstance(error, RetryableError):
        return "retryable"
    if isinstance(error, ReportedFailure):
        is_clean = tool._takes_reports_as_clean and not isinstance(error, FailedAfterActing)
        return "failed" if is_clean else "failed_in_doubt"
    return "failed" if isinstance(error, tool._clean_errors) else "error"


def require_declared_paths(tool: Tool[..., Any], call: Call) -> None:
    """Refuses where a path would lead the tool to another place than the one that was approved, locked and saved."""
    spec, arguments = tool.spec, call.intent.arguments
    if not (spec.reads or spec.writes or spec._path_parameters):
        return
    if call.folder and spec._has_relative_paths(arguments) and (folder := os.getcwd()) != call.folder:
        raise ToolFailed(f"its relative paths start from {call.folder}, and this process now works in {folder}")
    for path in spec._declared_paths(arguments):
        if os.pardir in path.split(os.sep) and (real := os.path.realpath(path)) != os.path.realpath(
            os.path.normpath(path)
        ):
            raise ToolFailed(f'"{path}" goes up from a link, and so leads to {real}. Give that path in its place')


def call_ticket(call: int) -> str:
    return f"call {call}"


@dataclass(slots=True)
class Attempt:
    """A call with its function ready to run."""

    command: StartCall
    tool: Tool[..., Any]
    context: StepContext | None
    function: Callable[[], Any]
    is_async: bool
    started: float
    job: threads.Job = field(init=False)
    is_left: bool = False  # to run on by itself

    def usage(self) -> dict[str, Any] | None:
        return dict(self.context._meter.usage) or None if self.context else None

    def tell_to_stop(self) -> None:
        if self.context:
            self.context.cancellation.set()


class ToolExecutor:
    def __init__(self, world: World, principal: Principal, deps: Any = None, conversation: str | None = None) -> None:
        self.world, self.principal, self._deps, self.conversation = world, principal, deps, conversation
        self.grace = GRACE
        self.unsaved: dict[str, Attempt] = {}  # with a remote store: effects whose ends are uncommitted, by ticket

    async def prepare(self, command: Prepare) -> Prepared:
        world = self.world
        prepared = await world.prepare(command)
        if (question := command.question) and not prepared.error:
            context = self._context_for(question.task, question.tool, "", 0)
            prepared.checks = await rule_checks.answers(world, question, context)
            prepared.summary = await describe.summary(world, question, context) if question.describes else None
        if command.totals and not prepared.error:
            await world.read_totals(command, prepared)
        return prepared

    async def resolve(self, command: Resolve) -> Resolved:
        world, requested = self.world, command.arguments
        try:
            tool = world.catalog[command.tool]
            resolving = partial(tool._resolve, requested, lambda value: world.secrets.scrub(value) != value)
            arguments = await threads.call(resolving, max(tool.spec.timeout, 30))
            world.secrets.refuse_in(arguments, "An argument")
        except Exception as error:
            return Resolved(command.ticket, error=world.redacted_error(error))
        return Resolved(command.ticket, None if values.dumps(arguments) == values.dumps(requested) else arguments)

    async def call(self, command: StartCall, stop: asyncio.Future[None]) -> CallEnded:
        try:
            before = await write_tracking.look_before(self.world, command)
            attempt = self.attempt(command)
        except Exception as error:
            return CallEnded(command.call.id, "failed", error=self.world.redacted_error(error))
        if stop.done():
            return CallEnded(command.call.id, "unstarted")
        attempt.job = threads.Job().start(attempt.function, is_async=attempt.is_async)
        self.launched(attempt)
        try:
            ended = await self._outcome(attempt, stop)
        except asyncio.CancelledError:
            self.abandon(attempt)
            raise
        if command.watch and attempt.job.outcome:
            await write_tracking.note_changes(self.world, command, before, ended)
        return ended

    def attempt(self, command: StartCall) -> Attempt:
        intent, undone = command.call.intent, command.undoes
        tool = self.world.tool(intent.tool)
        handler = tool._compensate if undone else tool._handler
        if handler is None:
            assert undone
            restore = partial(write_tracking.put_files_back, self.world, undone)
            return Attempt(command, tool, None, restore, False, time.monotonic())
        require_declared_paths(tool, undone or command.call)
        context = self.context_of(command.call, command.meter) if handler.context_name else None
        leading = [tool._load(undone.result)] if undone else ()
        function = handler.bind(tool._arguments(intent.arguments, intent.resolved), context, *leading)
        if tracing.is_on():
            function = tracing.traced_call(function, handler.is_async, tool.name, self._attributes(intent))
        return Attempt(command, tool, context, function, handler.is_async, time.monotonic())

    def _attributes(self, intent: CallStarted) -> dict[str, Any]:
        return {
            "gen_ai.conversation.id": self.world.run,
            "gen_ai.tool.call.id": f"{self.world.run}/{intent.call}",
            "planrail.step": intent.task,
            "planrail.attempt": intent.attempt,
            "planrail.approval": intent.approval,
            "planrail.undo": True if intent.undoes is not None else None,
        }

    def context_of(self, call: Call, meter: Meter | None = None) -> StepContext:
        intent = call.intent
        first = call.repeats or call
        key = values.digest([first.run or self.world.run, first.task.key, first.task.generation, intent.digest])
        context = self._context_for(call.task.key, intent.tool, key, intent.attempt, meter, call.requested)
        return replace(context, _given=call.given, _may_have_acted=call.follows_doubt)

    def _context_for(
        self, step: str, tool: str, key: str, attempt: int, meter: Meter | None = None, requested: Any = None
    ) -> StepContext:
        world = self.world
        return StepContext(
            run_id=world.run,
            step=step,
            idempotency_key=key,
            attempt=attempt,
            tool=tool,
            conversation=self.conversation,
            _requested=requested,
            principal=self.principal,
            deps=self._deps,
            _secrets=world.secrets.values,
            _meter=meter or Meter(),
        )

    def watch(self, attempt: Attempt, stop: asyncio.Future[None]) -> asyncio.Task[CallEnded]:
        """Holds a started call to its time-out. Cancelling the task means that the driver is gone."""
        task = asyncio.ensure_future(self._outcome(attempt, stop))
        task.add_done_callback(lambda _: self.abandon(attempt) if task.cancelled() else None)
        return task

    async def _outcome(self, attempt: Attempt, stop: asyncio.Future[None]) -> CallEnded:
        job, intent, timeout = attempt.job, attempt.command.call.intent, attempt.tool.spec.timeout
        left = attempt.started + timeout - time.monotonic()
        await asyncio.wait([job.done, stop], timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if outcome := job.outcome:
            return self.observed(attempt, outcome)
        stopped = stop.done()
        attempt.tell_to_stop()
        if stopped and intent.side_effects:
            await asyncio.wait([job.done], timeout=self.grace)
        if job.cancel():
            await asyncio.wait([job.done], timeout=_CANCELLING)
        if not (outcome := job.outcome):
            self._leave_running(attempt)
        elif not isinstance(outcome[1], asyncio.CancelledError):
            return self.observed(attempt, outcome)
        if stopped:
            return CallEnded(intent.call, "interrupted", error="it was stopped midway", usage=attempt.usage())
        return CallEnded(intent.call, "timeout", error=f"it timed out after {timeout:g} s", usage=attempt.usage())

    def observed(self, attempt: Attempt, outcome: threads.Outcome, *, late: bool = False) -> CallEnded:
        ended = self._ending(attempt, outcome, late)
        if attempt.context and not late:
            ended.usage = attempt.usage()
        return ended

    def _ending(self, attempt: Attempt, outcome: threads.Outcome, late: bool) -> CallEnded:
        id, tool, (result, error) = attempt.command.call.id, attempt.tool, outcome
        if error is not None:
            if logger.isEnabledFor(logging.DEBUG):
                trace = "".join(traceback.format_exception(error))
                logger.debug("%s raised:\n%s", tool.name, self.world.secrets.scrub(trace))
            kind = _kind_of(error, tool)
            after = getattr(error, "_after", None)  # as the other side asked
            where = _where(error, tool) if kind == "error" else ""
            if self._deps is None and _may_lack_deps(error):
                where += "; context.deps is None: it is never stored, so give deps= to run, resume, retry and rollback"
            said, raised = self.world.redacted_error(error) + where, class_names(type(error))
            ended = CallEnded(id, kind, error=said, late=late, retry_after=after, raised=raised)
            if isinstance(error, ReportedFailure) and error._attachments:
                with contextlib.suppress(InputError):  # too large to store; the error's text still names them
                    ended.attachments = self.world.secrets.scrub(values.to_json(error._attachments, "An attachment"))
            return ended
        try:
            stored = None if attempt.command.undoes else self.world.secrets.scrub(tool._dump(result))
        except (Exception, SystemExit, BaseExceptionGroup) as fault:  # a serializer is user code too
            return CallEnded(id, "unstorable", error=self.world.redacted_error(fault), late=late)
        return CallEnded(id, "returned", stored, late=late)

    def abandon(self, attempt: Attempt) -> None:
        """The driver is gone, and the journal will show this call as lost."""
        if call_ticket(attempt.command.call.id) in self.unsaved:
            return  # it may finish: see `report_unsaved`
        attempt.tell_to_stop()
        if not (attempt.job.outcome or attempt.job.cancel()):
            self._leave_running(attempt)

    def launched(self, attempt: Attempt) -> None:
        if self.world.journal.is_remote and attempt.command.call.intent.side_effects:
            self.unsaved[call_ticket(attempt.command.call.id)] = attempt

    def report_unsaved(self) -> None:
        """This process has lost the run or the store, and lives on. The next driver learns how its calls ended."""
        for attempt in self.unsaved.values():
            if not attempt.job.outcome:
                left = attempt.started + attempt.tool.spec.timeout - time.monotonic()
                for stop in (attempt.tell_to_stop, attempt.job.cancel):
                    asyncio.get_running_loop().call_later(left, stop)
            self._leave_running(attempt)

    def _leave_running(self, attempt: Attempt) -> None:
        """A thread cannot be killed. Until it stops it keeps its locks, even past this runtime, and then it reports."""
        world, intent = self.world, attempt.command.call.intent
        if not intent.side_effects or attempt.is_left:
            return
        attempt.is_left, journal = True, world.journal.retain()
        world.locks.note(own := call_ticket(intent.call), [call_lock(world.run, intent.digest)])
        held = [world.locks.give_up(ticket) for ticket in (attempt.command.ticket, own)]

        def write_report() -> None:
            assert attempt.job.outcome
            with journal.transaction():
                journal.enqueue(world.run, self.observed(attempt, attempt.job.outcome, late=True))
                for locks in held:
                    journal.locks.free(*locks)
            journal.close()

        for locks in held:
            journal.defer_write(partial(journal.locks.hold, *locks))
        attempt.job.report_when_ended(lambda: journal.defer_write(write_report))
