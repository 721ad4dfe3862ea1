"""Drives one turn until it ends or can only wait for people. The journal's `driver` column keeps other drivers out."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.chat.progress import chat_of
from planrail.core.limits import seconds_left
from planrail.errors import StoreError
from planrail.runtime.chat.call_group import CallGroup
from planrail.runtime.chat.plan_runner import PlanRunner
from planrail.runtime.conversations.call import Asked
from planrail.runtime.conversations.session import Session

if TYPE_CHECKING:
    from planrail.runtime.conversations.conversation import Conversation

AskPlanner = Callable[[c.AskPlanner], Awaitable[e.Decided]]
# What a command came to: observations for the core, or the requests that it waits for.
Progress = list[e.Observation] | c.AwaitAnswers


class TurnDriver:
    def __init__(
        self, conversation: "Conversation", number: int, ask: AskPlanner, stop: "asyncio.Future[None]"
    ) -> None:
        self._conversation, self._number, self._ask, self._stop = conversation, number, ask, stop
        self._engine = conversation._engine
        self._log = self._engine.log(conversation.run)
        self._journal = self._log.world.journal
        self._session = Session(self._engine, self._log, conversation._deps)
        self._since = time.monotonic()
        self._is_released = False

    async def drive(self, opening: Callable[[], list[e.Observation]]) -> None:
        """`opening` gives the settings that the journal lacks. It is called inside a transaction."""
        try:
            await self._session.settle_calls_left_behind()
            progress: Progress = []
            while commands := self._record(progress, opening):
                progress = await self._within_limits(commands[-1])
        finally:
            if not self._is_released:
                self._journal.release(self._log.run)

    @property
    def _is_superseded(self) -> bool:
        return len(chat_of(self._log.state).turns) > self._number

    def _seconds(self) -> float:
        since, self._since = self._since, time.monotonic()
        return round(self._since - since, 4)

    def _record(self, progress: Progress, opening: Callable[[], list[e.Observation]]) -> list[c.Command] | None:
        """Returns None once it has left the turn."""
        log, observations = self._log, progress if isinstance(progress, list) else []
        try:
            with log.writing(synced=any(type(event) is e.Decided for event in observations)):
                if not self._journal.is_ours(log.run):  # a worker has taken it over
                    return None
                if self._is_superseded:
                    commands = []
                elif (current := chat_of(log.state).open) is None:
                    commands = log.observe(observations) if observations else []  # what a reply cost still counts
                elif isinstance(progress, c.AwaitAnswers) and not current.stopping:
                    commands = log.observe([e.ChatTurnLeft(self._seconds(), progress.requests or None)])
                elif self._session.is_closed or self._stop.done():
                    commands = log.observe([*observations, e.ChatTurnLeft(self._seconds())])
                else:
                    if changes := opening():
                        log.observe(changes)
                    commands = log.observe([*observations, e.ChatTurnContinued(self._seconds())])
                    if chat_of(log.state).open and not commands:  # it is stopping, and its calls have yet to end
                        commands = [c.Hold()]
                if not commands:
                    self._journal.give_up(log.run)
        except StoreError:
            for reply in (event for event in observations if type(event) is e.Decided):  # it has been paid for
                self._journal.defer_write(lambda reply=reply: self._journal.enqueue(log.run, reply))  # type: ignore[misc]
            raise
        self._is_released = not commands
        return commands or None

    async def _within_limits(self, command: c.Command) -> Progress:
        """The work is cut off when the runtime closes, the time is up, or the turn is cancelled or superseded."""
        context = self._log.machine.context
        left = seconds_left(context) if context.config.budget.on_exhausted == "fail" else None
        deadline = time.monotonic() + left if left is not None and type(command) is not c.Hold else None
        work = asyncio.ensure_future(self._carry_out(command))
        try:
            while not (work.done() or self._stop.done() or self._log.state.stopping or self._is_superseded):
                timeout = 0.5 if deadline is None else min(0.5, deadline - time.monotonic())
                if timeout <= 0:
                    break
                waiting: list[asyncio.Future[Any]] = [work, self._stop]
                await asyncio.wait(waiting, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                if not work.done():
                    with contextlib.suppress(StoreError):
                        self._log.refresh()
            return work.result() if work.done() else []
        finally:
            if not work.done():
                work.cancel()
                await asyncio.wait([work])

    async def _carry_out(self, command: c.Command) -> Progress:
        match command:
            case c.AskPlanner():
                return [await self._ask(command)]
            case c.MakeCalls():
                return await self._make_calls(command)
            case c.RunPlan():
                ending = await PlanRunner(self._conversation, command).run()
                return [ending] if isinstance(ending, e.ChatPlanEnded) else c.AwaitAnswers(ending) if ending else []
            case c.Prepare():  # a probe that fails tells nothing, and the gate asks it again
                prepared = await self._session.prepare(command)
                self._session.release()
                return [e.ChatProbesEnded(prepared.facts)]
            case c.AwaitAnswers():
                return command
        running = set(self._log.state.calls.running)
        await self._log.until(lambda state: state.calls.running.keys() != running, time.monotonic() + 1)
        return []

    async def _make_calls(self, command: c.MakeCalls) -> Progress:
        definitions = self._log.state.plan.definitions
        async with CallGroup(self._conversation) as group:
            for number, task in enumerate(command.tasks):
                asked = definitions[task.key]
                group.add(number, Asked(asked["tool"], asked["arguments"], decision=command.decision, task=task.key))
            while group.is_running:
                await group.ended()
            return c.AwaitAnswers(group.waits_for) if group.waits_for else []
