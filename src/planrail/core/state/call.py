"""Calls: each attempt at a task, and each undo."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from planrail import values
from planrail.core.events import CallStarted, Json, Outcome, RollbackRequested, UndoCause
from planrail.core.state.request import RequestState
from planrail.core.state.transitions import CallStatus, Effect

if TYPE_CHECKING:
    from planrail.core.state.task import Task


@dataclass(slots=True, eq=False)
class Call:
    id: int
    intent: CallStarted
    task: "Task"
    plan_version: int
    undo_was_shown: bool  # whoever approved it was told that a failure would undo it
    folder: str | None = None  # where its relative paths start
    at: float = 0
    run: str = ""  # that made it, which a retry may have taken over
    process: str | None = None  # that makes it, in a conversation
    repeats: "Call | None" = (
        None  # an attempt in doubt, from before its step was reopened, whose idempotency key it has
    )
    # For telling equal calls:
    definition: Json | None = None  # of its step
    unedited: Json | None = None  # its arguments before any edit or validator, if they were other ones
    requested: Json | None = None  # its arguments before the tool's validators
    follows_doubt: bool = False  # an earlier attempt at it may have taken effect
    # What it reported:
    status: CallStatus = "running"
    outcome: Outcome | None = None
    result: Any = None
    has_no_result: bool = False  # a person said that it happened, and gave none
    error: str | None = None
    raised: list[str] | None = None
    changes: dict[str, list[str]] | None = None  # each resource's version before it, and after
    diff: str | None = None
    envelope: Any = None
    ended_before: int = 0  # the id of the next call to start after this one ended
    # What it did to the world:
    effect: Effect = "no"
    counted_in: "Call | None" = None  # another attempt of the same idempotent call, whose effect counts for both
    counts_others: bool = False  # another attempt is counted in this one
    was_cut_off: bool = False  # by a time-out, an interruption or a crash
    may_be_running: bool = False  # it was given up on, and has not reported since
    request: RequestState | None = None  # about its outcome, or its undo
    # Who has its result:
    passed: bool = False  # a task has succeeded with it
    holders: list["Task"] = field(default_factory=list)  # its own task, and those that have reused it
    reusable: bool = True
    reused_by: tuple[int, ...] = ()  # the plan versions whose steps have taken its result
    rested_on: list[str] | None = None  # once its step is removed: the steps that came before that one
    _arguments_digest: str = ""

    @property
    def arguments_digest(self) -> str:
        self._arguments_digest = self._arguments_digest or values.digest(self.intent.arguments)
        return self._arguments_digest

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "unknown")

    @property
    def requested_arguments(self) -> Json:
        """With an approver's edits, and before the tool's validators: the form that a planner would write."""
        return self.intent.arguments if self.requested is None else self.requested

    @property
    def given(self) -> frozenset[str]:
        """The names of the arguments that its caller or an approver gave."""
        return frozenset([*(self.definition or {}).get("arguments", ()), *(self.task.edits or ())])

    @property
    def is_in_effect(self) -> bool:
        return self.effect == "yes"

    @property
    def may_be_in_effect(self) -> bool:
        return self.effect in ("yes", "maybe")

    @property
    def counts_towards_totals(self) -> bool:
        """Those in flight and those that may have happened do, or calls could each stay under a total."""
        return self.may_be_in_effect if self.intent.side_effects else self.status != "failed"

    @property
    def took_effect(self) -> bool:
        return self.effect in ("yes", "undone")

    @property
    def undone(self) -> bool:
        return self.effect == "undone"

    def serves(self, path: str) -> bool:
        """Whether this step made the call, or has ever taken its result."""
        return any(holder.path == path for holder in self.holders)

    def versions_after(self) -> dict[str, str]:
        """What it and its ancestors read, as this call left them."""
        seen, changes = {**(self.intent.basis or {}), **(self.intent.versions or {})}, self.changes or {}
        return {name: changes[name][1] if name in changes else version for name, version in seen.items()}


@dataclass(slots=True, eq=False)
class CallLog:
    """Every call, and indexes of those that later calls must take into account."""

    all: list[Call] = field(default_factory=list)  # by id
    running: dict[int, Call] = field(default_factory=dict)
    unknown: dict[int, Call] = field(default_factory=dict)
    doubtful: dict[int, Call] = field(default_factory=dict)  # failed, and may have taken effect
    doubtful_by_digest: dict[str, dict[int, Call]] = field(default_factory=dict)
    stragglers: dict[str, set[int]] = field(default_factory=dict)  # by digest: given up on, and not heard from since
    by_once_key: dict[str, list[Call]] = field(default_factory=dict)
    writers: list[Call] = field(default_factory=list)  # in the order that they ended
    # Queued to be undone. A retry must know, since the undo may have been given up:
    superseded: list[Call] = field(default_factory=list)  # by a revision
    set_aside: list[Call] = field(default_factory=list)  # by a failure or a rollback, and reusable until then
    last_effect: int = -1  # the id of the latest call with side effects
    to_recount: list[Call] = field(default_factory=list)  # those under a limit whose state has changed in this turn

    def in_effect(self) -> Iterator[Call]:
        return (call for call in self.all if call.is_in_effect)

    def possibly_in_effect(self) -> list[Call]:
        """The calls that have ended, and whose effects are or may be in the world."""
        return [*self.in_effect(), *self.doubtful.values()]


@dataclass(slots=True, eq=False)
class Rollback:
    """What one order brought about. It is for people, and no decision rests on it."""

    by: str
    at: float
    calls_before: int
    undone: list[Call] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Undo:
    queue: list[int] = field(default_factory=list)  # ids of calls; the next is last
    cause: UndoCause | None = None
    rollback: RollbackRequested | None = None
    calls_before: int = 0  # how many had started when it was ordered
    rollbacks: list[Rollback] = field(default_factory=list)
