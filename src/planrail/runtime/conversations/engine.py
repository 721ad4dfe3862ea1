"""A runtime's conversations. It is also the `Continuer` that resumes, cancels and rolls one back."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.chat.progress import chat_of, has_work
from planrail.core.config import DEFAULT_POLICY, KnownTools
from planrail.core.state import RunState
from planrail.errors import InputError
from planrail.futures import set_done
from planrail.journal.index import CONVERSATION, WORKERS
from planrail.policy.verdicts import as_enforced, judge
from planrail.runtime.chat.engine import ChatEngine
from planrail.runtime.conversations.conversation import reopened
from planrail.runtime.conversations.log import ConversationLog
from planrail.runtime.conversations.session import Session
from planrail.runtime.engine import EngineContext
from planrail.runtime.local.probes import World
from planrail.runtime.run_cache import CONVERSATIONS_KEPT, RunCache
from planrail.text import listed
from planrail.tools.agent_tools import AgentTools, Definition, is_an_agents
from planrail.tools.catalog import Catalog
from planrail.tools.context import Principal
from planrail.tools.tool import Tool

if TYPE_CHECKING:
    from planrail.runtime.temporal.remote_calls import Dispatcher

T = TypeVar("T")
_WARN_AFTER_SECONDS = 4

logger = logging.getLogger("planrail")


class ConversationEngine:
    def __init__(self, context: EngineContext, cache: RunCache, claim: Callable[[], None]) -> None:
        """`claim` raises if this process may not use the runtime."""
        self._journal, self.config, self._cache, self.claim = context.journal, context.config, cache, claim
        self._logs: WeakValueDictionary[str, ConversationLog] = WeakValueDictionary()
        self._recent: dict[str, ConversationLog] = {}  # keeps those alive, the least recently used first
        self._calls: dict[asyncio.Task[Any], asyncio.Future[None]] = {}  # in flight, each with its stop
        self._settling: dict[str, asyncio.Task[None]] = {}
        self._configured: Catalog | None = None
        self.is_closing = self.has_workers = False
        self.closings = 0
        self.dispatcher: Dispatcher | None = None  # only a Temporal worker has one
        self.starting_facts: list[str] = []  # a project sets these two
        self.origin: e.Json | None = None  # recorded if a message begins the conversation, as for a run
        self.chat = ChatEngine(context, self)
        self.agent_tools = AgentTools({})  # a guard or a project gives these their options, and so their hooks

    # Tools and settings

    @property
    def catalog(self) -> Catalog:
        """The configured tools, and those that a guard has met."""
        if self._configured is not (configured := self.config.available_tools):
            self._configured, self._catalog = configured, Catalog(configured)
            self._recorded: dict[str, e.Json] = {}
            self._known: KnownTools | None = None
            self._shared: e.Json | None = None
        return self._catalog

    def add_tool(self, tool: Tool[..., Any]) -> None:
        if self.catalog._tools.get(tool.name) is not tool:
            self._catalog._tools[tool.name], self._known = tool, None
            self._recorded.pop(tool.name, None)

    def visible_tools(self, principal: Principal | None) -> list[str]:
        policy, who = self.config.policy or DEFAULT_POLICY, principal or Principal("anonymous")
        own = (tool for tool in self.catalog if not is_an_agents(tool))
        return [it.name for it in own if not as_enforced(policy, judge(policy, it.spec, who, {})).denied]

    def _known_tools(self) -> KnownTools:
        if self._known is None:
            specs = {name: self.catalog[name].spec for name in self._recorded}
            self._known = KnownTools(list(self._recorded.values()), specs)
        return self._known

    def _record_of(self, name: str) -> e.Json:
        if name not in self._recorded:
            data = self.catalog[name].spec.to_dict()
            self.config.secrets.refuse_in(data, "A tool's description or default")
            self._recorded[name], self._known = data, None
        return self._recorded[name]

    def changed_setup(self, state: RunState, tools: Iterable[str], principal: e.Json | None, more: e.Json) -> e.Json:
        """A conversation records only the tools that it has met."""
        catalog, setup = self.catalog, state.setup
        if self._shared is None:
            whole = self.config.tool_setup()
            self._shared = {name: whole[name] for name in ("schemes", "probes", "bound", "policy") if name in whole}
        now = {**self._shared, **more, "folder": os.getcwd(), "principal": principal or setup.get("principal")}
        recorded = {data["name"]: data for data in setup.get("tools", ())}
        resolving, validating = set(setup.get("resolving", ())), set(setup.get("validating", ()))
        for tool in (catalog[name] for name in tools if name in catalog):
            recorded[tool.name] = self._record_of(tool.name)
            for names, belongs in ((resolving, tool._resolves), (validating, tool._validator is not None)):
                (names.add if belongs else names.discard)(tool.name)
        now |= {"tools": list(recorded.values()), "resolving": sorted(resolving), "validating": sorted(validating)}
        return {name: value for name, value in now.items() if setup.get(name) != value}

    def principal_by_name(self, state: RunState, name: str, *, is_named: bool) -> e.Json | None:
        """None if what is recorded should stand: its owner may have been given as a Principal."""
        people = (self.config.policy.people if self.config.policy else None) or {}
        if name not in people and not is_named:
            was_listed = self.config.policy and name in state.setup.get("policy", {}).get("people", ())
            if not was_listed:
                return None
        return self.config.person(state, name).to_dict()

    # Conversations in use

    @property
    def process(self) -> str:
        return self._journal.token

    def owns(self, run: str) -> bool:
        if not (isinstance(run, str) and self._journal.exists):
            return False
        return self._journal.index.host_of(run) == CONVERSATION

    def log(self, run: str) -> ConversationLog:
        log = self._recent.pop(run, None) or self._logs.get(run)
        if log is None:
            world = World(run, self.catalog, self._journal, self.config.secrets, self.config.check)
            log = self._logs[run] = ConversationLog(world, self._cache, self._known_tools)
        self._recent[run] = log
        if len(self._recent) > CONVERSATIONS_KEPT:
            del self._recent[next(iter(self._recent))]
        return log

    def track(self, making: Coroutine[Any, Any, T], stop: asyncio.Future[None]) -> asyncio.Task[T]:
        task = asyncio.create_task(making)
        self._calls[task] = stop
        task.add_done_callback(self._forget)
        return task

    def stop(self, task: asyncio.Task[Any]) -> None:
        if task in self._calls:
            set_done(self._calls[task])

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._calls[task]
        if not task.cancelled():
            task.exception()  # its caller may have left

    def interrupt_all(self, grace_seconds: float = 0) -> None:
        self.is_closing = True
        for stop in self._calls.values():
            stop.get_loop().call_later(grace_seconds, set_done, stop)

    async def close(self) -> None:
        self.interrupt_all()
        while self._calls:
            await asyncio.wait(list(self._calls))
        self._recent.clear()
        self._logs.clear()
        self.closings += 1
        self.is_closing = False  # a runtime can be used again

    def post(self, run: str, composers: Sequence[Callable[[RunState], e.Observation]]) -> None:
        """Takes in people's answers and orders: all of them, or none."""
        log = self.log(run)
        self._look_again(log)
        with log.writing():
            for compose in composers:
                log.observe([admit(log.state, compose(log.state), self._journal.locks.is_held)])

    def _look_again(self, log: ConversationLog) -> None:
        """At late reports, dead processes and expiries. It commits apart, since what follows may be refused."""
        with log.writing():
            now = time.time()
            if any(request.expired(now) for request in log.state.requests.open.values()):
                log.observe([e.Woke(recheck=True)])

    # The Continuer protocol

    def check_deps(self, deps: Any) -> None:
        pass

    async def resume(self, run: str, deps: Any) -> RunState:
        """Does what needs no caller: finds out unknown outcomes, and goes on with a rollback and with a turn."""
        await self._settle(log := self.log(run), deps)
        if has_work(log.state) and (
            self.keeps_going(log.state, WORKERS) or not self.chat.why_not_here(log.state, deps)
        ):
            await reopened(self, log.state, deps).resume()
        return self._journal.read(run).state()

    async def _settle(self, log: ConversationLog, deps: Any) -> None:
        self._look_again(log)
        session = Session(self, log, deps)
        if not self.dispatcher and self._needs_a_queue(log.state):
            await self._leave_to_workers(log, session)
            return
        self._restore_tools(log.state)
        try:
            while call := session.to_reconcile():
                await session.reconcile(call)
            if log.state.undo.queue:
                await self._undo(log, session)
        finally:
            session.release()

    def _needs_a_queue(self, state: RunState) -> bool:
        """Whether a call that the workers made on a queue is to be undone or reconciled, which is done there too."""
        calls = [*(state.calls.all[id] for id in state.undo.queue), *state.calls.unknown.values()]
        queued = {data["name"] for data in state.setup.get("tools", ()) if data.get("queue")}
        return any(call.intent.tool in queued for call in calls) and self.keeps_going(state, WORKERS)

    def settle_as_worker(self, run: str) -> asyncio.Task[None] | None:
        """Does what another process has left to the workers, if anything."""
        log = self.log(run)

        async def settle() -> None:
            try:
                with log.writing():
                    self._journal.take(run, force=True)  # only its driver can send a call to a queue
                await Session(self, log, None).settle_calls_left_behind()
                await self._settle(log, None)
            finally:
                self._journal.release(run)
                del self._settling[run]

        if run not in self._settling and log.exists and self._needs_a_queue(log.state) and not _is_settled(log.state):
            self._settling[run] = self.track(settle(), asyncio.get_running_loop().create_future())
        return self._settling.get(run)

    async def _leave_to_workers(self, log: ConversationLog, session: Session) -> None:
        if _is_settled(log.state):
            return
        self._journal.index.wake_conversation(log.run)
        if self.chat.flush_wakeups:
            await self.chat.flush_wakeups(log.run)
        warn_at = time.monotonic() + _WARN_AFTER_SECONDS
        while not (_is_settled(log.state) or session.is_closed):
            if await log.until(_is_settled, time.monotonic() + 0.5):
                self._look_again(log)
            if time.monotonic() > warn_at and not self._journal.is_driven(log.run):
                logger.warning(f"Run {log.run} waits for a worker. All is recorded, and it goes on when one takes it.")
                warn_at = math.inf

    def keeps_going(self, state: RunState, host: str | None) -> bool:
        """Whether the conversation's latest turn is that host's to drive."""
        turns = chat_of(state).turns
        return bool(turns) and turns[-1].started.host == host

    def drive_for(self, host: str | None, run: str) -> asyncio.Task[None] | None:
        """Goes on with the turn, if it is that host's and has work to do. Raises if it cannot go on here."""
        log = self.log(run)
        if log.refresh():
            log.record_inbox()
        if not (log.exists and has_work(log.state) and self.keeps_going(log.state, host)):
            return None
        if why := self.chat.why_not_here(log.state, None):
            raise InputError(f"A turn of run {run} cannot go on here: {why}.", "Load what it was started with.")
        return self.chat.launch(reopened(self, log.state, None), as_worker=host == WORKERS)

    def _restore_tools(self, state: RunState) -> None:
        """Undoing or reconciling an agent's call takes only its hooks, so the agent need not be here."""
        for data in state.setup.get("tools", ()):
            if (name := data["name"]) not in self.catalog:
                definition = Definition(
                    name, data.get("description", ""), data["parameters"], name in state.setup["validating"]
                )
                self.add_tool(self.agent_tools.tool_for(definition))

    def require_tools_to_undo(self, state: RunState, calls: Iterable[int]) -> None:
        self._restore_tools(state)
        needed = {state.calls.all[id].intent.tool for id in calls}
        with_hooks = {data["name"] for data in state.setup["tools"] if data.get("can_compensate")}
        if missing := sorted(name for name in needed & with_hooks if not self.catalog[name]._compensate):
            raise InputError(
                f"Undoing run {state.id} needs tools that are not loaded: {listed(missing)}.",
                "Load them with their compensate hooks, then try again.",
                code="missing_tools",
            )

    async def _undo(self, log: ConversationLog, session: Session) -> None:
        self.require_tools_to_undo(log.state, log.state.undo.queue)
        prepared: list[e.Observation] = []
        while log.state.undo.queue and not session.is_closed:
            commands = log.record(*prepared, e.RollbackContinued(self.process))
            command, prepared = commands[-1] if commands else None, []
            if type(command) is c.StartCall:
                await session.make(command)
                continue
            session.release()
            if type(command) is c.Prepare:
                prepared = [await session.prepare(command)]
            elif not log.state.calls.running:
                return  # it has ended, or waits for a person
            else:  # another process is at it
                await log.until(lambda state: not state.calls.running, time.monotonic() + 1)

    def activate(self, run: str, deps: Any) -> None:
        async def resume() -> Any:
            with contextlib.suppress(InputError):  # a process that has the tools can still do it
                await self._settle(self.log(run), deps)

        self.track(resume(), asyncio.get_running_loop().create_future())

    async def notify(self, run: str, *, recheck: bool = False) -> bool:
        log = self.log(run)
        self._look_again(log)
        if log.state.undo.queue or log.state.calls.unknown:
            self.activate(run, None)
        if self.chat.flush_wakeups:
            await self.chat.flush_wakeups(run)
        return True

    async def consume_inbox(self, run: str, timeout: float) -> RunState:
        """Calls in flight belong to their callers, and end by themselves."""
        log = self.log(run)
        if not log.state.ended:
            await log.until(lambda state: state.ended is not None, time.monotonic() + timeout)
            self._look_again(log)
        return self._journal.read(run).state()


def _is_settled(state: RunState) -> bool:
    """Whether what is left to undo or to find out, if anything, waits for a person."""
    calls = [*state.calls.unknown.values()] or [state.calls.all[id] for id in state.undo.queue[-1:]]
    return all(call.request and call.request.id in state.requests.open for call in calls)
