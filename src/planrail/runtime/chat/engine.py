"""A runtime's turns: starts them, gets them driven here or by the workers, and follows them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from planrail import tracing
from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.chat.progress import chat_of, has_late_answer, has_work, is_only_polling, standing
from planrail.core.chat.view import Turn, turn_view
from planrail.core.state import RunState
from planrail.core.state.chat import ChatTurn
from planrail.errors import FINAL_MODEL_ERRORS, InputError, PlanrailError, Refused, StoreError
from planrail.journal.drafts import Drafts
from planrail.journal.index import WORKERS
from planrail.runtime.chat.driver import TurnDriver
from planrail.runtime.chat.events import TurnEnded, TurnEvent, TurnFeed
from planrail.runtime.conversations.log import ConversationLog
from planrail.runtime.engine import EngineContext
from planrail.runtime.output_types import OutputType
from planrail.text import printable
from planrail.tools.agent_tools import is_an_agents
from planrail.tools.context import Principal

if TYPE_CHECKING:
    from planrail.runtime.conversations.conversation import Conversation
    from planrail.runtime.conversations.engine import ConversationEngine

POLL_SECONDS = 0.05
_DRAFT_SECONDS = 0.05
_WARN_AFTER_SECONDS = 4  # that no worker has taken a turn

logger = logging.getLogger("planrail")


@dataclass(frozen=True)
class Message:
    """With no text, it only asks that the conversation go on."""

    text: str | None = None
    files: list[e.Json] = field(default_factory=list)
    key: str | None = None
    output: OutputType | None = None
    host: str | None = None  # that is to keep the turn going
    wait: float = 0  # seconds, for people's answers


@dataclass
class Follower:
    patience: float  # until when it waits for people, on the monotonic clock
    feed: TurnFeed | None = None
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    last_driven: float = field(default_factory=time.monotonic)  # when it last saw a worker at the turn, or no need
    warning: str | None = None


class ChatEngine:
    def __init__(self, context: EngineContext, conversations: "ConversationEngine") -> None:
        self._context, self._journal, self._conversations = context, context.journal, conversations
        self.active: dict[str, asyncio.Task[None]] = {}
        self._followers: dict[str, list[Follower]] = {}
        self._replies: dict[str, tuple[int, list[str]]] = {}  # those being written here: the decision, and its pieces
        self.flush_wakeups: Callable[[str], Any] | None = None  # where workers drive the turns

    def look_again(self, run: str) -> None:
        if self._journal.exists:
            self._conversations._look_again(self._conversations.log(run))

    async def follow(
        self, conversation: "Conversation", message: Message, *, streams: bool
    ) -> AsyncGenerator[TurnEvent, None]:
        """Starts a turn or goes on with one, and gives its events. If this is given up, the turn goes on."""
        log, closings = self._conversations.log(conversation.run), self._conversations.closings
        follower = Follower(time.monotonic() + message.wait)
        self._followers.setdefault(log.run, []).append(follower)
        log.watchers.append(follower.wake.set)
        try:
            if message.text is None:
                self.look_again(log.run)
            number, looks_again = await self._begin(conversation, log, message, follower, streams)
            if follower.feed and (reply := self._replies.get(log.run)):
                follower.feed.add_draft(reply[0], "".join(reply[1]))
            while True:
                follower.wake.clear()
                task = self.active.get(log.run)
                is_idle = self._is_idle(log, number, looks_again, follower)
                is_idle = is_idle and (not task or len(chat_of(log.state).turns) > number)
                is_closed = self._conversations.is_closing or self._conversations.closings != closings
                ended = TurnEnded(self._view(log.state, number, message.output)) if is_idle else None
                # Before any event is given, since the reader may stop at the first.
                if not (is_idle or is_closed or task) and (looks_again or has_work(log.state)):
                    task = await self._get_driven(conversation, log, message.output, looks_again)
                    self._warn_of_a_delay(log, follower)
                for event in self._events(log, follower, number):
                    yield event
                if ended:
                    yield ended
                    return
                if is_closed and task is None:
                    hint = "Nothing is lost. Call resume() on the conversation."
                    raise PlanrailError("The runtime closed before the turn had ended.", hint, code="interrupted")
                looks_again = False
                if not has_work(log.state):
                    follower.last_driven = time.monotonic()
                await self._wait(follower, task)
        finally:
            log.watchers.remove(follower.wake.set)
            self._followers[log.run].remove(follower)
            if not self._followers[log.run]:
                del self._followers[log.run]

    def _is_idle(self, log: ConversationLog, number: int, looks_again: bool, follower: Follower) -> bool:
        if log.run not in self.active and (log.refresh() or _has_expired_request(log.state)):
            self.look_again(log.run)
        turns = chat_of(log.state).turns
        if len(turns) < number:
            raise Refused("The conversation was pruned while this turn was being followed.")
        is_waiting = not (looks_again or has_work(log.state))
        return turns[number - 1].ended is not None or (is_waiting and time.monotonic() >= follower.patience)

    def _warn_of_a_delay(self, log: ConversationLog, follower: Follower) -> None:
        if not self._conversations.keeps_going(log.state, WORKERS) or self._journal.is_driven(log.run):
            follower.last_driven = time.monotonic()
        elif time.monotonic() - follower.last_driven > _WARN_AFTER_SECONDS:
            unserved = f"No worker is driving run {log.run}. All is recorded, and it goes on when one takes it."
            if (warning := self._journal.index.problem_of(log.run) or unserved) != follower.warning:
                follower.warning = warning
                logger.warning(printable(warning))

    def _events(self, log: ConversationLog, follower: Follower, number: int) -> list[Any]:
        if follower.feed is None:
            return []
        events = follower.feed.read(number)
        is_elsewhere = self._journal.is_remote and log.run not in self.active and log.state.planning.asked
        if is_elsewhere and (draft := Drafts(self._journal, log.run).read()):
            follower.feed.add_draft(*draft)
        return [*events, *follower.feed.read(number)]

    async def _wait(self, follower: Follower, task: asyncio.Task[None] | None) -> None:
        if task is None:
            await asyncio.sleep(POLL_SECONDS)
            return
        waking = asyncio.ensure_future(follower.wake.wait()) if follower.feed else None
        try:  # even if it is done: it leaves `active` only once the loop has had a turn
            await asyncio.wait([task, waking] if waking else [task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if waking:
                waking.cancel()
        if task.done() and not task.cancelled():
            task.result()

    def _view(self, state: RunState, number: int, output: OutputType | None) -> Turn:
        turn = turn_view(state, chat_of(state).turns[number - 1])
        is_typed = output and turn.state == "succeeded" and chat_of(state).turns[number - 1].started.output_schema
        return replace(turn, output=output.built(turn.output, state.id)) if output and is_typed else turn

    # Starting

    async def _begin(
        self, conversation: "Conversation", log: ConversationLog, message: Message, follower: Follower, streams: bool
    ) -> tuple[int, bool]:
        """Returns the number of the turn to follow, and whether its open requests are to be checked again."""
        while True:
            with log.writing() if self._journal.exists or message.text is not None else contextlib.nullcontext():
                follower.feed, known = TurnFeed(log) if streams else None, None
                if log.exists:
                    conversation._require_owner(log.state.started.principal["name"])
                    known = self._known_turn(log.state, message)
                    awaits_late_answer = message.text is None and known and known.ended and _awaits_an_answer(log.state)
                    if known and not (awaits_late_answer and time.monotonic() < follower.patience):
                        return known.number, known.ended is None and known.started.host != WORKERS
                elif message.text is None:
                    raise InputError(
                        f'The conversation "{conversation.id}" has no turn to resume.',
                        "Send a message.",
                        code="no_turn",
                    )
                if not (known or self._is_busy(log)):
                    self._start(conversation, log, message, streams)
                    return len(chat_of(log.state).turns), False
            await log.until(_any_change(log), time.monotonic() + (0.5 if known else POLL_SECONDS))

    def _known_turn(self, state: RunState, message: Message) -> ChatTurn | None:
        chat = chat_of(state)
        if message.text is None:
            if not chat.turns:
                raise InputError("The conversation has no turn to resume.", "Send a message.", code="no_turn")
            return None if chat.open is None and can_go_on(state) else chat.turns[-1]
        if (known := chat.by_key.get(message.key or "")) and (known.started.text, known.started.files or []) != (
            message.text,
            message.files,
        ):
            raise InputError("This key was used for another message.", "Use a new key.", code="key_reused")
        return known

    def _is_busy(self, log: ConversationLog) -> bool:
        """A message waits for the turn before it, unless that is itself only waiting, or has lost its process."""
        if not log.exists or (current := chat_of(log.state).open) is None:
            return log.run in self.active
        if is_only_polling(current):
            return False
        if current.started.host == WORKERS and has_work(log.state):
            return True
        return log.run in self.active or (self._journal.is_driven(log.run) and not self._journal.is_ours(log.run))

    def _start(self, conversation: "Conversation", log: ConversationLog, message: Message, streams: bool) -> None:
        """Inside `log.writing`."""
        state, context = log.state, self._context
        if state.stopping:
            raise Refused(
                f'The conversation "{conversation.id}" has been cancelled.', "Use another id.", code="run_ended"
            )
        if self._conversations.is_closing:
            raise StoreError("The runtime is closing.", "Try again.")
        host = WORKERS if self.flush_wakeups else message.host
        if host == WORKERS and conversation._deps is not None:
            hint = "Leave deps out, and let the workers' tools file make what its tools need."
            raise InputError(
                "deps cannot reach Temporal's workers, since it is never stored.", hint, code="deps_need_local_run"
            )
        owner = state.setup.get("principal") or conversation._recorded
        who = Principal(**owner) if owner else context.config.requester("anonymous")
        bundle, track = context.bundles.for_new_run(who, has_plan=False)
        planners = context.bundles.planners(bundle)
        if not planners.can_take_turns():
            raise InputError(
                "A message needs a model to answer it, and none is set.",
                'Give the runtime model="PROVIDER:NAME".',
                code="no_model_for_chat",
            )
        last = chat_of(state).turns[-1].started if log.exists and chat_of(state).turns else None
        schema = (
            message.output.schema if message.output else last.output_schema if last and message.text is None else None
        )
        if opening := self._opening(conversation, log, bundle):
            log.observe(opening)
        if chat_of(state).open:
            log.observe([e.ChatTurnAbandoned()])
        started = e.ChatTurnStarted(
            planner=planners.for_turns,
            text=message.text,
            files=message.files or None,
            key=message.key,
            output_schema=schema,
            bundle=bundle,
            track=track,
            host=host or (last.host if last and message.text is None else None),
            has_deps=conversation._deps is not None,
            streams=streams,
        )
        log.observe([started])

    def _opening(self, conversation: "Conversation", log: ConversationLog, bundle: str | None) -> list[e.Observation]:
        tools = [tool.name for tool in self._conversations.catalog if not is_an_agents(tool)]
        offered = self._context.bundles.planners(bundle).tools_for_turns(tools)
        budget = self._context.config.budget
        return conversation._opening(
            log, offered, more={"offered": offered} | ({"budget": budget.model_dump()} if budget else {})
        )

    # Driving

    async def _get_driven(
        self, conversation: "Conversation", log: ConversationLog, output: OutputType | None, looks_again: bool
    ) -> asyncio.Task[None] | None:
        current = chat_of(log.state).open
        if current and current.started.host == WORKERS:
            if self.flush_wakeups:
                await self.flush_wakeups(log.run)
            return None
        if why := self.why_not_here(log.state, conversation._deps):
            if self._journal.is_driven(log.run):
                return None
            raise InputError(
                f"This turn cannot go on here: {why}.", "Resume it where it was started.", code="missing_tools"
            )
        return self.launch(conversation, output=output, looks_again=looks_again)

    def why_not_here(self, state: RunState, deps: Any) -> str | None:
        """Whether going on with the open turn would fail it for want of something that this runtime lacks."""
        last = chat_of(state).turns[-1]
        if not self._context.bundles.planners(last.started.bundle).can_take_turns():
            return "no model is set"
        if last.started.has_deps and deps is None:
            return "it was given deps, and there are none"
        needed = {state.plan.definitions[task.key]["tool"] for task in last.tasks if task.state == "pending"}
        needed |= {step["tool"] for step in last.work.plan["steps"]} if last.work and last.work.plan else set()
        missing = sorted(name for name in needed & {*state.setup["offered"]} if name not in self._conversations.catalog)
        return f"{missing[0]} is not loaded" if missing else None

    def launch(
        self,
        conversation: "Conversation",
        *,
        output: OutputType | None = None,
        looks_again: bool = False,
        as_worker: bool = False,
    ) -> asyncio.Task[None] | None:
        """Returns None if there is nothing to do, or another process is doing it."""
        log = self._conversations.log(conversation.run)
        if log.run in self.active:
            return self.active[log.run]
        with log.writing(synced=False):
            chat = chat_of(log.state)
            if not (has_work(log.state) or (looks_again and chat.open)) or not self._journal.take(
                log.run, force=as_worker
            ):
                return None
            if chat.open is None:
                self._start(conversation, log, Message(), chat.turns[-1].started.streams)
        assert chat.open
        stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        task = self.active[log.run] = self._conversations.track(
            self._drive(conversation, chat.open, output, stop), stop
        )
        task.add_done_callback(lambda _: self.active.pop(log.run))
        return task

    async def _drive(
        self, conversation: "Conversation", turn: ChatTurn, output: OutputType | None, stop: "asyncio.Future[None]"
    ) -> None:
        log, started = self._conversations.log(conversation.run), turn.started
        planners = self._context.bundles.planners(started.bundle)

        async def ask(command: c.AskPlanner) -> e.Decided:
            with self._text_for_followers(log, started, command.turn) as on_text:
                decided = await planners.ask(replace(command, context=command.context._with(_on_text=on_text)))
            return output.checked(decided) if output and started.output_schema else decided

        with tracing.run_span(log.run, started.planner) as span:
            driver = TurnDriver(conversation, turn.number, ask, stop)
            await driver.drive(partial(self._opening, conversation, log, started.bundle))
            ended = chat_of(log.state).turns[turn.number - 1].ended if log.exists else None
            span.set({"planrail.run.state": ended.state if ended else "waiting_human"})
            span.fail(ended and ended.reason)
        if log.exists:
            self._context.bundles.record_turn(log.state, chat_of(log.state).turns[turn.number - 1])

    @contextlib.contextmanager
    def _text_for_followers(self, log: ConversationLog, started: e.ChatTurnStarted, decision: int) -> Any:
        """Gives what takes each piece of the reply, or None if nobody is reading, and so it need not be streamed."""
        drafts = Drafts(self._journal, log.run) if started.streams and started.host == WORKERS else None
        pieces: list[str] = []
        self._replies[log.run] = decision, pieces
        next_write: asyncio.TimerHandle | None = None

        def write_draft(drafts: Drafts) -> None:
            nonlocal next_write
            next_write = None
            with contextlib.suppress(StoreError):
                drafts.write(decision, "".join(pieces))

        def on_text(text: str) -> None:
            nonlocal next_write
            for follower in self._followers.get(log.run, ()):
                if follower.feed:
                    follower.feed.add_piece(decision, text)
                    follower.wake.set()
            pieces.append(text)
            if drafts and next_write is None:  # by a timer, or what comes just before a pause would be held back
                next_write = asyncio.get_running_loop().call_later(_DRAFT_SECONDS, write_draft, drafts)

        try:
            yield on_text if drafts or any(it.feed for it in self._followers.get(log.run, ())) else None
        finally:
            del self._replies[log.run]
            if next_write:
                next_write.cancel()
            if drafts and pieces:
                with contextlib.suppress(StoreError):
                    drafts.clear()

    def turns(self, run: str) -> list[Turn]:
        log = self._conversations.log(run)
        if self._journal.exists:
            log.refresh()
        return [turn_view(log.state, turn) for turn in chat_of(log.state).turns] if log.exists else []

    def count_unfollowed(self, tenant: str, requester: str) -> int:
        """How many of that requester's turns are being driven here for a caller that has left."""
        unfollowed = (run for run in self.active if run not in self._followers)
        owners = (self._conversations.log(run).state.started.principal for run in unfollowed)
        return sum((owner["tenant"], owner["name"]) == (tenant, requester) for owner in owners)

    async def interrupt(self, run: str) -> None:
        """As on Ctrl-C: each call in flight has its end recorded, and the turn can be resumed."""
        if (task := self.active.get(run)) and run not in self._followers:
            self._conversations.stop(task)
            await asyncio.wait([task])


def can_go_on(state: RunState) -> bool:
    """Whether a resume would follow a turn that is open, or begin one: after a late answer or a model's outage."""
    if state.stopping or not (turns := chat_of(state).turns):
        return False
    ended = turns[-1].ended
    return ended is None or has_late_answer(state) or ended.code not in (None, *FINAL_MODEL_ERRORS)


def _has_expired_request(state: RunState) -> bool:
    now = time.time()
    return any(request.expired(now) for request in state.requests.open.values())


def _awaits_an_answer(state: RunState) -> bool:
    return any(standing(state, subject) == "waiting" for subject in chat_of(state).left_open)


def _any_change(log: ConversationLog) -> Callable[[RunState], bool]:
    seen = len(log.turns)
    return lambda _: len(log.turns) != seen
