"""Drives one run until it ends or can only wait: feed the core, commit what must be durable, execute the commands."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.config import KnownTools
from planrail.core.durability import must_commit
from planrail.core.fold import fold
from planrail.core.machine import StateMachine
from planrail.core.state import RunState
from planrail.errors import RunBusy
from planrail.journal.records import Batch, History, Inbox, OpenRequests, RunRow
from planrail.runtime.engine import Listener
from planrail.runtime.local.group_commit import GroupCommitter
from planrail.runtime.local.inflight import InflightCalls
from planrail.runtime.local.probes import World
from planrail.runtime.local.sync_fast_path import Lane
from planrail.runtime.local.threads import Outcome
from planrail.runtime.local.tool_executor import Attempt, ToolExecutor, call_ticket
from planrail.runtime.metering import ending_calls, samples_of

if TYPE_CHECKING:
    from planrail.runtime.temporal.remote_calls import Dispatcher

_LONGEST_SLEEP = 2.0  # a worker releases a run that will only sleep for longer


class Driver:
    def __init__(
        self,
        history: History,
        world: World,
        committer: GroupCommitter,
        ask_planner: Callable[[c.AskPlanner], Awaitable[e.Decided]],
        listener: Listener | None,
        dispatcher: "Dispatcher | None" = None,
        deps: Any = None,
        known_tools: KnownTools | None = None,
    ) -> None:
        """Only a Temporal worker has a `dispatcher`, for the calls of tools that name a queue."""
        self._dispatcher, self._deps = dispatcher, deps
        self._world, self._committer, self._ask_planner, self._listener = world, committer, ask_planner, listener
        # A lane's thread uses these, while it lasts.
        self.machine = StateMachine(fold(history.turns), known_tools)
        self._inbox = history.inbox
        self._batch = Batch(world.run, len(history.turns), [])
        self._summary: RunRow | None = None
        self._open_requests = OpenRequests(self.machine.state)
        self._commands: list[c.Command] = []
        self._unpublished: list[e.Turn] = []
        self._tickets: dict[int, int] = {}  # by the call that took over their locks
        self._must_commit = False
        self._stepped_at = time.monotonic()
        # Only the event loop uses these.
        self._observations: list[e.Observation] = []
        self._has_ticked = self._has_messages = self._is_leaving = False
        self._lane: Lane | None = None
        self._wake = asyncio.Event()
        self._tasks: dict[Any, asyncio.Future[e.Observation | None]] = {}
        self._fault: BaseException | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at: float | None = None
        self._grace_seconds = 0.0
        self.has_begun = asyncio.Event()  # its first turn is on disk

    @cached_property
    def _executor(self) -> ToolExecutor:
        return ToolExecutor(self._world, self.machine.context.config.principal, self._deps)

    @cached_property
    def _flights(self) -> InflightCalls:
        return InflightCalls(self._executor, self._spawn, self._observe, self._dispatcher)

    def interrupt(self, grace_seconds: float = 0) -> None:
        """Nothing new starts. Calls with side effects are told to stop only after `grace_seconds`."""
        if not self._is_leaving:
            self._is_leaving, self._grace_seconds = True, grace_seconds
            self._observe_now(e.Interrupted())

    def give_up(self) -> None:
        self._fault = RunBusy(f"Another process has taken run {self._world.run} over.")
        self._wake.set()

    def recheck(self) -> None:
        self._observe_now(e.Woke(recheck=True))

    def _observe_now(self, observation: e.Observation) -> None:
        if self._lane:
            self._lane.halt()
        self._observe(observation)

    async def drive(self, opening: list[e.Observation]) -> RunState:
        """`opening` ends with Resumed. Calls that the journal shows as running were lost with the last driver."""
        self._committer.listen(self._world.run, self._on_tick)
        try:
            self._observations = [*opening, *self._lost_calls(), *self._drain_inbox(), *self._observations]
            while await self._turn():
                pass
        except BaseException:
            await self._leave(has_failed=True)
            self._world.journal.release(self._world.run)
            raise
        await self._leave()
        return self.machine.state

    def _lost_calls(self) -> list[e.Observation]:
        """All but those that have reported meanwhile, or that other workers are still making."""
        reported = {message.call for _, message in self._inbox if isinstance(message, e.CallEnded)}
        running = [call for call in self.machine.state.calls.running.values() if call.id not in reported]
        lost = self._flights.rejoin(running) if running else []
        return [e.CallEnded(call.id, "lost", error="its process ended before it reported") for call in lost]

    async def _turn(self) -> bool:
        if self._fault:
            raise self._fault
        if self._observations or self._inbox:
            observations, self._observations = [*self._observations, *self._drain_inbox()], []
            self._step(observations)
        if self._has_ticked:
            self._must_commit |= self._has_messages or bool(self._batch.turns)
            self._has_ticked = self._has_messages = False
        is_idle = not self.machine.busy or (self._dispatcher is not None and self._only_sleeps())
        if self._must_commit or is_idle:
            if self._committer.has_one_run and not is_idle:
                self._commit_alone()
            else:
                self._inbox = await self._committer.commit(self._full_batch(release=is_idle))
            self.has_begun.set()
            self._publish_turns()
            if self._inbox:  # before anything is launched, in case it is a cancellation
                return True
            if is_idle or not self.machine.busy:
                return not is_idle
        self._set_timer()
        if not (self._observations or self._tasks) and self._may_lend() and (first := self._lone_call()):
            await self._lend(first)
            return True
        self._execute_commands()
        if not self._observations:
            self._wake.clear()
            await self._wake.wait()
        return True

    def _only_sleeps(self) -> bool:
        return not self.machine.is_waiting_on_the_shell and self._until(self.machine.wake_at or 0) > _LONGEST_SLEEP

    def _until(self, at: float) -> float:
        """Seconds from now to a time on the core's clock, which is not read again: it may have been set back."""
        return at - self.machine.context.now - (time.monotonic() - self._stepped_at)

    def _step(self, observations: list[e.Observation]) -> None:
        ending = ending_calls(self.machine.state, observations)
        turn, commands = self.machine.handle(observations, time.time())
        self._batch.samples += samples_of(self.machine.state, turn, ending)
        self._stepped_at = time.monotonic()
        self._must_commit = self._must_commit or must_commit(turn, self.machine.state)
        if self._tickets:
            for event in observations:
                if isinstance(event, e.CallEnded) and event.call in self._tickets:
                    self._commands.append(c.Release(self._tickets.pop(event.call)))
        self._batch.turns.append(turn)
        if self._world.journal.is_remote:
            self._mark_effects(observations, commands)
        for command in commands:
            if type(command) is c.MarkOnce:
                self._batch.once.append(command)
                self._must_commit = True
            elif type(command) is c.Count:
                self._batch.counts.append(command)
                self._must_commit = True
            else:
                self._commands.append(command)
        if self._listener:
            self._unpublished.append(turn)

    def _mark_effects(self, observations: list[e.Observation], commands: list[c.Command]) -> None:
        """A call with side effects holds a lock while it lasts, for whoever takes the run over to see."""
        self._commands += [c.Release(call_ticket(it.call)) for it in observations if type(it) is e.CallEnded]
        for call in (command.call for command in commands if type(command) is c.StartCall):
            if call.intent.side_effects and not self._flights.is_for_a_queue(call):
                held = self._world.locks.note(call_ticket(call.id), [c.call_lock(self._world.run, call.intent.digest)])
                self._batch.locks = [*(self._batch.locks or ()), held]

    def _commit_alone(self) -> None:
        """Locks change hands inside the commit, so that one call's result and the next one's intent still share it."""
        journal = self._world.journal
        if self._tasks or journal.is_remote or not any(type(command) is c.Prepare for command in self._commands):
            (self._inbox,) = journal.commit([self._full_batch(release=False)])
            return
        with journal.transaction():
            (self._inbox,) = journal.commit([self._full_batch(release=False)])
            if not self._inbox and (prepared := self._exchange_locks()):
                self._step(prepared)
                journal.commit([self._full_batch(release=False)])

    def _exchange_locks(self) -> list[e.Observation]:
        """Executes the leading commands that need nothing but the journal."""
        found: list[e.Observation] = []
        while self._commands:
            command = self._commands[0]
            if type(command) is c.Release:
                self._world.release(command.ticket)
            elif type(command) is c.Prepare and (prepared := self._world.prepare_at_once(command)):
                found.append(prepared)
            else:
                break
            del self._commands[0]
        return found

    def _full_batch(self, *, release: bool) -> Batch:
        batch, state = self._batch, self.machine.state
        summary = RunRow.of(state)
        batch.requests = self._open_requests.changes(batch.turns)
        batch.summary, batch.release = summary if summary != self._summary else None, release
        self._batch = Batch(batch.run, batch.first_turn + len(batch.turns), [])
        self._summary, self._must_commit = summary, False
        return batch

    def _drain_inbox(self) -> list[e.Observation]:
        inbox: Inbox = self._inbox
        if inbox:
            self._inbox, self._batch.inbox_consumed = [], inbox[-1][0]
        return [message for _, message in inbox]

    # A chain of sync calls, in one thread

    def _may_lend(self) -> bool:
        return self._committer.has_one_run and not self._world.journal.is_remote

    def _lone_call(self) -> Attempt | None:
        """Takes the one command left to execute, if it starts a plain sync call and no other is running."""
        if len(self._commands) != 1 or len(self.machine.state.calls.running) != 1:
            return None
        command = self._commands[0]
        if type(command) is not c.StartCall or not (attempt := self._flights.plain_attempt(command, only_sync=True)):
            return None
        if command.ticket is not None:
            self._tickets[command.call.id] = command.ticket
        self._commands.clear()
        self._publish_turns()
        return attempt

    async def _lend(self, first: Attempt) -> None:
        """Anything that wakes the driver ends the lane, so the next tick does at the latest."""
        self._wake.clear()
        lane = self._lane = Lane(first, self._step_in_lane, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            self._lane = None
            if in_flight := lane.recall():
                self._flights.adopt(in_flight)

    def _step_in_lane(self, attempt: Attempt, outcome: Outcome) -> Attempt | None:
        self._step([self._executor.observed(attempt, outcome)])
        if not (self._commands and self.machine.busy):
            return None
        if self._must_commit:
            self._commit_alone()
        return None if self._inbox else self._lone_call()

    # Commands

    def _execute_commands(self) -> None:
        self._publish_turns()
        commands, self._commands = self._commands, []
        stopped = {command.call for command in commands if type(command) is c.StopCall}
        for command in commands:
            match command:
                case c.StartCall():
                    if command.ticket is not None:
                        self._tickets[command.call.id] = command.ticket
                    self._flights.start(command, is_stopped=command.call.id in stopped)
                case c.StopCall(call) if self._grace_seconds and self.machine.state.calls.all[call].intent.side_effects:
                    asyncio.get_running_loop().call_later(self._grace_seconds, self._flights.stop, call)
                case c.StopCall(call):
                    self._flights.stop(call)
                case c.Resolve():
                    self._spawn(("ticket", command.ticket), self._executor.resolve(command))
                case c.Prepare():
                    self._spawn(("ticket", command.ticket), self._executor.prepare(command))
                case c.Release(ticket):
                    self._cancel(("ticket", ticket))
                    self._world.release(ticket)
                    if type(ticket) is str:
                        self._executor.unsaved.pop(ticket, None)
                case c.Reconcile(call):
                    self._spawn(("reconcile", call.id), self._flights.reconcile(call))
                case c.AskPlanner():
                    self._spawn("planner", self._ask_planner(command))
                case c.StopPlanner():
                    self._cancel("planner")

    def _spawn(self, key: Any, work: Awaitable[e.Observation | None]) -> None:
        """`work` returns an observation, or None if it has put one in the run's inbox."""

        def on_done(task: asyncio.Future[e.Observation | None]) -> None:
            if self._tasks.get(key) is task:
                del self._tasks[key]
                self._flights.forget(key)
                if task.cancelled() or task.exception():
                    self._fault = asyncio.CancelledError() if task.cancelled() else task.exception()
                    self._wake.set()
                elif observation := task.result():
                    self._observe(observation)
                else:
                    self._on_tick(True)

        task = self._tasks[key] = asyncio.ensure_future(work)
        task.add_done_callback(on_done)

    def _cancel(self, key: Any) -> None:
        if task := self._tasks.pop(key, None):
            task.cancel()

    def _observe(self, observation: e.Observation) -> None:
        self._observations.append(observation)
        self._wake.set()

    def _on_tick(self, has_messages: bool) -> None:
        self._flights.watch_slow_calls()
        if self._lane or has_messages or self._batch.turns:
            self._has_ticked, self._has_messages = True, has_messages
            self._wake.set()

    def _set_timer(self) -> None:
        at = self.machine.wake_at
        if at == self._timer_at:
            return
        if self._timer:
            self._timer.cancel()
        self._timer_at = at
        self._timer = None if at is None else asyncio.get_running_loop().call_later(self._until(at), self._on_timer)

    def _on_timer(self) -> None:
        self._timer_at = None
        self._observe(e.Woke())

    def _publish_turns(self) -> None:
        """After the commit, so that nobody is shown a request that another process could not yet answer."""
        if self._unpublished and self._listener:
            turns, self._unpublished = self._unpublished, []
            for turn in turns:
                self._listener(self.machine.state, turn)

    async def _leave(self, *, has_failed: bool = False) -> None:
        self._committer.forget(self._world.run)
        if self._timer:
            self._timer.cancel()
        if flights := vars(self).pop("_flights", None):  # it refers back to the driver
            flights.abandon()
        tasks, self._tasks = list(self._tasks.values()), {}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.gather(*tasks, return_exceptions=True)
        if has_failed and "_executor" in vars(self):
            self._executor.report_unsaved()
        self._world.locks.free_all()
