"""The calls of one decision, made side by side."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from planrail.core.conversation.outcome import CallOutcome
from planrail.core.state import ENDED
from planrail.runtime.conversations.call import Asked, CallInProgress

if TYPE_CHECKING:
    from planrail.runtime.conversations.conversation import Conversation

_LOOK_SECONDS = 0.1


class CallGroup:
    """One that waits for a person is set aside, and goes on if the answer comes while others are still running."""

    def __init__(self, conversation: "Conversation") -> None:
        self._conversation, self._log = conversation, conversation._engine.log(conversation.run)
        self._slots = asyncio.Semaphore(self._log.machine.context.config.budget.max_parallel)
        self._queued: dict[int, Asked] = {}
        self._running: dict[asyncio.Task[CallOutcome], tuple[int, Asked]] = {}
        self._waiting: dict[int, tuple[Asked, str]] = {}
        self._calls: dict[int, CallInProgress] = {}  # the latest try of each whose outcome has yet to be given
        self._held: set[int] = set()
        self._is_stopping = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    @property
    def is_running(self) -> bool:
        return bool(self._running or self._queued)

    @property
    def waits_for(self) -> list[str]:
        return list(dict.fromkeys(request for _, request in self._waiting.values()))

    @property
    def requests(self) -> dict[int, str]:
        """Of the calls that wait, by their numbers."""
        return {number: request for number, (_, request) in self._waiting.items()}

    def add(self, number: int, asked: Asked) -> None:
        self._queued[number] = asked

    def _start_queued(self) -> None:
        """Outcomes that the journal has already are given first, since one of them may stop the plan."""
        calls = [*self._queued.items(), *self._running.values()] if self._queued else []
        known = {number for number, asked in calls if self._state_of(number, asked.task) in ENDED}
        for number in [number for number in self._queued if number in known or not known]:
            asked = self._queued.pop(number)
            self._running[asyncio.create_task(self._call(number, asked))] = number, asked

    def _state_of(self, number: int, key: str | None = None) -> str | None:
        call = self._calls.get(number)
        task = self._log.state.plan.tasks.get(call.task.key if call and call.task else key or "")
        return task.state if task else None

    def _may_begin(self, number: int) -> bool:
        """A plan's step is held back while the plan has yet to hear of a failure."""
        if self._is_stopping or any(self._state_of(other) == "failed" for other in self._calls):
            self._held.add(number)
        return number not in self._held

    async def _call(self, number: int, asked: Asked) -> CallOutcome:
        if asked.plan_step is not None:
            asked = replace(asked, may_begin=partial(self._may_begin, number))
        async with self._slots:
            if self._is_stopping:
                return CallOutcome("failed", self._log.run)
            call = self._calls[number] = CallInProgress(self._conversation, asked)
            outcome = await call.outcome()
        assert outcome
        return outcome

    async def finish_those_begun(self) -> None:
        self._is_stopping, self._queued, self._waiting = True, {}, {}
        await asyncio.gather(*self._running)

    async def ended(self, until: float | None = None) -> list[tuple[int, CallOutcome]]:
        """Waits for some to end, or until that time. Returns none at once if only people are left to wait for."""
        while self.is_running or until is not None:
            self._start_queued()
            left = None if until is None else max(until - time.time(), 0)
            timeout = min(_LOOK_SECONDS, left if left is not None else _LOOK_SECONDS) if self._waiting else left
            if self._running:
                done, _ = await asyncio.wait(self._running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            else:
                done = await asyncio.sleep(timeout or 0, set[asyncio.Task[CallOutcome]]())
            ended = self._collect(done)
            self._go_on_with_answered()
            if ended or (until is not None and time.time() >= until):
                return ended
        return []

    def _collect(self, done: set[asyncio.Task[CallOutcome]]) -> list[tuple[int, CallOutcome]]:
        ended = []
        for task in [task for task in self._running if task in done]:  # so that requests are listed in a fixed order
            (number, asked), outcome = self._running.pop(task), task.result()
            if number in self._held:
                self._held.remove(number)
                self.add(number, asked)
            elif outcome.request:
                self._waiting[number] = asked, outcome.request.id
            else:
                self._calls.pop(number, None)
                ended.append((number, outcome))
        return sorted(ended, key=lambda pair: pair[0])

    def _go_on_with_answered(self) -> None:
        if self._waiting:
            has_messages = self._log.refresh()
            for number, (asked, request) in list(self._waiting.items()):
                if has_messages or request not in self._log.state.requests.open or self._state_of(number) in ENDED:
                    del self._waiting[number]
                    self.add(number, asked)
