"""What goes into a journal and comes out of it, whichever database holds it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple

from planrail.core.chat.progress import has_work
from planrail.core.events import Answered, Observation, Turn
from planrail.core.fold import fold
from planrail.core.run_labels import label_of
from planrail.core.state import RequestState, RunState
from planrail.core.view import failed_items, status_of
from planrail.journal.audit import tools_of
from planrail.journal.excerpts import json_excerpt, text_excerpt
from planrail.journal.metrics import Sample
from planrail.text import count, shorten

if TYPE_CHECKING:  # it would import pydantic, which reading a run does not need
    from planrail.core.commands import Count, MarkOnce

Inbox = list[tuple[int, Observation]]  # what people have sent and no driver has consumed, each with its number
DETAIL_LENGTH = 300
_LISTED_ARGUMENTS = 6
_SEARCHED_LENGTH = 4000  # of a waiting call's arguments
_DOUBTFUL_SOURCE = re.compile("planner|the agent|the model|untrusted|sensitive")


@dataclass(slots=True)
class History:
    turns: list[Turn]
    inbox: Inbox

    def state(self) -> RunState:
        """The run as it will be once its inbox is consumed, short of what the core will conclude from that."""
        return fold(self.turns, [message for _, message in self.inbox])


class RunRow(NamedTuple):
    """What lists show of a run, and changes as it goes."""

    state: str
    reason: str | None
    goal: str
    unfinished: bool
    rolled_back: bool
    # In `run_outcomes`, once it has ended or is rolled back:
    label: str = ""
    detail: str | None = None

    @property
    def columns(self) -> tuple[Any, ...]:
        return self[:5]

    @classmethod
    def of(cls, state: RunState) -> "RunRow":
        reason = state.stopping.reason if state.ended and state.stopping else None
        if reason is None and state.watch_only:
            reason = "watch_only"
        rolled_back = state.undo.rollback is not None
        is_unfinished = has_work(state) if state.conversation else state.is_unfinished
        label = label_of(state) if state.ended or rolled_back else ""
        detail = shorten(state.stopping.detail, DETAIL_LENGTH) if state.ended and state.stopping else None
        # Finding the failures reads every task, which a rollback would do again at each of its commits.
        if state.ended and not (detail or state.undo.queue) and (failures := failed_items(state)):
            detail = shorten(f"It went on after {count(len(failures), 'failure')}. {failures[0]}", DETAIL_LENGTH)
        return cls(str(status_of(state)), reason, state.objective.goal, is_unfinished, rolled_back, label, detail)


@dataclass(slots=True)
class Batch:
    """One run's share of a commit."""

    run: str
    first_turn: int  # 0 creates the run
    turns: list[Turn]
    summary: RunRow | None = None  # if changed
    # The open requests that are new or changed, and None for each that is now closed.
    requests: dict[str, RequestState | None] | None = None
    once: list["MarkOnce"] = field(default_factory=list)
    counts: list["Count"] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    locks: list[tuple[str, Sequence[str]]] | None = None  # to hold from this commit on, each under its ticket
    host: str | None = None  # of a new run
    inbox_consumed: int = 0  # the number of the last message that these turns include
    release: bool = False  # give the run up, unless it has new messages


class OpenRequests:
    """Tells which of a run's open requests have changed, so that their index rows can follow."""

    def __init__(self, state: RunState) -> None:
        self._state, self._indexed = state, {id: request.ttl for id, request in state.requests.open.items()}

    def changes(self, turns: Sequence[Turn]) -> dict[str, RequestState | None] | None:
        """Since the last time of asking. `turns` are those that have been taken since."""
        requests = self._state.requests.open
        if not (requests or self._indexed):
            return None
        before, self._indexed = self._indexed, {id: request.ttl for id, request in requests.items()}
        answered = {event.request for turn in turns for event in turn.events if type(event) is Answered}
        changed = [
            id for id in before | self._indexed if id in answered or before.get(id, -1) != self._indexed.get(id, -1)
        ]
        return {id: requests.get(id) for id in changed}


@dataclass(frozen=True)
class RunSummary:
    id: str
    state: str
    reason: str | None
    goal: str
    created: float
    tenant: str
    requester: str
    rolled_back: bool  # as in a Run

    def __post_init__(self) -> None:
        object.__setattr__(self, "rolled_back", bool(self.rolled_back))  # both databases give a number


RUN_COLUMNS = ", ".join(column.name for column in fields(RunSummary))


def retry_id(run: str) -> str:
    """A run has one retry. Its id is the first run's, with r1, r2 and so on after it."""
    first, _, number = run.partition("r")
    return f"{first}r{int(number or 0) + 1}"


def retried_by(run: str) -> str | None:
    first, _, number = run.partition("r")
    return None if not number.isdigit() else first if number == "1" else f"{first}r{int(number) - 1}"


def conversation_goal(id: str) -> str:
    """What lists of runs show for a conversation, and where its row keeps its id."""
    return f"Conversation {id}"


def conversation_id(goal: str) -> str:
    return goal.removeprefix(conversation_goal(""))


def request_summary(request: RequestState) -> dict[str, Any]:
    """What a list of requests shows of this one."""
    opened, arguments = request.opened, request.arguments or {}
    return {
        "kind": opened.kind,
        "topic": opened.topic,
        "step": opened.task,
        "tool": opened.tool,
        "tools": tools_of(opened),
        "risk": opened.risk,
        "message": shorten(opened.message, 300),
        "summary": opened.summary and shorten(opened.summary, 300),
        "arguments": {name: json_excerpt(it, 80) for name, it in _key_arguments(arguments).items()},
        "words": text_excerpt(arguments, _SEARCHED_LENGTH),
        "more_arguments": max(len(arguments) - _LISTED_ARGUMENTS, 0),
        "doubtful": any(map(_DOUBTFUL_SOURCE.search, (opened.sources or {}).values())),
        "roles": opened.roles or [],
        "approvers": opened.approvers,
        "approved_by": [approval["by"] for approval in request.approvals],
        "created": request.at,
        "expires_at": request.expires_at,
    }


def _key_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """In their own order. Where there is no room for all, numbers stay, and then short texts."""

    def rank(name: str) -> int:
        value = arguments[name]
        return 0 if type(value) in (int, float) else 1 if isinstance(value, str) and 0 < len(value) < 80 else 2

    kept = set(sorted(arguments, key=rank)[:_LISTED_ARGUMENTS])
    return {name: value for name, value in arguments.items() if name in kept}
