"""What all frameworks' guards share: their settings, their runtime, and taking a call through its conversation."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

from planrail import values
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.view import Request, plain
from planrail.errors import InputError, Refused
from planrail.integrations.exchange import Exchange, Framework, Handled, NextStep, Stored
from planrail.integrations.plan_tool import PLAN_TOOL
from planrail.journal.db.base import DEFAULT_STORE
from planrail.policy.rules import Policy
from planrail.project.project import Project, workspace_of
from planrail.runtime.blocking import BlockingRuntime
from planrail.runtime.configuration import Who
from planrail.runtime.conversations.conversation import Conversation
from planrail.runtime.conversations.plans import PlanInProgress
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.runtime.shared_loop import SharedRuntime
from planrail.text import misspelling_of
from planrail.tools.agent_tools import AgentTools, Definition
from planrail.tools.foreign import Validated, Validator
from planrail.tools.probes import Probe, Resource

logger = logging.getLogger("planrail")


class Resumed(NamedTuple):
    """The application has resumed a paused call in its framework's own way."""

    shown: str | None  # the request that the pause showed, if that is known
    approves: bool = True
    edits: dict[str, Any] | None = None


@dataclass(slots=True)
class AgentCall:
    definition: Definition
    arguments: Any
    framework: Framework
    context: Any  # the framework's, which the guard's callable settings are given
    deps: Any
    conversation: str | None
    position: str  # the call's id, and its place in the history
    messages: list[tuple[int, str]]  # the user's, each with its place: the latest, and any others since the last call
    others: Callable[[], Iterable[tuple[Definition, Validator | None]]]  # all the agent's tools


@dataclass(slots=True)
class Reply:
    outcome: CallOutcome | None  # None if the tool paused itself, or the call was only held and could go on
    output: Any = None
    has_output: bool = False  # the tool has just returned it
    error: BaseException | None = None  # the tool has just raised it
    stored: Stored | None = None
    opened: frozenset[str] = frozenset()  # the requests that nobody can have seen yet
    times_asked: int = 1

    def raise_own_error(self) -> Any:
        """Where the tool's own exception is the end of the call, its framework deals with it as it would unguarded."""
        if isinstance(self.error, Handled):
            return self.error.reply
        assert self.error
        raise self.error

    @property
    def is_own_error(self) -> bool:
        return self.error is not None and (self.outcome is None or self.outcome.state == "failed")


