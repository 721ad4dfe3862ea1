"""What the core's modules share while they handle a turn: the state, its compiled setup, and the queues.

Nothing here is stored. `scheduling.rebuild` derives the queues from the state, after a restart or any larger change.
"""

import heapq
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from planrail.checks.arguments import bind_inputs
from planrail.checks.dependencies import Touches
from planrail.core.call_equality import CallIndex, with_numbers_as_given
from planrail.core.commands import Command
from planrail.core.events import Event, Json, RequestOpened, Topic
from planrail.core.fold import apply
from planrail.core.principals import requester
from planrail.core.state import Call, RunState, Task
from planrail.core.topics import TOPICS
from planrail.plans.document import Plan
from planrail.plans.facts import Atom, Fact
from planrail.plans.graph import Graph, Node
from planrail.plans.references import MissingValue, Reference, is_known
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.tools.spec import ToolSpec


class NoAlternative(LookupError):
    """None of the steps that a reference names has succeeded."""


@dataclass(slots=True)
class ResourceClaim:
    """The resources of a call that is running, or of a task whose Resolve or Prepare is out."""

    reads: list[str]
    writes: list[str]
    optimistic: bool
    task: Task | None = None
    only_compares: bool = False  # it looks at what an earlier, equal call rested on


DEFAULT_POLICY, _DEFAULT_BUDGET = Policy.model_construct(), Budget.model_construct()
_recent_specs: dict[int, tuple[Any, dict[str, ToolSpec]]] = {}


def _compiled(tools: Any) -> dict[str, ToolSpec]:
    """A runtime gives all its runs the same list, so they share its validators. An entry keeps its list's id in use."""
    entry = _recent_specs.get(id(tools))
    if entry is None:
        if len(_recent_specs) >= 16:
            _recent_specs.clear()
        entry = _recent_specs[id(tools)] = (tools, {data["name"]: ToolSpec.from_dict(data) for data in tools})
    return entry[1]


class RunConfig:
    def __init__(self, state: RunState) -> None:
        setup = state.setup
        self.specs = _compiled(setup.get("tools", ()))
        limits = {**setup.get("budget", {}), **state.raised_limits}
        self.policy = Policy.model_validate(setup["policy"]) if setup.get("policy") else DEFAULT_POLICY
        self.budget = Budget.model_validate(limits) if limits else _DEFAULT_BUDGET
        self.principal = requester(state)
        self.folder: str = setup.get("folder", "/")
        self.versioned = {"file", "git", *setup.get("schemes", ())}
        self.probed: set[str] = set(setup.get("probes", ()))
        self.resolving: set[str] = set(setup.get("resolving", ()))  # tools whose validators may change arguments
        # By tool, what its partial binds and conditions read. A runtime with no policy does not know what rules read.
        first, latest = state.first_setup.get("bound", {}), setup.get("bound", {})
        self.bound: dict[str, Json] = {tool: first.get(tool, {}) | latest.get(tool, {}) for tool in first | latest}
        self.planners: list[str] = setup.get("planners", [])
        self.workers: dict[str, list[str]] = setup.get("workers", {})  # the tools that each is limited to

    def for_conditions(self, tool: str, requested: Json | None, arguments: Json) -> Json:
        """A call's arguments as rules and criteria read them."""
        readable: Json = arguments if requested is None else with_numbers_as_given(requested, arguments)
        return self.bound[tool] | readable if tool in self.bound else readable


@dataclass(slots=True)
class Queues:
    """Where each unfinished step or item waits. `scheduler.rebuild` derives all of it from the state."""

    priority: dict[str, float] = field(default_factory=dict)  # by step
    blockers: dict[str, int] = field(default_factory=dict)  # for each step not yet ended, how many it still waits for
    activatable: deque[Node] = field(default_factory=deque)  # all that they wait for has ended
    ready: list[tuple[float, int, int, str]] = field(default_factory=list)  # a heap of tasks for the gate
    timers: list[tuple[float, str]] = field(default_factory=list)  # a heap of tasks that wait to try again
    parked: list[Task] = field(default_factory=list)  # until some call ends
    failed: list[Task] = field(default_factory=list)  # required steps, for a planner to repair
    open_steps: list[Node] = field(default_factory=list)  # for a planner to expand
    # By for_each step:
    lists: dict[str, list[Any]] = field(default_factory=dict)
    items_due: dict[str, deque[Task]] = field(default_factory=dict)  # held back by its max_parallel
    items_left: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Indexes:
    """What the gate looks up about the plan. It is derived with the queues."""

    watched: dict[str, frozenset[str]] = field(default_factory=dict)  # by step: what it or its ancestors read
    touches: Touches = field(default_factory=Touches)
    pending_effects: dict[Fact, list[Call]] = field(default_factory=dict)  # of calls whose tasks have not ended
    outdated_bases: dict[str, str | None] = field(default_factory=dict)  # by step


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

    def new_ticket(self) -> int:
        self.last_ticket += 1
        return self.last_ticket


