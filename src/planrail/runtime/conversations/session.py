"""What every piece of work on a conversation needs: locks and probes, making a call, and reconciling."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.state import Call
from planrail.runtime.conversations.log import ConversationLog
from planrail.runtime.local.reconcile import reconcile
from planrail.runtime.local.tool_executor import ToolExecutor, call_ticket

if TYPE_CHECKING:
    from planrail.runtime.conversations.engine import ConversationEngine
    from planrail.runtime.temporal.remote_calls import Dispatcher

Make = Callable[[ToolExecutor, c.StartCall, "asyncio.Future[None]"], Awaitable[e.CallEnded]]

_tickets = itertools.count(1)  # the core's are not unique among the calls that share a conversation's locks


class Session:
    def __init__(self, engine: "ConversationEngine", log: ConversationLog, deps: Any) -> None:
        self._engine, self._log, self._deps = engine, log, deps
        self._closings = engine.closings
        self._ticket: int | None = None
        self._made: ToolExecutor | None = None

    @property
    def is_closed(self) -> bool:
        """Whether its runtime is closing, or has closed since it began. Then it starts nothing."""
        return self._engine.is_closing or self._engine.closings != self._closings

    @property
    def executor(self) -> ToolExecutor:
        if self._made is None:
            context = self._log.machine.context
            name = context.state.started.conversation
            self._made = ToolExecutor(self._log.world, context.config.principal, self._deps, name)
        return self._made

    async def prepare(self, command: c.Prepare) -> e.Prepared:
        """The locks stay until `release`, or until the call that takes them over has ended."""
        self._ticket = next(_tickets)
        prepared = await self.executor.prepare(replace(command, ticket=self._ticket))
        prepared.ticket = command.ticket
        return prepared

    def release(self) -> None:
        if self._ticket is not None:
            self._log.world.locks.free_soon(self._ticket, c.totals_ticket(self._ticket))
            self._ticket = None

    async def make(self, command: c.StartCall, make: Make = ToolExecutor.call) -> e.CallEnded:
        """If this is cancelled, the call is told to stop, and how it ends is still recorded."""
        command.ticket, self._ticket = self._ticket, None
        if command.ticket is not None:
            self._log.world.locks.free_soon(c.totals_ticket(command.ticket))
        stop = asyncio.get_running_loop().create_future()
        if (dispatcher := self._dispatcher_for(command.call)) and make is ToolExecutor.call:
            make = dispatcher.call  # type: ignore[assignment]
        making = self._engine.track(self._make(command, make, stop), stop)
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            if not stop.done():
                stop.set_result(None)
            raise

    async def _make(self, command: c.StartCall, make: Make, stop: "asyncio.Future[None]") -> e.CallEnded:
        try:
            ended = await make(self.executor, command, stop)
        except BaseException:  # or the call would stay open for as long as this process lives
            self.record_end(command, e.CallEnded(command.call.id, "lost", error="it was left before it reported"))
            raise
        self.record_end(command, ended)
        return ended

    def _dispatcher_for(self, call: Call) -> "Dispatcher | None":
        spec = self._log.world.catalog.specs.get(call.intent.tool)
        return self._engine.dispatcher if spec and spec.queue else None

    def record_end(self, command: c.StartCall, ended: e.CallEnded | None) -> None:
        """With None, another worker has put its report in the inbox."""
        try:
            if ended is None:
                self._log.record_inbox()
            else:
                self._log.record_end(ended, synced=command.call.intent.side_effects)
        finally:
            self._log.world.locks.free_soon(command.ticket, call_ticket(command.call.id))

    def to_reconcile(self, needed: Call | None = None) -> Call | None:
        """A call whose outcome its tool can find out. One that is `needed` is tried even if the tool is not here."""
        for call in self._log.state.calls.unknown.values():
            if call.request is None and (call is needed or self._can_reconcile(call)):
                return call
        return None

    def _can_reconcile(self, call: Call) -> bool:
        tool = self._log.world.catalog._tools.get(call.intent.tool)
        return bool(tool and tool._reconcile)

    async def reconcile(self, call: Call) -> None:
        if dispatcher := self._dispatcher_for(call):
            found = await dispatcher.reconcile(self.executor, call)
        else:
            found = await reconcile(self.executor, call, ticket=f"reconcile {next(_tickets)}")
        self._record(found)

    def _record(self, report: e.Observation | None) -> None:
        if report is None:
            self._log.record_inbox()
        else:
            self._log.record(report)

    async def settle_calls_left_behind(self) -> None:
        """Waits for those that a turn's last driver sent to other workers, and reconciles what can be."""
        dispatcher, running = self._engine.dispatcher, list(self._log.state.calls.running.values())
        sent = dispatcher.sent(self.executor, running) if dispatcher and running else ()
        for call in (call for call in running if call.id in sent):
            assert dispatcher
            self._record(await dispatcher.rejoin(self.executor, call, asyncio.get_running_loop().create_future()))
        while unknown := self.to_reconcile():
            await self.reconcile(unknown)
