"""A run's calls in flight.

Most calls end at once, and a task to watch each would cost more than the call. So a plain one gets its task only when
it has run for a while, or must be stopped.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from planrail.core.commands import StartCall
from planrail.core.events import Observation
from planrail.core.state import Call
from planrail.runtime.local.reconcile import reconcile
from planrail.runtime.local.threads import Job
from planrail.runtime.local.tool_executor import Attempt, ToolExecutor

if TYPE_CHECKING:
    from planrail.runtime.temporal.remote_calls import Dispatcher

_UNWATCHED_SECONDS = 0.2
_SHORT_TIMEOUT = 1.0  # below this a call is watched from the start


class InflightCalls:
    def __init__(
        self,
        caller: ToolExecutor,
        spawn: Callable[[Any, Awaitable[Observation | None]], None],
        observe: Callable[[Observation], None],
        dispatcher: "Dispatcher | None",
    ) -> None:
        self._caller, self._spawn, self._observe, self._dispatcher = caller, spawn, observe, dispatcher
        self._unwatched: dict[int, Attempt] = {}
        self._stops: dict[int, asyncio.Future[None]] = {}

    def plain_attempt(self, command: StartCall, *, only_sync: bool = False) -> Attempt | None:
        """None where the call needs more than to be made, or cannot be made: then `start` sees to it."""
        if command.watch or command.undoes:
            return None
        try:
            tool = self._caller.world.tool(command.call.intent.tool)
            if tool.spec.timeout < _SHORT_TIMEOUT or (only_sync and tool._handler.is_async):
                return None
            return self._caller.attempt(command)
        except Exception:
            return None

    def start(self, command: StartCall, *, is_stopped: bool) -> None:
        if self._dispatcher and self.is_for_a_queue(command.call):
            self._spawn(command.call.id, self._dispatcher.call(self._caller, command, self._new_stop(command.call.id)))
        elif attempt := None if is_stopped else self.plain_attempt(command):
            attempt.job = Job()
            self.adopt(attempt)
            attempt.job.start(attempt.function, is_async=attempt.is_async)
            self._caller.launched(attempt)
        else:
            self._spawn(command.call.id, self._caller.call(command, self._new_stop(command.call.id)))

    def is_for_a_queue(self, call: Call) -> bool:
        spec = self._dispatcher and self._caller.world.catalog.specs.get(call.intent.tool)
        return bool(spec and spec.queue)

    def reconcile(self, call: Call) -> Awaitable[Observation | None]:
        if self._dispatcher and self.is_for_a_queue(call):
            return self._dispatcher.reconcile(self._caller, call)
        return reconcile(self._caller, call)

    def rejoin(self, calls: list[Call]) -> list[Call]:
        """Waits again for those that the last driver sent to other workers, and gives back the rest."""
        sent = self._dispatcher.sent(self._caller, calls) if self._dispatcher else set()
        for call in calls:
            if self._dispatcher and call.id in sent:
                self._spawn(call.id, self._dispatcher.rejoin(self._caller, call, self._new_stop(call.id)))
        return [call for call in calls if call.id not in sent]

    def adopt(self, attempt: Attempt) -> None:
        id, job = attempt.command.call.id, attempt.job

        def on_end() -> None:
            if job.outcome and self._unwatched.pop(id, None):
                self._observe(self._caller.observed(attempt, job.outcome))

        self._unwatched[id], job.on_end = attempt, on_end
        on_end()

    def stop(self, id: int) -> None:
        if id in self._unwatched:
            self._watch(id)
        if stop := self._stops.pop(id, None):
            stop.set_result(None)

    def forget(self, id: int) -> None:
        self._stops.pop(id, None)

    def watch_slow_calls(self) -> None:
        since = time.monotonic() - _UNWATCHED_SECONDS
        for id in [id for id, call in self._unwatched.items() if call.started < since and not call.job.outcome]:
            self._watch(id)

    def abandon(self) -> None:
        while self._unwatched:
            self._caller.abandon(self._unwatched.popitem()[1])

    def _watch(self, id: int) -> None:
        self._spawn(id, self._caller.watch(self._unwatched.pop(id), self._new_stop(id)))

    def _new_stop(self, id: int) -> asyncio.Future[None]:
        stop = self._stops[id] = asyncio.get_running_loop().create_future()
        return stop