class TurnContext:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.now = 0.0
        self.events: list[Event] = []  # of this turn
        self.commands: list[Command] = []
        self.queues, self.indexes = Queues(), Indexes()
        self.queues_dirty = True  # they must be rebuilt before they are read
        self.on_hold = False  # a request about the whole run is open
        self.outstanding = Outstanding()
        self.call_index = CallIndex(state)

    @cached_property
    def config(self) -> RunConfig:
        return RunConfig(self.state)

    @cached_property
    def graph(self) -> Graph:
        return Graph(Plan.model_validate(self.state.plan.document()))  # with no plan yet, an empty one

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return _bound(self.graph.plan.inputs, self.state.objective.inputs)

    @cached_property
    def callers_inputs(self) -> dict[str, Any]:
        """As whoever started the run gave and declared them: no planner has had a hand in these."""
        return _bound(self.state.plan.callers_declarations, self.state.started.inputs or {})

    @cached_property
    def cleanup(self) -> set[str]:
        """Steps that are meant to run whatever became of the others. The plan no longer changes once this is needed."""
        nodes = self.graph.nodes.values()
        marked = [
            n.id
            for n in nodes
            if (n.step.after and not self.state.plan.steps[n.id].appended) or (n.when and n.when.uses("states"))
        ]
        return self.graph.downstream(marked)

    @cached_property
    def planners_steps(self) -> set[str]:
        """The steps that a planner wrote, and those that follow one."""
        return self.graph.downstream([id for id, step in self.state.plan.steps.items() if step.proposed])

    def results_without(self, hidden: set[str]) -> Mapping[str, Any]:
        return _Results(self.state.plan.steps, hidden)

    def invalidate(self, *cached: str) -> None:
        for name in cached:
            self.__dict__.pop(name, None)
        self.queues_dirty = True

    def emit(self, event: Event) -> None:
        self.events.append(event)
        apply(self.state, event)

    def open_request(self, topic: Topic, message: str, **fields: Any) -> None:
        id, rules = f"{self.state.id}-{len(self.state.requests.all) + 1}", TOPICS[topic]
        self.emit(RequestOpened(id, rules.kind, topic, message, **fields))
        self.queues_dirty |= rules.stops_calls

    def make_ready(self, task: Task) -> None:
        if task.not_before > self.now:
            heapq.heappush(self.queues.timers, (task.not_before, task.key))
        else:
            rank = self.graph.nodes[task.step].rank
            heapq.heappush(self.queues.ready, (-self.queues.priority[task.step], rank, task.index or 0, task.key))

    def abandons(self, step: str) -> bool:
        """Whether the run is stopping in a way that leaves this step out."""
        stopping = self.state.stopping
        if self.state.ended or stopping is None:
            return self.state.ended is not None
        return stopping.mode != "drain" and (stopping.mode != "cleanup" or step not in self.cleanup)

    def waits_on(self, topics: Container[str]) -> bool:
        """Whether a request about the whole run is open, on one of these topics."""
        return any(request.opened.topic in topics for request in self.state.requests.open_about_the_run.values())

    def lookup(self, reference: Reference, item: Any = None) -> Any:
        for path in reference.paths:
            if path.root == "item":
                return path.follow(item)
            if path.root == "inputs":
                try:
                    return path.follow(self.inputs)
                except MissingValue:
                    if path is reference.paths[-1]:
                        raise
            elif (step := self.state.plan.steps[path.root]).state == "succeeded":
                return path.follow(step.result) if path.segments else step.result
        raise NoAlternative(f"no step that {reference} names has succeeded")

    def lookup_or_null(self, reference: Reference) -> Any:
        """For outputs, where a branch that was not taken is no fault."""
        try:
            return self.lookup(reference)
        except NoAlternative:
            return None

    def variables(self, **more: Any) -> dict[str, Any]:
        steps = self.state.plan.steps
        return {"inputs": self.inputs, "steps": _Results(steps), "states": _States(steps), **more}


def _bound(declared: Mapping[str, dict[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in bind_inputs(declared, given)[0].items() if is_known(value)}


class _States(Mapping[str, Any]):
    def __init__(self, steps: dict[str, Task], hidden: Container[str] = ()) -> None:
        self.steps, self.hidden = steps, hidden

    def __getitem__(self, id: str) -> Any:
        return self.steps[id].state

    def __iter__(self) -> Iterator[str]:
        return (id for id in self.steps if id in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Results(_States):
    def __getitem__(self, id: str) -> Any:
        if self.steps[id].state != "succeeded" or id in self.hidden:
            raise KeyError(id)
        return self.steps[id].result