class BaseGuard:
    def __init__(
        self,
        project: Project | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
        tool_options: Mapping[str, Mapping[str, Any]] | None = None,
        policy: Policy | Mapping[str, Any] | None = None,
        secrets: Iterable[str] | Mapping[str, str] = (),
        probes: Iterable[Probe | Resource] = (),
        principal: Who | Callable[[Any], Who] | None = None,
        conversation: str | Callable[[Any], str] | None = None,
        approver: Who | Callable[[Any], Who | None] | None = None,
        wait: float = 0,
        pause: bool = True,
        plan_tool: bool = False,
    ) -> None:
        """A `project` gives the store, policy, secrets, probes and tool options that are not given here.

        A call that needs a person waits in place for `wait` seconds. Then the agent pauses or, with `pause=False`,
        the model is told. Resuming the agent counts as an approval only if `approver` says whose.
        """
        options = dict(tool_options or {})
        if project is not None:
            if not isinstance(project, Project):
                raise InputError(f"A guard takes a Project, not {type(project).__name__}.", "Name a store as store=….")
            workspace, its_store = workspace_of(project)
            store, policy = store or its_store, workspace.config.policy if policy is None else policy
            secrets, probes = secrets or workspace.config.secrets, [*workspace.probes(), *probes]
            options = {**workspace.tool_options, **options}
        if not (isinstance(wait, int | float) and wait >= 0):
            raise InputError(f"wait is a number of seconds, not {wait!r}.", "Give 0 or more.")
        runtime = Runtime(probes, store=store or DEFAULT_STORE, policy=policy or Policy(), secrets=secrets)
        self._runtime, self._engine = SharedRuntime(runtime), coordinator_of(runtime).conversations
        self._tools = self._engine.agent_tools = AgentTools(options)
        self._principal, self._conversation, self._approver = principal, conversation, approver
        self._wait, self._pauses, self._has_plan_tool = wait, pause, plan_tool
        self._has_checked_names = False

    @property
    def runtime(self) -> BlockingRuntime:
        """On the guard's store, with its policy and hooks: for `approve`, `get`, `rollback` and the rest."""
        return self._runtime

    def close(self) -> None:
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # For each framework's guard

    def _guarded(self, call: AgentCall, run: Callable[[Validated], Any], resumed: Resumed | None = None) -> Reply:
        """`run` runs the tool."""
        if resumed and self._approver and self._pauses:
            reply = self._once(call, run, wait=0)
            if not (self._answer_for_approver(call, reply, resumed) or (self._wait and _waits(reply))):
                return reply
        return self._once(call, run, self._wait)

    async def _guarded_async(
        self, call: AgentCall, run: Callable[[Validated], Awaitable[Any]], resumed: Resumed | None = None
    ) -> Reply:
        if resumed and self._approver and self._pauses:
            reply = await self._once_async(call, run, wait=0)
            if not (self._answer_for_approver(call, reply, resumed) or (self._wait and _waits(reply))):
                return reply
        return await self._once_async(call, run, self._wait)

    def _once(self, call: AgentCall, run: Callable[[Validated], Any], wait: float) -> Reply:
        if not isinstance(exchange := self._exchange(call, wait), Exchange):
            return exchange if isinstance(exchange, Reply) else exchange.result()
        step: NextStep = exchange.begin()
        while True:
            if isinstance(step, Future):
                with _abandoned_if_interrupted(exchange):
                    step = step.result()
            if not isinstance(step, Validated):
                return _reply(exchange, step)
            try:
                output = run(step)
            except BaseException as error:
                step = _report_error(exchange, error)
            else:
                step = exchange.report(output, None)

    async def _once_async(
        self, call: AgentCall, run: Callable[[Validated], Awaitable[Any]], wait: float, *, holds: bool = False
    ) -> Reply:
        if not isinstance(exchange := self._exchange(call, wait, holds=holds), Exchange):
            return exchange if isinstance(exchange, Reply) else await asyncio.wrap_future(exchange)
        step: NextStep = exchange.begin()
        while True:
            if isinstance(step, Future):
                with _abandoned_if_interrupted(exchange):
                    step = await asyncio.wrap_future(step)
            if not isinstance(step, Validated):
                return _reply(exchange, step)
            try:
                output = await run(step)
            except BaseException as error:
                step = _report_error(exchange, error)
            else:
                step = exchange.report(output, None)

    def _may_ask(self, definition: Definition) -> bool:
        """Whether a call of this tool could have to wait for a person."""
        spec, policy = self._tools.tool_for(definition).spec, self._engine.config.policy or Policy()
        asking = [it.tool for it in policy.rules if it.effect == "require_approval"]
        asking += [it.tool for it in policy.limits if it.effect == "require_approval"]
        return spec.has_side_effects or spec.outbound or any(fnmatchcase(spec.name, pattern) for pattern in asking)

    def _open(self, call: AgentCall) -> Conversation:
        id = _setting(self._conversation, call) or call.conversation
        if id is None:
            raise InputError(
                "The guard cannot tell which conversation this call belongs to.",
                "Give the agent a thread_id or a conversation_id, or pass Guard(conversation=…).",
            )
        return Conversation(self._engine, str(id), _setting(self._principal, call), call.deps)

    def _exchange(self, call: AgentCall, wait: float, *, holds: bool = False) -> Exchange | Reply | Future[Reply]:
        conversation = self._open(call)
        messages = tuple((f"{place}:{values.digest(text)[:12]}", text) for place, text in call.messages)
        is_plan = self._has_plan_tool and call.definition.name == PLAN_TOOL
        with self._runtime.borrowed() as loop:
            if not self._has_checked_names:
                self._check_names([definition.name for definition, _ in call.others()])
            if is_plan:
                plan = PlanInProgress(conversation, call.arguments, messages, self._meet_all_tools(call))
                return asyncio.run_coroutine_threadsafe(_submit(plan, wait), loop)
            self._engine.add_tool(tool := self._tools.tool_for(call.definition))
            # A read is made afresh. The user's message tells apart two histories that reach the same position.
            key = f"{call.position}/{messages[-1][0] if messages else ''}" if tool.spec.has_side_effects else None
            asked = conversation._asked(tool.name, call.arguments, key, is_an_agents=True)
        if isinstance(asked, CallOutcome):
            return Reply(asked)
        asked.wait, asked.holds, asked.messages = wait, holds, messages
        return Exchange(self._runtime, conversation, asked, call.framework)

    def _meet_all_tools(self, call: AgentCall) -> dict[str, Validator]:
        others = [(definition, validator) for definition, validator in call.others() if definition.name != PLAN_TOOL]
        for definition, _ in others:
            self._engine.add_tool(self._tools.tool_for(definition))
        return {definition.name: validator for definition, validator in others if validator}

    def _check_names(self, names: list[str]) -> None:
        """Only a warning, since agents may share a guard, and each may have other tools."""
        self._has_checked_names, policy = True, self._engine.config.policy or Policy()
        named = {*self._tools.patterns, *(it.tool for it in policy.rules), *(it.tool for it in policy.limits)}
        for name in named - {*names}:
            if "*" not in name and (meant := misspelling_of(name, names)):
                logger.warning(
                    f'The guard\'s settings name "{name}", and this agent has no such tool. Did you mean "{meant}"?'
                )

    def _answer_for_approver(self, call: AgentCall, reply: Reply, resumed: Resumed) -> bool:
        """Returns whether it did."""
        request = reply.outcome.request if reply.outcome else None
        if not request or request.kind not in ("approval", "plan_approval"):
            return False
        # Where the framework does not say what its pause showed, that is certain only if there was one request to show.
        is_the_only_one = reply.times_asked == 1 and request.id not in reply.opened
        was_shown = request.id == resumed.shown if resumed.shown else is_the_only_one
        if not (was_shown and (by := _setting(self._approver, call))):
            return False
        inbox = coordinator_of(self._runtime).inbox
        try:
            with self._runtime.borrowed():
                inbox.answer(request.id, "approve" if resumed.approves else "reject", by, edits=resumed.edits)
        except Refused as refusal:
            logger.warning(f"Resuming the agent did not answer request {request.id}: {refusal.message}")
            assert reply.outcome
            reply.outcome = replace(reply.outcome, message=f"{reply.outcome.message} {refusal.message}")
            return refusal.code == "request_closed"
        return True


