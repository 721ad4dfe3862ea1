"""What the core's modules share while they handle a turn: the state, its compiled setup, and the queues.

Nothing here is stored. `scheduling.rebuild` derives the queues from the state, after a restart or any larger change.
"""

import heapq
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planrail.checks.arguments import bind_inputs
from planrail.checks.dependencies import Touches
from planrail.core.call_equality import CallIndex, with_numbers_as_given
from planrail.core.commands import Command
from planrail.core.events import Event, Json, RequestOpened
from planrail.core.fold import APPLY
from planrail.core.principals import requester
from planrail.core.state import Call, RunState, Task
from planrail.plans.document import Plan
from planrail.plans.facts import Atom, Fact
from planrail.plans.graph import Graph, Node
from planrail.plans.references import MissingValue, Reference, is_known
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.tools.spec import ToolSpec

# An open request on one of these is about the whole run, so nothing new starts meanwhile.
RUN_TOPICS = frozenset(["plan", "budget", "planner", "evidence", "probe", "model"])


class NoAlternative(LookupError):
    """None of the steps that a reference names has succeeded."""


@dataclass(slots=True)
class Claim:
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


class Setup:
    def __init__(self, state: RunState) -> None:
        setup = state.setup
        self.specs = _compiled(setup.get("tools", ()))
        limits = {**setup.get("budget", {}), **state.raised}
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


class Work:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.now = 0.0
        self.events: list[Event] = []
        self.commands: list[Command] = []
        self.outdated = True  # the queues must be rebuilt
        self.on_hold = False  # a request on one of RUN_TOPICS is open
        self.last_ticket = 0
        self.tickets: dict[int, Claim] = {}
        self.fact_ticket: int | None = None
        self.undo_ticket: int | None = None
        self.fresh_facts: set[Atom] = set()
        self.reconciling: set[int] = set()
        self.reconciled: set[int] = set()
        self.stopped_calls: set[int] = set()
        self.planner_turn: int | None = None  # the question that this driver has out
        self.call_index = CallIndex(state)
        self.clear_queues()

    def clear_queues(self) -> None:
        self.priority: dict[str, float] = {}
        self.blockers: dict[str, int] = {}  # for each step not yet ended, how many it still waits for
        self.openable: deque[Node] = deque()
        self.ready: list[tuple[float, int, int, str]] = []
        self.timers: list[tuple[float, str]] = []
        self.parked: list[Task] = []  # until some call ends
        self.failed: list[Task] = []
        self.open_steps: list[Node] = []
        self.lists: dict[str, list[Any]] = {}
        self.items_due: dict[str, deque[Task]] = {}
        self.items_left: dict[str, int] = {}
        self.watched: dict[str, frozenset[str]] = {}  # versioned resources that a step or its ancestors read
        self.touches = Touches()
        self.pending_effects: dict[Fact, list[Call]] = {}  # of calls whose tasks have not ended
        self.outdated_bases: dict[str, str | None] = {}  # by step

    @cached_property
    def setup(self) -> Setup:
        return Setup(self.state)

    @cached_property
    def graph(self) -> Graph:
        return Graph(Plan.model_validate(self.state.document()))  # with no plan yet, an empty one

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return _bound(self.graph.plan.inputs, self.state.inputs)

    @cached_property
    def callers_inputs(self) -> dict[str, Any]:
        """As whoever started the run gave and declared them: no planner has had a hand in these."""
        return _bound(self.state.callers_declarations, self.state.started.inputs or {})

    @cached_property
    def cleanup(self) -> set[str]:
        """Steps that are meant to run whatever became of the others. The plan no longer changes once this is needed."""
        nodes = self.graph.nodes.values()
        marked = [
            n.id
            for n in nodes
            if (n.step.after and not self.state.steps[n.id].appended) or (n.when and n.when.uses("states"))
        ]
        return self.graph.downstream(marked)

    @cached_property
    def planners_steps(self) -> set[str]:
        """The steps that a planner wrote, and those that follow one."""
        return self.graph.downstream([id for id, step in self.state.steps.items() if step.proposed])

    def results_without(self, hidden: set[str]) -> Mapping[str, Any]:
        return _Results(self.state.steps, hidden)

    def forget(self, *cached: str) -> None:
        for name in cached:
            self.__dict__.pop(name, None)
        self.outdated = True

    def emit(self, event: Event) -> None:
        self.events.append(event)
        APPLY[type(event)](self.state, event)

    def ask(self, kind: Any, topic: str, message: str, **fields: Any) -> None:
        self.emit(RequestOpened(f"{self.state.id}-{len(self.state.requests) + 1}", kind, topic, message, **fields))
        self.outdated |= topic in RUN_TOPICS

    def new_ticket(self) -> int:
        self.last_ticket += 1
        return self.last_ticket

    def make_ready(self, task: Task) -> None:
        if task.not_before > self.now:
            heapq.heappush(self.timers, (task.not_before, task.key))
        else:
            rank = self.graph.nodes[task.step].rank
            heapq.heappush(self.ready, (-self.priority[task.step], rank, task.index or 0, task.key))

    def abandons(self, step: str) -> bool:
        """Whether the run is stopping in a way that leaves this step out."""
        stopping = self.state.stopping
        if self.state.ended or stopping is None:
            return self.state.ended is not None
        return stopping.mode != "drain" and (stopping.mode != "cleanup" or step not in self.cleanup)

    def waits_on(self, topics: frozenset[str] | set[str]) -> bool:
        return any(request.opened.topic in topics for request in self.state.open_requests.values())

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
            elif (step := self.state.steps[path.root]).state == "succeeded":
                return path.follow(step.result) if path.segments else step.result
        raise NoAlternative(f"no step that {reference} names has succeeded")

    def lookup_or_null(self, reference: Reference) -> Any:
        """For outputs, where a branch that was not taken is no fault."""
        try:
            return self.lookup(reference)
        except NoAlternative:
            return None

    def variables(self, **more: Any) -> dict[str, Any]:
        steps = self.state.steps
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
