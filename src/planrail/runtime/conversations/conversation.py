"""Conversation: what `Runtime.conversation` returns."""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from planrail import values
from planrail.checks.plan import ANONYMOUS
from planrail.core import events as e
from planrail.core.chat.view import Turn
from planrail.core.conversation.outcome import CallOutcome
from planrail.core.state import RunState
from planrail.errors import InputError, Refused
from planrail.journal.records import conversation_goal
from planrail.models.files import stored as stored_file
from planrail.runtime.chat.engine import Message
from planrail.runtime.chat.events import TurnEnded, TurnEvent
from planrail.runtime.configuration import Who
from planrail.runtime.conversations.call import Asked, CallInProgress
from planrail.runtime.conversations.log import ConversationLog
from planrail.runtime.output_types import output_type_of
from planrail.text import printable, shorten, suggest
from planrail.tools import agent_tools
from planrail.tools.context import DEFAULT_TENANT, Principal

if TYPE_CHECKING:
    from planrail.runtime.conversations.engine import ConversationEngine

LONGEST_ID = 200


def run_of_conversation(tenant: str, id: str) -> str:
    return values.digest({"tenant": tenant, "conversation": id})[:16]


def default_of_proxy(name: str) -> str:
    """The id of the conversation of an MCP client that names none."""
    return f"mcp:{name}"


class Conversation:
    """A durable, named series of calls and messages. Your own agent decides with `call`, and Planrail's with `send`.

    Facts, labels, totals, rejections and unknown outcomes carry across them all.
    """

    def __init__(self, engine: "ConversationEngine", id: str, principal: Who | None, deps: Any) -> None:
        if not (isinstance(id, str) and id.strip() and len(id) <= LONGEST_ID and printable(id) == id):
            raise InputError(
                f"{shorten(repr(id), 60)} cannot be a conversation's id.",
                f"Give up to {LONGEST_ID} characters of text on one line, such as ticket-42.",
            )
        engine.config.secrets.refuse_in(id, "The conversation's id")
        self._engine, self._id, self._deps, self._who = engine, id, deps, principal
        self._principal = None if principal is None else engine.config.requester(principal)
        self._recorded = self._principal.to_dict() if self._principal else None
        self._run = run_of_conversation(self._principal.tenant if self._principal else DEFAULT_TENANT, id)

    def __repr__(self) -> str:
        return f"Conversation(id={self._id!r})"

    @property
    def id(self) -> str:
        return self._id

    @property
    def run(self) -> str:
        """The id that `get`, `replay`, `rollback` and `cancel` take, from its first call on."""
        return self._run

    async def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, key: str | None = None, wait: float = 0
    ) -> CallOutcome:
        """Make a call if the gate lets it. Repeat a call that waits once its request has been answered.

        The same `key`, tool and arguments are the same call, which is made once. `wait` is how many seconds to wait
        here for a person's answer.
        """
        self._engine.claim()
        return await call_in(self, tool, {} if arguments is None else arguments, _checked_key(key), _checked_wait(wait))

    async def user_said(self, text: str, *, key: str | None = None) -> None:
        """Record a message of the user's. It lifts rejections, and approvers see which arguments came from it.

        A repeat with the same `key` is not recorded again.
        """
        self._engine.claim()
        if not isinstance(text, str):
            raise InputError(f"A message is text, not {type(text).__name__}.")
        self._engine.config.secrets.refuse_in(key, "The key")
        log = self._engine.log(self._run)
        with log.writing():
            if opening := self._opening(log, (), [(_checked_key(key), text)]):
                log.observe(opening)

    async def send(
        self, text: str, *, files: Iterable[Any] = (), key: str | None = None, output_type: Any = None, wait: float = 0
    ) -> Turn:
        """Give Planrail's agent a message. Returns when it has replied, has failed, or can only wait for a person.

        `files` are paths, or Pydantic AI's BinaryContent, ImageUrl and the like. A repeat with the same `key` gets the
        first one's turn. With an `output_type`, the turn's `output` is of that type. `wait` is as for `call`.
        """
        if text is None:
            raise InputError("A message is text, not None.", "To go on without one, call resume().")
        return await turn_for(self, message_of(self, text, files, key, output_type, wait))

    async def resume(self, *, output_type: Any = None, wait: float = 0) -> Turn:
        """Go on after an answer, a crash or a model's outage. With nothing to do, it returns the latest turn."""
        return await turn_for(self, message_of(self, None, (), None, output_type, wait))

    def stream(
        self,
        text: str | None = None,
        *,
        files: Iterable[Any] = (),
        key: str | None = None,
        output_type: Any = None,
        wait: float = 0,
    ) -> AsyncGenerator[TurnEvent, None]:
        """As `send`, or with no text as `resume`, giving events. If they are not read to the end, the turn goes on."""
        return self._engine.chat.follow(self, message_of(self, text, files, key, output_type, wait), streams=True)

    async def turns(self) -> list[Turn]:
        """All its turns, oldest first. One that is under way, or that lost its process, is `executing`."""
        self._engine.claim()
        turns = self._engine.chat.turns(self._run)
        if turns:
            self._require_owner(self._engine.log(self._run).state.started.principal["name"])
        return turns

    def _asked(
        self, tool: object, arguments: object, key: str | None, *, is_an_agents: bool = False
    ) -> Asked | CallOutcome:
        """What a model gets wrong is an outcome, so that the model can be told."""
        catalog, secrets = self._engine.catalog, self._engine.config.secrets
        try:
            if not (
                isinstance(tool, str) and tool in catalog and agent_tools.is_an_agents(catalog[tool]) <= is_an_agents
            ):
                name = secrets.scrub(shorten(printable(str(tool)), 60))
                raise InputError(
                    f'There is no tool "{name}".', suggest(name, self._engine.visible_tools(self._principal))
                )
            if self._engine.has_workers and (queue := catalog[tool].spec.queue):
                raise InputError(f'{tool} runs on the workers\' queue "{queue}", which only a plan can use.')
            if not isinstance(arguments, Mapping):
                raise InputError(f"The arguments of {tool} must be an object, not {type(arguments).__name__}.")
            plain = values.to_json(dict(arguments), f"An argument of {tool}")
            secrets.refuse_in(plain, f"An argument of {tool}")
            secrets.refuse_in(key, "The key")
        except InputError as error:
            return CallOutcome("failed", self._run, message=f"{error.message} {error.hint}".strip())
        return Asked(tool, plain, key)

    def _opening(
        self,
        log: ConversationLog,
        tools: Iterable[str],
        messages: Sequence[tuple[str | None, str]] = (),
        more: e.Json | None = None,
    ) -> list[e.Observation]:
        """What the journal must be told before it hears of a call of these tools. Inside `log.writing`."""
        state, config = log.state, self._engine.config
        opening: list[e.Observation] = []
        principal = self._recorded
        if not log.exists:
            principal = principal or config.requester(ANONYMOUS).to_dict()
            goal = conversation_goal(self._id)
            facts, origin = self._engine.starting_facts or None, self._engine.origin if more else None
            opening.append(
                e.RunStarted(
                    self._run, goal, principal, facts=facts, origin=origin, by_name=False, conversation=self._id
                )
            )
        elif not isinstance(self._who, Principal):  # the policy in force says what a name may do
            owner = state.started.principal["name"]
            self._require_owner(owner)
            principal = self._engine.principal_by_name(state, owner, is_named=self._who is not None)
        else:
            self._require_owner(state.started.principal["name"])
        if changes := self._engine.changed_setup(state, tools, principal, more or {}):
            opening.append(e.Configured(changes))
        heard = state.conversation.message_keys if state.conversation else ()
        for key, text in messages:
            if key not in heard:
                opening.append(e.UserSaid(config.secrets.scrub(values.to_json(text, "The message")), key))
        return opening

    def _require_owner(self, owner: str) -> None:
        if self._principal and self._principal.name != owner:
            raise Refused(
                f'The conversation "{self._id}" is that of {owner}, so {self._principal.name} cannot act in it.',
                "Use another id.",
                code="not_your_conversation",
            )