def pause_payload(outcome: CallOutcome) -> dict[str, Any]:
    """What a framework's pause carries to the application. It is plain JSON, since the framework may store it."""
    assert outcome.request
    return {"planrail": plain(outcome.request)}


def requests_in(payloads: Iterable[Any]) -> list[Request]:
    found = {it["planrail"]["id"]: it["planrail"] for it in payloads if isinstance(it, dict) and "planrail" in it}
    return [Request(**data) for data in found.values()]


def _setting(given: Any, call: AgentCall) -> Any:
    return given(call.context) if callable(given) else given


def _waits(reply: Reply) -> bool:
    return reply.outcome is not None and reply.outcome.state == "waiting_human"


async def _submit(plan: PlanInProgress, wait: float) -> Reply:
    outcome = await plan.outcome(wait)
    return Reply(outcome, stored=Stored(outcome.result), opened=frozenset(plan.opened), times_asked=plan.times_asked)


@contextlib.contextmanager
def _abandoned_if_interrupted(exchange: Exchange) -> Any:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            exchange.abandon()
        raise


def _report_error(exchange: Exchange, error: BaseException) -> NextStep:
    if isinstance(error, Exception):
        return exchange.report(None, error)
    with contextlib.suppress(Exception):  # a cancellation, or Ctrl-C, goes on whatever becomes of its record
        exchange.report(None, error)
    raise error


def _reply(exchange: Exchange, outcome: CallOutcome | None) -> Reply:
    progress = exchange.progress
    call = progress.call
    return Reply(
        outcome,
        exchange.output,
        exchange.has_output,
        exchange.error,
        Stored(outcome.result, values.copy(call.envelope) if call else None) if outcome else None,
        frozenset(progress.opened),
        progress.task.times_asked if progress.task else 1,
    )
