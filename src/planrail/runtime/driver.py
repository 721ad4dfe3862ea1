"""Drives one run until it ends or can only wait: feed the core, commit what must be durable, carry out the commands."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.durability import must_commit
from planrail.core.fold import fold
from planrail.core.machine import Machine
from planrail.core.state import RunState
from planrail.core.view import status_of
from planrail.errors import StoreError
from planrail.journal.records import Batch, History, Mail
from planrail.runtime.calls import Caller
from planrail.runtime.committer import Committer
from planrail.runtime.world import World

Listener = Callable[[RunState, e.Turn], None]


class Driver:
    def __init__(
        self,
        history: History,
        world: World,
        committer: Committer,
        ask_planner: Callable[[c.AskPlanner], Awaitable[e.Decided]],
        listener: Listener | None,
    ) -> None:
        self.machine = Machine(fold(history.turns))
        self._world, self._committer, self._ask_planner, self._listener = world, committer, ask_planner, listener
        self._first_mail = history.mail
        self._batch = Batch(world.run, len(history.turns), [])
        self._summary: Any = None
        self._observations: list[e.Observation] = []
        self._commands: list[c.Command] = []
        self._unheard: list[e.Turn] = []
        self._must_commit = False
        self._is_leaving = False
        self._wake = asyncio.Event()
        self._tasks: dict[Any, asyncio.Future[e.Observation]] = {}
        self._stops: dict[int, asyncio.Future[None]] = {}
        self._tickets: dict[int, int] = {}  # by the call that took over their locks
        self._fault: BaseException | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at: float | None = None

    def interrupt(self) -> None:
        if not self._is_leaving:
            self._is_leaving = True
            self._observe(e.Interrupted())

    async def drive(self, opening: list[e.Observation]) -> RunState:
        """`opening` ends with Resumed. Calls that the journal shows as running were lost with the last driver."""
        lost = [
            e.CallEnded(id, "lost", error="its process ended before it reported") for id in self.machine.state.running
        ]
        interruptions, self._observations = self._observations, [*opening, *lost]
        self._take(self._first_mail)
        self._observations += interruptions
        self._committer.listen(self._world.run, self._on_tick)
        try:
            while await self._turn():
                pass
        except BaseException:
            await self._leave()
            with contextlib.suppress(StoreError):
                self._world.journal.release(self._world.run)
            raise
        await self._leave()
        return self.machine.state

    async def _turn(self) -> bool:
        if self._fault:
            raise self._fault
        if self._observations:
            self._think()
        resting = not self.machine.busy
        if self._must_commit or resting:
            mail = await self._commit(release=resting)
            if mail:  # before anything is launched, in case it is a cancellation
                self._take(mail)
                return True
            if resting:
                return False
        self._carry_out()
        self._set_timer()
        if not self._observations:
            self._wake.clear()
            await self._wake.wait()
        return True

    def _think(self) -> None:
        observations, self._observations = self._observations, []
        turn, commands = self.machine.handle(observations, time.time())
        self._must_commit |= must_commit(turn, self.machine.state)
        for event in observations if self._tickets else ():
            if isinstance(event, e.CallEnded) and event.call in self._tickets:
                self._commands.append(c.Release(self._tickets.pop(event.call)))
        self._batch.turns.append(turn)
        for command in commands:
            if isinstance(command, c.MarkOnce):
                self._batch.once.append((command.key, command.record))
                self._must_commit = True
            else:
                self._commands.append(command)
        self._unheard.append(turn)

    async def _commit(self, *, release: bool) -> Mail:
        batch, state = self._batch, self.machine.state
        summary = (str(status_of(state)), state.stopping.reason if state.ended and state.stopping else None, state.goal)
        batch.summary, batch.release = summary if summary != self._summary else None, release
        self._batch = Batch(batch.run, batch.first_turn + len(batch.turns), [])
        self._summary, self._must_commit = summary, False
        mail = await self._committer.commit(batch)
        self._tell_listener()
        return mail

    def _take(self, mail: Mail) -> None:
        if mail:
            self._observations += [message for _, message in mail]
            self._batch.mail_taken = mail[-1][0]

    def _carry_out(self) -> None:
        self._tell_listener()
        commands, self._commands = self._commands, []
        for command in commands:
            match command:
                case c.StartCall():
                    self._start_call(command)
                case c.StopCall(call) if call in self._stops:
                    self._stops.pop(call).set_result(None)
                case c.Prepare():
                    self._spawn(("ticket", command.ticket), self._world.prepare(command))
                case c.Release(ticket):
                    self._cancel(("ticket", ticket))
                    self._world.unlock(ticket)
                case c.Reconcile(call):
                    self._spawn(("reconcile", call.id), self._caller.reconcile(call))
                case c.AskPlanner():
                    self._spawn("planner", self._ask_planner(command))
                case c.StopPlanner():
                    self._cancel("planner")

    def _start_call(self, command: c.StartCall) -> None:
        id = command.call.id
        stop = self._stops[id] = asyncio.get_running_loop().create_future()
        if command.ticket is not None:
            self._tickets[id] = command.ticket
        self._spawn(id, self._caller.call(command, stop))

    @property
    def _caller(self) -> Caller:
        return Caller(self._world, self.machine.work.setup.principal)

    def _spawn(self, key: Any, work: Awaitable[e.Observation]) -> None:
        def on_done(task: asyncio.Future[e.Observation]) -> None:
            if self._tasks.get(key) is task:
                del self._tasks[key]
                self._stops.pop(key, None)
                if task.cancelled() or task.exception():
                    self._fault = asyncio.CancelledError() if task.cancelled() else task.exception()
                    self._wake.set()
                else:
                    self._observe(task.result())

        task = self._tasks[key] = asyncio.ensure_future(work)
        task.add_done_callback(on_done)

    def _cancel(self, key: Any) -> None:
        if task := self._tasks.pop(key, None):
            task.cancel()

    def _observe(self, observation: e.Observation) -> None:
        self._observations.append(observation)
        self._wake.set()

    def _on_tick(self, has_mail: bool) -> None:
        if has_mail or self._batch.turns:
            self._must_commit = True
            self._wake.set()

    def _set_timer(self) -> None:
        at = self.machine.wake_at
        if at == self._timer_at:
            return
        if self._timer:
            self._timer.cancel()
        self._timer_at = at
        self._timer = None if at is None else asyncio.get_running_loop().call_later(at - time.time(), self._on_timer)

    def _on_timer(self) -> None:
        self._timer_at = None
        self._observe(e.Woke())

    def _tell_listener(self) -> None:
        """After the commit, so that nobody is shown a request that another process could not yet answer."""
        turns, self._unheard = self._unheard, []
        if self._listener:
            for turn in turns:
                self._listener(self.machine.state, turn)

    async def _leave(self) -> None:
        self._committer.forget(self._world.run)
        if self._timer:
            self._timer.cancel()
        tasks, self._tasks = list(self._tasks.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.suppress(StoreError):
            self._world.unlock_all()