def reopened(engine: "ConversationEngine", state: RunState, deps: Any) -> Conversation:
    """A stored conversation, acting as its owner."""
    conversation = Conversation(engine, state.started.conversation or "", None, deps)
    conversation._run = state.id
    return conversation


def message_of(
    conversation: Conversation, text: Any, files: Iterable[Any], key: str | None, output_type: Any, wait: float
) -> Message:
    engine = conversation._engine
    engine.claim()
    output, wait = output_type_of(output_type), _checked_wait(wait)
    if text is None and not (files or key):
        return Message(output=output, wait=wait)
    if not isinstance(text, str):
        raise InputError(f"A message is text, not {type(text).__name__}.", "Pass a file as files=[…].")
    given = [files] if isinstance(files, str | os.PathLike) or not isinstance(files, Iterable) else files
    attached = values.to_json([*map(stored_file, given)], "A file")
    attached = [engine.config.secrets.scrub(file) if "text" in file else file for file in attached]
    if not (text.strip() or attached):
        raise InputError("The message is empty.", "Write something, or resume the conversation.")
    engine.config.secrets.refuse_in(key, "The key")
    said = engine.config.secrets.scrub(values.to_json(text, "The message"))
    return Message(said, attached, _checked_key(key), output, wait=wait)


async def turn_for(conversation: Conversation, message: Message) -> Turn:
    """Cancelling this is like Ctrl-C: each call in flight has its end recorded, and the turn can be resumed."""
    chat = conversation._engine.chat
    try:
        async with contextlib.aclosing(chat.follow(conversation, message, streams=False)) as events:
            last = await anext(events)
    except asyncio.CancelledError:
        if message.host is None:
            await chat.interrupt(conversation.run)
        raise
    assert isinstance(last, TurnEnded)
    return last.turn


async def call_in(
    conversation: Conversation, tool: str, arguments: object, key: str | None, wait: float, grace: float | None = None
) -> CallOutcome:
    """For Planrail's own hosts. See `Asked` for `grace`."""
    if isinstance(asked := conversation._asked(tool, arguments, key), CallOutcome):
        return asked
    asked.wait, asked.grace = wait, grace
    outcome = await CallInProgress(conversation, asked).outcome()
    assert outcome
    return outcome


def _checked_wait(wait: float) -> float:
    if not (isinstance(wait, int | float) and wait >= 0 and not math.isnan(wait)):
        raise InputError(f"wait is a number of seconds, not {wait!r}.", "Give 0 or more.")
    return wait


def _checked_key(key: str | None) -> str | None:
    if key is not None and not (isinstance(key, str) and key):
        raise InputError(f"A key is text that is not empty, not {key!r}.", "Give one such as turn3:call_abc.")
    return values.to_json(key, "The key")  # type: ignore[no-any-return]
