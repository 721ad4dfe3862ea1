"""What a conversation keeps for Planrail's own agent: its turns, and what the agent has yet to be told."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from planrail.core.events import ChatPlanEnded, ChatTurnEnded, ChatTurnStarted, Json, Stopping
from planrail.core.state.task import Task
from planrail.core.state.transitions import TaskState
from planrail.core.state.usage import Usage

Standing = Literal["waiting", "answered"]


class UserMessage(NamedTuple):
    text: str
    files: list[Json]
    at: float


@dataclass(slots=True, eq=False)
class Work:
    """What one accepted decision asks for: calls, a plan, or a look at some facts."""

    decision: int
    tasks: dict[str, Task] = field(default_factory=dict)  # by place in the decision, or the latest of each plan step
    plan: Json | None = None
    at: float = 0  # when the plan was accepted, which is its `now` each time that it is taken up
    digest: str | None = None  # of the plan, if it needs an approval
    plan_ended: ChatPlanEnded | None = None
    facts: list[str] | None = None


@dataclass(slots=True, eq=False)
class ChatTurn:
    """From a message of the user's, or an answer that came late, to the agent's reply."""

    number: int
    started: ChatTurnStarted
    at: float
    usage: Usage
    decisions_before: int
    tasks: dict[Task, None] = field(default_factory=dict)  # an ordered set
    work: Work | None = None  # until the planner is next asked
    outcomes: dict[str, int] = field(default_factory=dict)  # how often each call or plan has had each, for loops
    waits_for: list[str] = field(default_factory=list)  # the requests for which its driver left
    stopping: Stopping | None = None
    ended: ChatTurnEnded | None = None


@dataclass(slots=True, eq=False)
class LeftOpen:
    """A call, or a plan's approval, that was still open when its turn ended."""

    told: Standing | None = None
    had_a_turn: bool = False  # since it was answered


class Telling(NamedTuple):
    """What the planner was given with the question in hand. That counts as told once it is in the history."""

    untold: int
    steps: int
    standings: dict[Task | str, Standing]
    unfinished: dict[Task, tuple[TaskState, int]]


@dataclass(slots=True, eq=False)
class Chat:
    turns: list[ChatTurn] = field(default_factory=list)
    by_key: dict[str, ChatTurn] = field(default_factory=dict)
    earlier_usage: Usage = field(default_factory=Usage)  # the run's own is that of the latest turn
    own_tasks: set[Task] = field(default_factory=set)  # as against the application's calls
    # What the agent has yet to be told:
    work: Work | None = None  # that of its last decision
    untold: list[UserMessage | Task | str] = field(default_factory=list)  # a task was undone; text is a note
    steps_told: int = 0
    # Calls that only the application can move on, with the state and attempts that it heard of. They start no turn.
    unfinished: dict[Task, tuple[TaskState, int]] = field(default_factory=dict)
    left_open: dict[Task | str, LeftOpen] = field(default_factory=dict)  # text is a plan's digest
    withheld: Literal["all", "files"] | None = None  # of those, since the provider refused them
    telling: Telling | None = None

    @property
    def open(self) -> ChatTurn | None:
        return self.turns[-1] if self.turns and not self.turns[-1].ended else None
