"""One `call` of a conversation: from the caller's asking to an outcome."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.conversation import matching, outcome
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.state import ENDED, Call, RequestState, RunState, Task
from planrail.errors import PlanrailError, RunBusy
from planrail.runtime.conversations.session import Session
from planrail.runtime.local.tool_executor import ToolExecutor

if TYPE_CHECKING:
    from planrail.runtime.conversations.conversation import Conversation


_LONGEST_BACKOFF = 3600  # seconds, should the clock have been set back


class Maker(Protocol):
    """Takes the place of the runtime in validating and making a call, for a tool that its framework runs."""

    gave_way: bool  # the tool has paused itself in its framework's own way, and is not to be tried again now

    def resolve(self, ticket: int, requested: e.Json) -> e.Resolved: ...
    async def make(self, executor: ToolExecutor, command: c.StartCall, stop: "asyncio.Future[None]") -> e.CallEnded: ...


@dataclass(slots=True)
class Asked:
    tool: str
    arguments: dict[str, Any]
    key: str | None = None
    wait: float = 0
    holds: bool = False  # only find out whether it would have to wait for a person
    messages: tuple[tuple[str, str], ...] = ()  # the user's latest, each with its key
    maker: Maker | None = None
    grace: float | None = None  # for a cancelled call with side effects to end by itself
    # In a turn:
    decision: int | None = None  # that asked for it. It is made only while that decision stands
    task: str | None = None  # if it has one already
    plan_step: str | None = None
    may_begin: Callable[[], bool] | None = None  # if not, its outcome names no step, and it can be asked for again


class CallInProgress:
    def __init__(self, conversation: "Conversation", asked: Asked) -> None:
        self._conversation, self._asked = conversation, asked
        self._engine = conversation._engine
        self._log = self._engine.log(conversation.run)
        self._session = Session(self._engine, self._log, conversation._deps)
        self._tool = self._log.world.catalog._tools.get(asked.tool)
        self._task = asked.task  # the latest that it went on with
        self._is_own = False  # then it stays with that task. Otherwise it has only joined one that waits
        self._created = 0.0
        self._was_made = False
        self._answer: e.Resolved | e.Prepared | None = None
        self._pending: list[c.Command | None] = []  # what `begin_at_once` left to do
        self._patience = time.monotonic() + asked.wait
        self.task: Task | None = None
        self.opened: set[str] = set()  # the requests that its own turns opened

    async def outcome(self) -> CallOutcome | None:
        """None if it was only to be held, and could go on."""
        try:
            while True:
                result = await self._step()
                if not isinstance(result, bool):
                    return result
                if not result:
                    return None
        except asyncio.CancelledError:
            self._abandon()
            raise
        finally:
            self._session.release()

    async def _step(self) -> CallOutcome | bool:
        """Returns the outcome, or whether to go on."""
        if self._was_made and self.task and self.task.state == "pending":  # it is to be tried again
            await asyncio.sleep(min(max(self.task.not_before - time.time(), 0), _LONGEST_BACKOFF))
        if self._session.is_closed and not (self._pending and type(self._pending[0]) is c.StartCall):
            is_in_doubt = self.task is not None and self.task.state in ("running", "unknown")
            return self._failure("its runtime has closed", is_in_doubt=is_in_doubt)
        command = self._pending.pop() if self._pending else self._ask()
        task = self.task
        if task is None:
            return self._failure(
                "its turn has ended" if self._asked.decision else "the conversation has been cancelled"
            )
        if type(command) is c.StartCall:
            return await self._make(command)
        self._session.release()
        if type(command) is c.Prepare:
            self._answer = await self._session.prepare(command)
        elif type(command) is c.Resolve:
            self._answer = await self._session.executor.resolve(command)
        elif task.state in ENDED:
            return self._ended(task)
        else:
            return await self._wait(task, command if type(command) is c.Hold else c.Hold())
        return True

    def begin_at_once(self) -> c.StartCall | CallOutcome | None:
        """The first step, for a caller with no event loop. None means that `outcome` must go on from here."""
        command = self._ask()
        if type(command) is c.StartCall and not command.watch:
            self._is_own = self._was_made = True
            return command
        if command is None and self.task and self.task.state in ENDED:
            return self._ended(self.task)
        self._pending = [command]
        return None

    def end_at_once(self, command: c.StartCall, ended: e.CallEnded) -> CallOutcome | None:
        """After `begin_at_once` has given a call, and that has been made."""
        self._session.record_end(command, ended)
        task = self.task = self._log.state.plan.tasks[command.call.task.key]
        return self._ended(task) if task.state in ENDED else None

    def _ended(self, task: Task) -> CallOutcome:
        return outcome.ended(self._log.state, task, was_made_now=self._was_made, key=self._asked.key)

    def _ask(self) -> c.Command | None:
        try:
            return self._ask_once()
        except RunBusy:  # another process began the conversation at the same moment
            return self._ask_once()

    def _ask_once(self) -> c.Command | None:
        """One transaction: finds the call's task or makes one, and takes it as far as the core can."""
        log, asked, answer, self._answer = self._log, self._asked, self._answer, None
        with log.writing(synced=bool(self._tool and self._tool.spec.has_side_effects) and not asked.holds):
            state = log.state
            if asked.decision is not None and not _stands(state, asked.decision):
                self.task = None
                return None
            opening = self._conversation._opening(log, [asked.tool], asked.messages)
            task = self._find(state) if log.exists else None
            is_over = task is not None and task.state in ENDED and not _is_uncollected(state, task)
            if is_over or state.stopping or (task and task.state in ("running", "unknown")):
                self.task, self._task = task, task.key if task else None
                return None
            if asked.may_begin and not (task and (task.attempts or task.state in ENDED)) and not asked.may_begin():
                self.task = None
                return None
            before = len(state.requests.all)
            if opening:
                log.observe(opening)
            if task is None or task.key != self._task:
                answer = None if task else self._resolved_beforehand()
            commands = log.observe([*([answer] if answer else ()), self._request(task)])
            if task is None:
                task, self._is_own = next(reversed(state.plan.steps.values())), True
            if commands and type(commands[-1]) is c.Resolve and asked.maker:
                commands = log.observe(
                    [asked.maker.resolve(commands[-1].ticket, commands[-1].arguments), self._request(task)]
                )
            self.task, self._task, self._created = task, task.key, state.created
            self.opened.update(f"{state.id}-{number + 1}" for number in range(before, len(state.requests.all)))
        return commands[-1] if commands else None

    def _resolved_beforehand(self) -> e.Resolved | None:
        """Saves a turn, where the answer to the core's Resolve is at hand."""
        conversation, maker = self._log.state.conversation, self._asked.maker
        if not (conversation and maker and self._tool and self._tool._validator):
            return None
        return maker.resolve(conversation.ticket, self._asked.arguments)

    def _find(self, state: RunState) -> Task | None:
        asked = self._asked
        if asked.task is not None:
            self._is_own = True
            return state.plan.tasks[asked.task]
        own = state.plan.tasks.get(self._task or "") if self._is_own else None
        if own and state.created == self._created and (own.state != "cancelled" or state.stopping):
            return own
        self._created = state.created  # another means that it was pruned, and has begun again
        keyed = matching.by_key(state, asked.tool, asked.arguments, asked.key)
        self._is_own = keyed is not None or asked.key is None
        return keyed or matching.by_content(state, asked.tool, asked.arguments, asked.key)

    def _request(self, task: Task | None) -> e.CallRequested:
        asked, process = self._asked, self._engine.process
        if task and self._is_own:
            return e.CallRequested(process, key=asked.key, task=task.key, holds=asked.holds, plan_step=asked.plan_step)
        known = task.key if task else None
        return e.CallRequested(process, asked.tool, asked.arguments, asked.key, known, asked.holds, asked.plan_step)

    async def _make(self, command: c.StartCall) -> CallOutcome | bool:
        asked, self._is_own, self._was_made = self._asked, True, True
        if asked.grace is not None:
            self._session.executor.grace = asked.grace
        await self._session.make(command, asked.maker.make if asked.maker else ToolExecutor.call)
        if not self._log.exists:  # another call's failed commit has had the state thrown away
            return True
        task = self.task = self._log.state.plan.tasks[command.call.task.key]
        if task.state in ENDED:
            return self._ended(task)
        return not (asked.maker and asked.maker.gave_way)

    async def _wait(self, task: Task, hold: c.Hold) -> CallOutcome | bool:
        if hold.is_over or hold.is_cleared:
            return hold.is_over
        if hold.seconds and not self._asked.holds:
            await asyncio.sleep(hold.seconds)
            return True
        unknown = task.call if task.state == "unknown" else hold.unknown
        if call := self._session.to_reconcile(unknown):
            await self._session.reconcile(call)
            return True
        request = unknown.request if unknown else task.request
        request = self._log.state.requests.all[hold.request] if hold.request else request
        if request and request.status == "open":
            return await self._wait_for_a_person(task, request)
        return await self._wait_for_other_calls()

    async def _wait_for_a_person(self, task: Task, request: RequestState) -> CallOutcome | bool:
        def is_over(state: RunState) -> bool:
            still_open = state.requests.open.get(request.id)
            return still_open is None or still_open.expired(time.time())

        waiting = outcome.waiting(self._log.state, task, request)
        return (
            await self._log.until(self._or_closing(is_over), self._patience) and not self._session.is_closed
        ) or waiting

    async def _wait_for_other_calls(self) -> CallOutcome | bool:
        if self._asked.holds:
            return False
        running = set(self._log.state.calls.running)
        seconds = max(self._tool.spec.timeout if self._tool else 0, self._asked.wait)

        def is_over(state: RunState) -> bool:
            return not running or not running <= state.calls.running.keys()

        if await self._log.until(self._or_closing(is_over), time.monotonic() + seconds) and not self._session.is_closed:
            return True
        is_own = self.task is not None and self.task.state == "running"
        self._abandon()
        return self._failure(
            "it is still under way" if is_own else "a call that it must follow is still under way", is_in_doubt=is_own
        )

    def _or_closing(self, is_over: Callable[[RunState], bool]) -> Callable[[RunState], bool]:
        return lambda state: self._session.is_closed or is_over(state)

    def _failure(self, why: str, *, is_in_doubt: bool = False) -> CallOutcome:
        tool = self._asked.tool
        is_in_doubt = is_in_doubt or (self.task is not None and any(it.may_be_in_effect for it in self.task.calls))
        message = (
            f"{tool} has no result yet, and may take effect: {why}."
            if is_in_doubt
            else f"{tool} was not called: {why}."
        )
        return CallOutcome(
            "failed", self._log.run, self.task.key if self.task else None, message=message, in_doubt=is_in_doubt
        )

    def _abandon(self) -> None:
        """One that a person has been asked about stays, for its caller to repeat. So does any of a turn's."""
        task, conversation = None if self._asked.decision else self.task, self._log.state.conversation
        if task and conversation and task.state == "pending" and not task.request and task not in conversation.contents:
            with contextlib.suppress(PlanrailError):
                self._log.record(e.CallAbandoned(task.key), synced=False)

    @property
    def executor(self) -> ToolExecutor:
        return self._session.executor

    @property
    def call(self) -> Call | None:
        return self.task.call if self.task else None


def _stands(state: RunState, decision: int) -> bool:
    current = state.conversation.chat.open if state.conversation else None
    return bool(current and current.work and current.work.decision == decision and not current.stopping)


def _is_uncollected(state: RunState, task: Task) -> bool:
    return state.conversation is not None and task in state.conversation.contents
