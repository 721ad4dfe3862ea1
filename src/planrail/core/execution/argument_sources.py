"""Where a step's arguments came from: a person, another step's result, or a planner's own writing."""

from typing import Any

from planrail import values
from planrail.checks.risk import is_stated
from planrail.core import scopes
from planrail.core.state import RunState, Task
from planrail.core.turn import TurnContext
from planrail.plans.graph import paths_in
from planrail.plans.references import Computed, Path
from planrail.text import brief

UNSOURCED = "written by the planner; in neither the goal nor the inputs"


def _said(state: RunState) -> dict[str, str]:
    """All that people have told the run, by where they said it."""
    return {
        "the goal": state.objective.goal,
        **{f"the input {name}": values.dumps(value) for name, value in state.objective.inputs.items()},
        "a constraint": " ".join(state.objective.constraints),
        "an answer": values.dumps([answer["answer"] for answer in state.objective.answers]),
    }


def outdated_basis(turn: TurnContext, id: str) -> str | None:
    """A step whose result has changed since a planner read it and wrote values of its own into this one."""
    known = turn.indexes.outdated_bases
    if id not in known:
        known[id] = _outdated_basis(turn, turn.state.plan.steps[id])
    return known[id]


def _outdated_basis(turn: TurnContext, step: Task) -> str | None:
    state, graph = turn.state, turn.graph
    if not (step.proposed and step.went_stale):
        return None
    node = graph.nodes[step.key]
    nodes = [node, *(inner for body in (node.body.with_bodies() if node.body else ()) for inner in body.order)]
    written = [[each.arguments if each.step.ask is None else None, each.for_each] for each in nodes]
    written += [each.expression.constants for each in (*nodes, *graph.computes_behind(node)) if each.expression]
    stated = " ".join([*_said(state).values(), *state.objective.inputs])
    if not _holds_a_boolean(written) and is_stated(written, stated):
        return None
    for id, results in state.resources.stale_results.items():
        if id in graph.nodes and graph.precedes(graph.nodes[id], node):
            now = state.plan.steps[id].result
            if any(step.written_in in old.versions and old.result != now for old in results):
                return id
    return None


def _holds_a_boolean(template: Any) -> bool:
    """No text can be shown to state one."""
    if isinstance(template, dict | list):
        return any(map(_holds_a_boolean, template.values() if isinstance(template, dict) else template))
    return _holds_a_boolean(template.expression.constants) if type(template) is Computed else type(template) is bool


def sources(turn: TurnContext, task: Task, arguments: dict[str, Any]) -> dict[str, str]:
    state, node, said = turn.state, turn.node_of(task), _said(turn.state)
    stated = " ".join([*said.values(), *state.objective.inputs])

    is_proposed = state.plan.steps[task.root].proposed

    def origin(path: Path, at: Task) -> str:
        if path.root == "item" and (item := scopes.item_at(at)):
            loop = turn.node_of(item)
            if loop.step.repeat:
                return f"round {item.index} of {loop.id}"
            listed = origins(loop.for_each, state.plan.step_of(item))
            return f"item {item.index} of {', '.join(listed) or 'the list in the plan'}"
        if path.root == "inputs":
            name = path.segments[0] if path.segments else "set"
            if sub_plan := scopes.sub_plan_at(at):
                given = origins(turn.node_of(sub_plan).arguments.get(name), sub_plan)
                return f"the input {name} of {sub_plan.key}, from {', '.join(given) or 'the plan'}"
            is_invented = name in state.plan.planners_declarations and name not in state.objective.inputs
            return f"a default that the planner wrote for the input {name}" if is_invented else f"the input {name}"
        step = scopes.steps_at(state.plan, at)[path.root]
        marks = sorted({label for label, _ in step.labels})
        marks += ["written by the model"] if "ask" in state.plan.definition_of(step) else []
        is_a_literal = turn.node_of(step).expression and not turn.node_of(step).data
        marks += ["written by the planner"] if is_a_literal and state.plan.steps[step.root].proposed else []
        return f"{path} ({', '.join(marks)})" if marks else str(path)

    def origins(template: Any, at: Task = task) -> list[str]:
        return list(dict.fromkeys(origin(path, at) for path in paths_in(template)))

    def source(name: str) -> str:
        if name in (task.edits or ()):
            return "an approver's edit"
        if name not in node.arguments:
            return "the tool's default"
        found = origins(node.arguments[name])
        if is_proposed and not is_stated(node.arguments[name], stated):
            return ", ".join([*found, UNSOURCED])
        if found or not is_proposed:
            return ", ".join(found) or "the plan"
        return next((at for at, text in said.items() if is_stated(node.arguments[name], text)), "the goal and inputs")

    found = {name: source(name) for name in arguments}
    for name, requested in (task.fixed.requested if task.fixed else {}).items():
        if name in arguments and values.digest(requested) != values.digest(arguments[name]):
            found[name] += f"; the tool's own types made it from {brief(requested, 72)}"
    return found
