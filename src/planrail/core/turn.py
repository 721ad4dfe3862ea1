"""What the core's modules share while they handle a turn: the state, what is derived from it, and the turn's output."""

import heapq
from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import Any

from planrail.checks.arguments import bind_inputs
from planrail.core.call_equality import CallIndex
from planrail.core.commands import Command
from planrail.core.config import KnownTools, RunConfig
from planrail.core.conversation.provenance import HeardIndex
from planrail.core.events import Event, RequestClosed, RequestOpened, Topic
from planrail.core.fold import apply
from planrail.core.queues import Indexes, Outstanding, Queues, ReadyEntry
from planrail.core.state import RunState, Task
from planrail.core.topics import TOPICS
from planrail.plans.document import Plan, Step
from planrail.plans.graph import Graph, Node
from planrail.plans.references import MissingValue, Reference, is_known

_UNPLANNED = Node(Step.model_construct(id=""), "", "call", 0)


class NoAlternative(LookupError):
    """None of the steps that a reference names has succeeded."""


class TurnContext:
    def __init__(self, state: RunState, known_tools: KnownTools | None = None) -> None:
        self.state, self.known_tools = state, known_tools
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
        return RunConfig(self.state, self.known_tools)

    @cached_property
    def graph(self) -> Graph:
        return Graph(Plan.model_validate(self.state.plan.document()))  # with no plan yet, an empty one

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return _known_inputs(self.state.plan.header.get("inputs", {}), self.state.objective.inputs)

    @cached_property
    def callers_inputs(self) -> dict[str, Any]:
        """As whoever started the run gave and declared them: no planner has had a hand in these."""
        return _known_inputs(self.state.plan.callers_declarations, self.state.started.inputs or {})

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

    @cached_property
    def heard(self) -> HeardIndex:
        return HeardIndex(self.state.conversation.heard if self.state.conversation else [])

    def node_of(self, task: Task) -> Node:
        """A conversation's calls are in no graph, and have no criteria of their own."""
        return _UNPLANNED if self.state.conversation else self.graph.nodes[task.step]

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
        if rules.about == "task":
            earlier = self.state.plan.tasks[fields["task"]].request
            if earlier and earlier.status == "open":  # a task waits for one request at a time
                self.emit(RequestClosed(earlier.id, "void: another question must be answered first"))
        self.emit(RequestOpened(id, rules.kind, topic, message, **fields))
        self.queues_dirty |= rules.stops_calls

    def make_ready(self, task: Task) -> None:
        if task.not_before > self.now:
            heapq.heappush(self.queues.timers, (task.not_before, task.key))
        else:
            heapq.heappush(self.queues.ready, self.ready_entry(task))

    def ready_entry(self, task: Task) -> ReadyEntry:
        return -self.queues.priority[task.step], self.graph.nodes[task.step].rank, task.index or 0, task.key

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


def _known_inputs(declared: Mapping[str, dict[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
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
