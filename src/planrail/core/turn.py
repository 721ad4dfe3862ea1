"""What the core's modules share while they handle a turn: the state, what is derived from it, and the turn's output."""

import heapq
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from planrail.checks.arguments import A_LIST, bind_inputs, convert
from planrail.core import scopes
from planrail.core.call_equality import CallIndex
from planrail.core.commands import Command
from planrail.core.config import KnownTools, RunConfig
from planrail.core.conversation.provenance import HeardIndex
from planrail.core.events import Event, RequestClosed, RequestOpened, Topic
from planrail.core.fold import apply
from planrail.core.queues import Indexes, Outstanding, Queues, ReadyEntry
from planrail.core.state import RunState, Task
from planrail.core.topics import TOPICS
from planrail.plans.cel.functions import Work
from planrail.plans.document import Plan, Step
from planrail.plans.graph import Graph, Node
from planrail.plans.references import Computed, MissingValue, NoAlternative, Reference, build, fill, is_known, limited

_UNPLANNED = Node(Step.model_construct(id=""), "", "call", 0)


class TurnContext:
    def __init__(self, state: RunState, known_tools: KnownTools | None = None) -> None:
        self.state, self.known_tools = state, known_tools
        self.now = 0.0
        self.fixed_time: float | None = None  # what expressions take for `now`, in a machine that is not stored
        self.events: list[Event] = []  # of this turn
        self.computed = 0  # operations of `compute` steps in this turn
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
        return _UNPLANNED if self.state.conversation else self.graph.at(task.path)

    def results_without(self, hidden: set[str]) -> Mapping[str, Any]:
        return scopes.Results(self.state.plan.steps, hidden)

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
        if (task := self.state.plan.tasks.get(fields.get("task") or "")) and (
            source := self.state.plan.source_of(task)
        ):
            fields["details"] = {**(fields.get("details") or {}), "source": source}
        self.emit(RequestOpened(id, rules.kind, topic, message, **fields))
        self.queues_dirty |= rules.stops_calls

    def make_ready(self, task: Task) -> None:
        """Only a call waits for a slot, and passes the gate."""
        if task.not_before > self.now:
            heapq.heappush(self.queues.timers, (task.not_before, task.key))
        elif self.node_of(task).kind == "call":
            heapq.heappush(self.queues.ready, self.ready_entry(task))
        else:
            self.queues.activatable.append(task)

    def ready_entry(self, task: Task) -> ReadyEntry:
        """Earlier items go first, so that a body is finished for some before it is begun for all."""
        if task.scope is None:
            return -self.queues.priority[task.step], self.graph.nodes[task.step].rank, (task.index or 0,), task.key
        priority, rank, outer, _ = self.ready_entry(task.scope)
        return priority, rank, (*outer, self.node_of(task).rank, task.index or 0), task.key

    def abandons(self, task: Task) -> bool:
        """Whether the run is stopping in a way that leaves this out."""
        stopping = self.state.stopping
        if self.state.ended or stopping is None:
            return self.state.ended is not None
        return stopping.mode != "drain" and (stopping.mode != "cleanup" or not self._cleans_up(task))

    def _cleans_up(self, task: Task) -> bool:
        if task.scope is None:
            return task.step in self.cleanup
        node = self.node_of(task)
        return node.id in self.graph.holding(node).cleanup or self._cleans_up(task.scope)

    def waits_on(self, topics: Container[str]) -> bool:
        """Whether a request about the whole run is open, on one of these topics."""
        return any(request.opened.topic in topics for request in self.state.requests.open_about_the_run.values())

    def lookup(self, reference: Reference, at: Task | None = None) -> Any:
        """As the task `at` sees it, or else the plan's own steps."""
        for path in reference.paths:
            if path.root == "item":
                return path.follow(self._item_at(at))
            if path.root == "inputs":
                try:
                    return path.follow(self._inputs_at(at))
                except MissingValue:
                    if path is reference.paths[-1]:
                        raise
            elif (step := scopes.steps_at(self.state.plan, at)[path.root]).state == "succeeded":
                return path.follow(step.result) if path.segments else step.result
        raise NoAlternative(f"no step that {reference} names has succeeded")

    def lookup_or_null(self, reference: Reference, at: Task | None = None) -> Any:
        """For outputs, where a branch that was not taken is no fault."""
        try:
            return self.lookup(reference, at)
        except NoAlternative:
            return None

    def variables(self, at: Task | None = None, **more: Any) -> dict[str, Any]:
        steps = scopes.steps_at(self.state.plan, at)
        known = {"inputs": self._inputs_at(at), "steps": scopes.Results(steps), "states": scopes.States(steps)}
        known["errors"] = scopes.Errors(steps)
        if scopes.item_at(at):
            known["item"] = self._item_at(at)
        return {**known, "now": datetime.fromtimestamp(self.fixed_time or self.now, UTC), **more}

    def items_of(self, step: Task) -> Any:
        """What its for_each gives, which may be no list."""
        if step.key not in self.queues.lists:
            template = self.node_of(step).for_each
            self.queues.lists[step.key] = convert(template, build(template, partial(self.lookup, at=step)), A_LIST)
        return self.queues.lists[step.key]

    def _item_at(self, at: Task | None) -> Any:
        if (task := scopes.item_at(at)) is None or task.index is None:
            return None
        step = self.state.plan.step_of(task)
        return task.item if self.node_of(step).step.repeat else self.items_of(step)[task.index]

    def arguments_of(self, task: Task) -> dict[str, Any]:
        """Of a sub-plan or a wait. A call's go by its tool's schema."""
        lookup = partial(self.lookup, at=task)
        counted, work = limited(lookup), Work()
        templates = self.node_of(task).arguments.items()
        return {name: fill(part, lookup if type(part) is Computed else counted, work) for name, part in templates}

    def _inputs_at(self, at: Task | None) -> dict[str, Any]:
        if (task := scopes.sub_plan_at(at)) is None:
            return self.inputs
        if task.key not in self.queues.inputs:
            body = self.node_of(task).body
            assert body
            self.queues.inputs[task.key] = _known_inputs(body.plan.inputs, self.arguments_of(task))
        return self.queues.inputs[task.key]


def _known_inputs(declared: Mapping[str, dict[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in bind_inputs(declared, given)[0].items() if is_known(value)}
