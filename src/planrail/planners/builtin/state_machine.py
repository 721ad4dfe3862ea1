"""A state machine as a planner: each state makes one call, and its result picks the next. It needs no model."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from planrail.core.planner_api import PlannerContext
from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.planners import decisions
from planrail.plans.conditions import ConditionError, compile_condition
from planrail.plans.document import Expression, Json, Name
from planrail.plans.references import parse, references
from planrail.plans.rewrite import renamed
from planrail.text import listed, suggest

_VARIABLES = ("inputs", "steps", "result")
FINISH, FAIL = "finish", "fail"


class Transition(Shape):
    to: Name
    when: Expression | None = None


class State(Shape):
    tool: str
    arguments: dict[str, Json] = Field(default_factory=dict)
    next: Annotated[list[Transition], BeforeValidator(lambda to: [{"to": to}] if isinstance(to, str) else to)]
    on_failure: Name = FAIL
    max_visits: int | None = Field(default=None, ge=1)
    on_limit: Name = FAIL

    @property
    def targets(self) -> list[str]:
        return [*(transition.to for transition in self.next), self.on_failure, self.on_limit]


class Machine(Shape):
    start: Name
    states: dict[Name, State]
    output: Json = None

    @model_validator(mode="after")
    def _always_ends(self) -> Self:
        if problem := next(self._problems(), None):
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        states = self.states
        known = [*self.states, FINISH, FAIL]
        if reserved := [name for name in (FINISH, FAIL, "inputs", "item") if name in states]:
            yield f'"{reserved[0]}" cannot be the name of a state. Rename it.'
        for target in (self.start, *(target for state in states.values() for target in state.targets)):
            if target not in known:
                yield f'There is no state "{target}". {suggest(target, known)}'
        for name, state in states.items():
            yield from _faults_of(name, state)
        for root in self.names_read("steps"):
            if root not in states:
                yield f'"{root}" names no state. {suggest(root, states)}'
        if unreached := [name for name in states if name not in self._reachable([self.start])]:
            yield f"Nothing leads to {listed(unreached)}. Add a transition, or remove it."
        for name, state in states.items():
            if FINISH not in self._reachable([name]) and all(transition.to != FAIL for transition in state.next):
                yield f'There is no way from "{name}" to finish. Add a transition to it.'
            if name in self._reachable(self._unbounded_targets(name), unbounded=True):
                yield f'"{name}" is in a loop with no bound. Give a state in that loop max_visits.'

    def names_read(self, kind: str) -> Iterator[str]:
        """Yields the names under `steps` or `inputs` that the machine's references and conditions read."""
        templates = parse([self.output, *(state.arguments for state in self.states.values())])
        for path in (path for reference in references(templates) for path in reference.paths):
            if path.root != "inputs" and kind == "steps":
                yield path.root
            elif path.root == kind:
                yield from map(str, path.segments[:1])
        for transition in (transition for state in self.states.values() for transition in state.next):
            if transition.when and "has(" not in transition.when:
                yield from compile_condition(transition.when, _VARIABLES).names(kind) or ()

    def _unbounded_targets(self, name: str) -> list[str]:
        """Lists where a state can lead any number of times. A bounded one ends up at its `on_limit`."""
        state = self.states[name]
        return [state.on_limit] if state.max_visits else state.targets

    def _reachable(self, names: list[str], *, unbounded: bool = False) -> list[str]:
        found = list(names)
        for name in found:
            if name in self.states:
                targets = self._unbounded_targets(name) if unbounded else self.states[name].targets
                found += [target for target in dict.fromkeys(targets) if target not in found]
        return found


def _faults_of(name: str, state: State) -> Iterator[str]:
    if not state.next or state.next[-1].when is not None:
        yield f'"{name}" has no way out if no condition holds. End its "next" with a transition that has no "when".'
    if state.on_failure == FINISH:
        yield f'"{name}" cannot finish on a failure. Lead it to a state that repairs it, or to fail.'
    for condition in (transition.when for transition in state.next if transition.when):
        try:
            compile_condition(condition, _VARIABLES)
        except ConditionError as error:
            yield f"`{condition}` cannot be used: {error}. Write CEL over inputs, steps and result."


class MachinePlanner:
    def __init__(self, given: Any) -> None:
        source = read_document(given) if isinstance(given, str | os.PathLike) else given
        self._machine = validated(Machine, source, "The state machine")

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger in ("amendment", "new_goal"):
            return decisions.give_up("A state machine cannot follow a change of goal or a constraint.")
        if context.refusals:
            return decisions.give_up(f"The state machine cannot go on. {context.diagnostics[0].message}")
        notes = decisions.notes_of(context)
        if not notes.get("path"):
            problem = next(self._mismatches(context), None)
            return decisions.give_up(problem) if problem else self._enter(self._machine.start, [], {})
        path = notes["path"]
        last = decisions.own_steps(context)[-1].id
        state = self._machine.states[path[-1]]
        step = context.steps[last]
        if step.state != "succeeded":
            return self._enter(state.on_failure, path, notes["ids"])
        ids = {**notes["ids"], path[-1]: last}  # each state's latest step that succeeded
        results = {name: context.steps[id].result for name, id in ids.items()}
        known = {"inputs": context.inputs, "steps": results, "result": step.result}
        try:
            taken = next(t for t in state.next if not t.when or compile_condition(t.when, _VARIABLES).holds(known))
        except ConditionError as error:
            return decisions.give_up(f'A condition of state "{path[-1]}" cannot be evaluated: {error}.')
        return self._enter(taken.to, path, ids)

    def _mismatches(self, context: PlannerContext) -> Iterator[str]:
        """Finds unknown inputs, tools and parameters before the first call, so that no run is left half done."""
        specs = {spec.name: spec for spec in context.tools}
        for name in self._machine.names_read("inputs"):
            if name not in context.inputs:
                yield f'The state machine needs the input "{name}". Pass --input {name}=…'
        for name, state in self._machine.states.items():
            if (spec := specs.get(state.tool)) is None:
                yield f'State "{name}" calls "{state.tool}", which is not a tool here. {suggest(state.tool, specs)}'
                continue
            if unknown := [key for key in state.arguments if spec.takes.child(key) is None]:
                yield f'State "{name}": {spec.name} has no parameter {listed(unknown)}.'
            if missing := [key for key in spec.takes.required if key not in state.arguments]:
                yield f'State "{name}": {spec.name} needs {listed(missing)}.'

    def _enter(self, name: str, path: list[str], ids: dict[str, str]) -> dict[str, Any]:
        why = ""
        state = self._machine.states.get(name)
        while state and state.max_visits and path.count(name) >= state.max_visits:
            why = f', since "{name}" has had its {state.max_visits} visits'
            name = state.on_limit
            state = self._machine.states.get(name)
        if name == FINISH:
            return {"decision": "finish", **renamed({"output": self._machine.output}, ids)}
        if state is None:
            return decisions.give_up(f'The state machine went from "{"".join(path[-1:])}" to fail{why}.')
        call = {"tool": state.tool, "again": True, **renamed({"arguments": state.arguments}, ids)}
        notes = {"path": [*path, name], "ids": ids}
        return {"decision": "tool_call", **call, "reason_summary": f'state "{name}"{why}', "notes": notes}
