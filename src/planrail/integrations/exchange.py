"""Takes one call of an agent's through its conversation, while the framework runs the tool in its own way."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, NamedTuple

from planrail import values
from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.state import Call
from planrail.errors import InputError, ToolFailed
from planrail.integrations.signals import Signal
from planrail.runtime.conversations.call import Asked, CallInProgress
from planrail.runtime.conversations.conversation import Conversation
from planrail.runtime.local import write_tracking
from planrail.runtime.local.tool_executor import Attempt, ToolExecutor, require_declared_paths
from planrail.runtime.shared_loop import SharedRuntime
from planrail.tools.foreign import Validated, Validator, validate, validate_as_recorded


class Stored(NamedTuple):
    result: Any  # what rules, criteria and approvers see
    envelope: Any = None  # with the result, enough to give the framework the same reply again


class Handled(Exception):
    """The tool raised `error`, and its framework has made `reply` of that."""

    def __init__(self, error: BaseException, reply: Any) -> None:
        super().__init__()
        self.error, self.reply = error, reply


@dataclass(slots=True)
class Framework:
    """What differs between frameworks, for one call."""

    validator: Validator | None
    validated: Validated | None  # the call's own arguments, if the framework has validated them already
    store: Callable[[Any], Stored]
    signal: Callable[[BaseException], Signal | None]


# Arguments to run the tool with; or the end, which is None if there is no outcome yet; or one of those, later.
Step = Validated | CallOutcome | None
NextStep = Step | Future[Step]


class Exchange:
    """`begin`, and then `report` each time that the tool has been run, until a step is not `Validated`.

    A plain call is done in the caller's thread. One that must wait for anything goes on in the runtime's.
    """

    def __init__(self, runtime: SharedRuntime, conversation: Conversation, asked: Asked, framework: Framework) -> None:
        self._runtime, self._conversation, self._asked, self._framework = runtime, conversation, asked, framework
        asked.maker = self
        self._tool_validates = framework.validated is None  # so it gets JSON, and would draw its defaults afresh
        self.gave_way = False
        self.output: Any = None  # of the last attempt, if `has_output`
        self.has_output: bool = False
        self.error: BaseException | None = None
        self._inline: c.StartCall | None = None
        self._next: Future[Step] = Future()
        self._reported: asyncio.Future[e.CallEnded] | None = None

    def begin(self) -> NextStep:
        with self._runtime.borrowed() as self._loop:
            self.progress = CallInProgress(self._conversation, self._asked)
            found = self.progress.begin_at_once()
            if isinstance(found, c.StartCall):
                self._inline, self._executor = found, self.progress.executor
        if self._inline is None:
            return found if isinstance(found, CallOutcome) else self._go_on()
        arguments = self._arguments(self._inline)
        return arguments if isinstance(arguments, Validated) else self._end_inline(arguments)

    def report(self, output: Any, error: BaseException | None) -> NextStep:
        self.error, self.output, self.has_output = error, output, error is None
        ended = self._ended(self._command)
        if self._inline or self._reported is None:
            return self._end_inline(ended)
        self._next, reported = Future(), self._reported
        self._loop.call_soon_threadsafe(reported.set_result, ended)
        return self._next

    def abandon(self) -> None:
        """The caller was interrupted while it waited for a step."""

        def on_the_loop() -> None:
            self.gave_way = True
            if self._reported and not self._reported.done():
                self._reported.set_result(e.CallEnded(self._command.call.id, "unstarted"))
            elif not self._reported:
                self._task.cancel()

        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(on_the_loop)

    def _end_inline(self, ended: e.CallEnded) -> NextStep:
        command, self._inline = self._command, None
        with self._runtime.borrowed() as self._loop:
            outcome = self.progress.end_at_once(command, ended)
        return outcome if outcome or self.gave_way else self._go_on()

    def _go_on(self) -> Future[Step]:
        async def go_on() -> None:
            try:
                outcome = await self.progress.outcome()
            except BaseException as error:
                with contextlib.suppress(InvalidStateError):
                    self._next.set_exception(error)
            else:
                self._give(outcome)

        def start() -> None:
            self._task = asyncio.create_task(go_on())

        self._next = Future()
        self._loop.call_soon_threadsafe(start)
        return self._next

    def _give(self, step: Step) -> None:
        with contextlib.suppress(InvalidStateError):  # the caller has given up, and `abandon` follows
            self._next.set_result(step)

    # The Maker protocol

    def resolve(self, ticket: int, requested: e.Json) -> e.Resolved:
        framework, secrets = self._framework, self._conversation._engine.config.secrets
        assert framework.validator
        try:
            if not (framework.validated and values.digest(framework.validated.given) == values.digest(requested)):
                framework.validated = validate(framework.validator, requested)
            secrets.refuse_in(recorded := framework.validated.recorded, "An argument")
        except (ToolFailed, InputError) as error:
            return e.Resolved(ticket, error=secrets.scrub(str(error).partition("\n")[0]))
        return e.Resolved(ticket, None if values.dumps(recorded) == values.dumps(requested) else recorded)

    async def make(self, executor: ToolExecutor, command: c.StartCall, stop: "asyncio.Future[None]") -> e.CallEnded:
        """The tool is its framework's to stop, so this waits for it whatever `stop` says."""
        self._executor, world = executor, executor.world
        try:
            before = await write_tracking.look_before(world, command)
        except Exception as error:
            return e.CallEnded(command.call.id, "failed", error=world.redacted_error(error))
        if stop.done() or self.gave_way:
            return e.CallEnded(command.call.id, "unstarted")
        if not isinstance(arguments := self._arguments(command), Validated):
            return arguments
        self._reported = asyncio.get_running_loop().create_future()
        self._give(arguments)
        ended, self._reported = await self._reported, None
        if command.watch and ended.outcome not in ("unstarted", "interrupted"):
            await write_tracking.note_changes(world, command, before, ended)
        return ended

    # One attempt

    def _arguments(self, command: c.StartCall) -> Validated | e.CallEnded:
        """Exactly those that were recorded, as the objects that the framework gives its tool."""
        self._command, self.error, self.has_output = command, None, False
        call, framework = command.call, self._framework
        recorded, known = call.intent.arguments, framework.validated
        try:
            require_declared_paths(self._executor.world.catalog[call.intent.tool], call)
            if framework.validator is None:
                return Validated(copy := values.copy(recorded), copy, recorded)
            if known and call.intent.attempt == 1 and _are_same(known.recorded, recorded):
                may_differ = self._tool_validates and call.intent.side_effects and not _are_same(known.given, recorded)
                if not may_differ:
                    return known
            return validate_as_recorded(framework.validator, call.requested_arguments, recorded)
        except ToolFailed as error:
            return e.CallEnded(call.id, "failed", error=self._executor.world.redacted_error(error))

    def _ended(self, command: c.StartCall) -> e.CallEnded:
        call, world = command.call, self._executor.world
        if self.error is None:
            return self._returned(call)
        error = self.error.error if isinstance(self.error, Handled) else self.error
        signal = self._framework.signal(error)
        if signal == "pause" or not isinstance(error, Exception):
            self.gave_way = True
            if signal == "pause":
                return e.CallEnded(call.id, "unstarted", error="it paused itself")
            return e.CallEnded(call.id, "interrupted", error="it was stopped midway")
        tool = world.catalog[call.intent.tool]
        ended = self._executor.observed(Attempt(command, tool, None, tool, False, time.monotonic()), (None, error))
        if signal and ended.outcome == "error":
            is_clean = signal == "retry" or tool._takes_reports_as_clean
            ended.outcome = "failed" if is_clean else "failed_in_doubt"
        said = _as_text(error) + (_as_text(self.error.reply) if isinstance(self.error, Handled) else "")
        if world.secrets.scrub(said) != said:  # the model gets it from the journal, without the secret
            self.error = None
        return ended

    def _returned(self, call: Call) -> e.CallEnded:
        secrets = self._executor.world.secrets
        try:
            result, envelope = self._framework.store(self.output)
            stored = [values.to_json(result, "The result"), None]
            with contextlib.suppress(InputError):  # such as an artifact that has no JSON form
                stored[1] = values.to_json(envelope, "The result")
        except Exception:  # the framework may know what to do with it, and the call has been made
            stored = [_as_text(self.output), None]
        scrubbed = secrets.scrub(stored)
        if scrubbed != stored:  # the model gets it from the journal, without the secret
            self.has_output = False
        needs_envelope = call.intent.side_effects or not self.has_output
        return e.CallEnded(call.id, "returned", scrubbed[0], envelope=scrubbed[1] if needs_envelope else None)


def _are_same(one: e.Json, other: e.Json) -> bool:
    return one is other or values.dumps(one) == values.dumps(other)


def _as_text(output: Any) -> str:
    try:
        return str(output).encode(errors="backslashreplace").decode()[: values.MAX_VALUE_BYTES // 8]
    except Exception:
        return f"<{type(output).__name__}>"
