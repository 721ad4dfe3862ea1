"""A conversation's journal, which any process may add to.

A process catches up on the others' turns, feeds the core and appends its own turn, all in one transaction. So no lock
outlasts a turn, and the core sees one order of events whoever writes them.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.chat.progress import chat_of
from planrail.core.config import KnownTools
from planrail.core.durability import must_commit
from planrail.core.machine import StateMachine
from planrail.core.state import RunState
from planrail.errors import StoreError
from planrail.journal.db.base import MAY_BE_RUNNING
from planrail.journal.dispatches import Dispatches
from planrail.journal.index import CONVERSATION, WORKERS
from planrail.journal.journal import Journal
from planrail.journal.records import Batch, History, OpenRequests, RunRow
from planrail.runtime.local.probes import World
from planrail.runtime.local.tool_executor import call_ticket
from planrail.runtime.metering import ending_calls, samples_of
from planrail.runtime.run_cache import FoldedRun, RunCache

_LONGEST_PAUSE = 0.1


class ConversationLog:
    """This process's view of one conversation. `state` is current only inside `writing`."""

    def __init__(self, world: World, cache: RunCache, known_tools: Callable[[], KnownTools | None]) -> None:
        self.run, self.world = world.run, world
        self._journal: Journal = world.journal
        self._cache, self._known_tools = cache, known_tools
        self._adopt(FoldedRun(History([], [])))
        self._batch: Batch | None = None
        self._must_sync = False
        self.watchers: list[Callable[[], None]] = []  # told of each commit that this process makes

    def _adopt(self, folded: FoldedRun) -> None:
        self._folded, self._machine = folded, StateMachine(folded.state)
        self._setup, self._raised = folded.state.setup, folded.state.raised_limits

    @property
    def state(self) -> RunState:
        return self._folded.state

    @property
    def exists(self) -> bool:
        return bool(self._folded.history.turns)

    @property
    def turns(self) -> list[e.Turn]:
        return self._folded.history.turns

    @property
    def machine(self) -> StateMachine:
        return self._machine

    def refresh(self) -> bool:
        """Takes in the turns that other processes have added. Returns whether the inbox holds anything."""
        created, turns, has_messages = self._journal.index.position(self.run)
        if (created, turns) != (self.state.created if self.exists else None, len(self._folded.history.turns)):
            folded = self._cache.get(self.run) if turns else FoldedRun(History([], []))
            if folded is not self._folded:
                self._adopt(folded)
        if self._setup is not self.state.setup or self._raised is not self.state.raised_limits:
            self._setup, self._raised = self.state.setup, self.state.raised_limits
            self._machine.context.invalidate("config")
        return has_messages

    @contextlib.contextmanager
    def writing(self, *, synced: bool = True) -> Iterator[None]:
        """`synced` is only a guess: a turn that must be durable is made so before this returns."""
        journal = self._journal
        journal.flush_deferred()
        batch = Batch(self.run, 0, [], host=CONVERSATION)
        try:
            with journal.transaction_on(self.run, synced=synced):
                has_messages = self.refresh()
                batch.first_turn = len(self._folded.history.turns)
                self._batch, self._must_sync = batch, False
                row, requests = self.exists and RunRow.of(self.state), OpenRequests(self.state)
                if has_messages or self.state.calls.running:
                    self._take_stock(batch, has_messages)
                yield
                if batch.turns:
                    batch.summary = now if (now := RunRow.of(self.state)) != row else None
                    batch.requests = requests.changes(batch.turns)
                    journal.append(batch)
                    if now.unfinished and not (row and row.unfinished) and _is_the_workers(self.state):
                        journal.index.wake_conversation(self.run)
            if batch.turns and self._must_sync and not synced:
                journal.sync(self.run)
        except BaseException:
            self._call_off(batch)
            if batch.turns:  # they are in the state, and may not be in the store
                self._cache.forget(self.run)
                self._adopt(FoldedRun(History([], [])))
            raise
        finally:
            self._batch = None
        if batch.turns:
            self._cache.keep(self.run, self._folded)
            for watcher in self.watchers:
                watcher()

    def record_inbox(self) -> None:
        with self.writing():
            pass

    def _call_off(self, batch: Batch) -> None:
        """A commit that failed may yet be in the store, with the intent of a call that nobody will now make."""
        for number, turn in enumerate(batch.turns, batch.first_turn):
            for intent in (event for event in turn.events if type(event) is e.CallStarted):
                self._journal.defer_write(partial(self._report_unstarted, number, turn.at, intent))
                self.world.locks.free_soon(call_ticket(intent.call))

    def _report_unstarted(self, number: int, at: float, intent: e.CallStarted) -> None:
        if self._journal.index.position(self.run)[1] > number:
            stored = self._journal.turns_from(self.run, number)[0]
            if stored.at == at and any(
                type(it) is e.CallStarted and it.digest == intent.digest for it in stored.events
            ):
                self._journal.enqueue(self.run, e.CallEnded(intent.call, "unstarted"))

    def _take_stock(self, batch: Batch, has_messages: bool) -> None:
        """Takes in late reports, and finds the calls whose process has died."""
        if has_messages:
            inbox = self._journal.inbox(self.run)
            batch.inbox_consumed = inbox[-1][0]
            self.observe([message for _, message in inbox])
        if lost := self._lost_calls():
            self.observe([e.CallEnded(id, "lost", error="its process ended before it reported") for id in lost])

    def _lost_calls(self) -> list[int]:
        running = self.state.calls.running.values()
        gone = {
            it for it in {call.process for call in running} if self._journal.liveness(it or "") not in MAY_BE_RUNNING
        }
        if not gone:
            return []
        # One that was sent to another worker may well be running, and its turn's next driver waits for it.
        sent = Dispatches(self._journal, self.run).keys() if self._journal.is_remote else ()
        return [call.id for call in running if call.process in gone and str(call.id) not in sent]

    def observe(self, observations: Sequence[e.Observation]) -> list[c.Command]:
        """Inside `writing`. Returns the commands that are left to carry out once that has ended."""
        batch, folded = self._batch, self._folded
        assert batch
        self._machine.context.known_tools = self._known_tools()
        ending = ending_calls(self.state, observations)
        with folded.lock:
            batch.turns.append(e.Turn(0, []))  # so that a failure in the core also discards the state
            batch.turns[-1], commands = self._machine.handle(observations, time.time())
            folded.history.turns.append(batch.turns[-1])
        batch.samples += samples_of(self.state, batch.turns[-1], ending)
        self._setup, self._raised = self.state.setup, self.state.raised_limits
        self._must_sync = self._must_sync or _must_be_durable(batch.turns[-1], self.state)
        left: list[c.Command] = []
        for command in commands:
            if type(command) is c.MarkOnce:
                batch.once.append(command)
            elif type(command) is c.Count:
                batch.counts.append(command)
            elif type(command) is not c.Release:  # whoever prepared frees its own locks
                left.append(command)
            if type(command) is c.StartCall and self._journal.is_remote and command.call.intent.side_effects:
                lock = c.call_lock(self.run, command.call.intent.digest)
                batch.locks = [*(batch.locks or ()), self.world.locks.note(call_ticket(command.call.id), [lock])]
        return left

    def record(self, *observations: e.Observation, synced: bool = True) -> list[c.Command]:
        with self.writing(synced=synced):
            return self.observe(observations)

    def record_end(self, ended: e.CallEnded, *, synced: bool) -> None:
        """If the store is down, the report is kept until it is back: nobody else will take a live process's call."""
        try:
            self.record(ended, synced=synced)
        except StoreError:
            self._journal.defer_write(lambda: self._journal.enqueue(self.run, ended))
            raise

    async def until(self, has_happened: Callable[[RunState], bool], deadline: float) -> bool:
        """Waits, holding nothing, and returns False if the deadline came first. It is on the monotonic clock."""
        pause = 0.002
        while (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(pause := min(pause * 2, _LONGEST_PAUSE), left))
            self._journal.flush_deferred()
            if self.refresh() or not self.exists or self._lost_calls() or has_happened(self.state):
                return True
        return False


def _is_the_workers(state: RunState) -> bool:
    return chat_of(state).turns[-1].started.host == WORKERS


_CAN_WAIT = (
    e.RunStarted, e.Configured, e.UserSaid, e.CallRequested, e.BasisFixed, e.CallAbandoned,
    e.ChatTurnContinued, e.ChatTurnLeft, e.PlannerAsked,
)  # fmt: skip


def _must_be_durable(turn: e.Turn, state: RunState) -> bool:
    """The next synced commit takes the rest with it, and until then only a power cut can lose them."""
    return must_commit(e.Turn(turn.at, [event for event in turn.events if type(event) not in _CAN_WAIT]), state)
