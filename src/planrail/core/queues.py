"""What a driver keeps in memory beside the state. None of it is stored, and a new driver derives it again."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from planrail.checks.conflicts import Touches
from planrail.core.state import Call, Task
from planrail.plans.facts import Atom, Fact
from planrail.plans.graph import Node
from planrail.tools.resources import PathIndex

# The negated priority and the rank of the plan's step, the place within that step, and the task's key.
ReadyEntry = tuple[float, int, tuple[int, ...], str]


class Watchlist:
    """The resources that a call rests on, in order. There may be many, and the items of a list share one."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = sorted(names)

    @cached_property
    def _index(self) -> PathIndex:
        index = PathIndex()
        for name in self.names:
            index.add(name)
        return index

    def overlapping(self, resource: str) -> list[str]:
        return self._index.overlapping(resource) if self.names else []


NOTHING_WATCHED = Watchlist()


@dataclass(slots=True)
class ResourceClaim:
    """The resources of a call that is running, or of a task whose Resolve or Prepare is out."""

    reads: list[str]
    writes: list[str]
    optimistic: bool
    task: Task | None = None
    only_compares: bool = False  # it looks at what an earlier, equal call rested on
    watched: Watchlist = NOTHING_WATCHED


class BusyResource(NamedTuple):
    """A use of a resource that must wait. While it must for one call, it must for all."""

    name: str
    use: str  # "probe", "read" or "write"
    optimistic: bool


@dataclass(slots=True)
class Queues:
    """Where each unfinished step or item waits. `scheduler.rebuild` derives all of it from the state."""

    priority: dict[str, float] = field(default_factory=dict)  # by step
    blockers: dict[str, int] = field(default_factory=dict)  # for each step not yet ended, how many it still waits for
    activatable: deque[Task] = field(default_factory=deque)  # all that they wait for has ended
    ready: list[ReadyEntry] = field(default_factory=list)  # a heap of tasks for the gate
    timers: list[tuple[float, str]] = field(default_factory=list)  # a heap of tasks that wait to try again
    deadlines: list[tuple[float, str]] = field(default_factory=list)  # a heap of open waits for events, by request
    parked: list[Task] = field(default_factory=list)  # until some call ends
    lines: dict[BusyResource, list[ReadyEntry]] = field(default_factory=dict)  # heaps of tasks that wait for each
    next_in_line: dict[str, BusyResource] = field(default_factory=dict)  # by task: moved from a line to `ready`
    failed: list[Task] = field(default_factory=list)  # required steps, for a planner to repair
    open_steps: list[Node] = field(default_factory=list)  # for a planner to expand
    asking_ahead: set[str] = field(default_factory=set)  # in `ready` before their turn, only to ask for approval
    asked_ahead: set[tuple[str, str]] = field(default_factory=set)  # lists, each with a step of its items
    # By the task whose body it is:
    steps_left: dict[str, int] = field(default_factory=dict)
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # of a sub-plan
    # By for_each step:
    lists: dict[str, list[Any]] = field(default_factory=dict)
    items_due: dict[str, deque[Task]] = field(default_factory=dict)  # held back by its max_parallel
    items_left: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class ShownToPlanner:
    """What went into the last planner's context, so that the next can start from there."""

    views: dict[str, Any] = field(default_factory=dict)  # by step
    unsettled: list[str] = field(default_factory=list)  # the steps whose views may yet change
    calls_seen: int = 0
    actions_not_passed: list[Call] = field(default_factory=list)  # of those, with nothing since to make them good


@dataclass(slots=True)
class Indexes:
    """What is looked up about the plan. It is thrown away with the queues."""

    watched: dict[str, frozenset[str]] = field(default_factory=dict)  # by step: what it or its ancestors read
    last_watched: tuple[frozenset[str], Watchlist] = (frozenset(), NOTHING_WATCHED)
    touches: Touches = field(default_factory=Touches)
    pending_effects: dict[Fact, list[Call]] = field(default_factory=dict)  # of calls whose tasks have not ended
    outdated_bases: dict[str, str | None] = field(default_factory=dict)  # by step
    shown: ShownToPlanner = field(default_factory=ShownToPlanner)


@dataclass(slots=True)
class Outstanding:
    """What this driver has asked of the shell. A ticket pairs a command with its answer."""

    last_ticket: int = 0
    tickets: dict[int, ResourceClaim] = field(default_factory=dict)  # tasks' Resolve and Prepare commands
    fact_ticket: int | None = None
    undo_ticket: int | None = None
    planner_turn: int | None = None
    reconciling: set[int] = field(default_factory=set)  # ids of calls
    reconciled: set[int] = field(default_factory=set)
    stopped_calls: set[int] = field(default_factory=set)
    fresh_facts: set[Atom] = field(default_factory=set)  # probed since a call last ended

    @property
    def awaits_an_answer(self) -> bool:
        single = (self.planner_turn, self.fact_ticket, self.undo_ticket)
        return bool(self.tickets or self.reconciling) or single != (None, None, None)

    def new_ticket(self) -> int:
        self.last_ticket += 1
        return self.last_ticket
