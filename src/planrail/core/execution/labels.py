"""Taint tracking: the labels that a step's arguments take on from the data that they were made of."""

from collections.abc import Iterable

from planrail.core import scopes
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.graph import THE_ERROR, paths_in
from planrail.plans.references import Path
from planrail.policy.labels import Label, merge_labels


def labels_of(turn: TurnContext, task: Task) -> list[Label]:
    """In a conversation, all that the caller had been told when it asked."""
    return task.taint if turn.state.conversation else argument_labels(turn, task)


def names_of_labelled(turn: TurnContext, task: Task) -> list[str]:
    """The arguments that carry the task's labels. All do if their author had read a labelled result."""
    plan = turn.state.plan
    if turn.state.conversation:
        return list(plan.definitions[task.key]["arguments"])
    is_tainted = plan.steps[task.root].taint or any(plan.planners_declarations.values())
    arguments = turn.node_of(task).arguments
    return [name for name, template in arguments.items() if is_tainted or labels_in(turn, task, paths_in(template))]


def argument_labels(turn: TurnContext, task: Task) -> list[Label]:
    """An item takes those of its list, even if it does not use `${item}`."""
    labels, node = turn.state.plan.steps[task.root].taint, turn.node_of(task)
    if node.data and (found := labels_in(turn, task, node.data)):
        labels = merge_labels(labels, found)
    if node.loops and (found := _of_the_item(turn, task)):
        labels = merge_labels(labels, found)
    if (outer := task.scope and scopes.item_at(scopes.inside(task.scope))) and (found := _of_the_item(turn, outer)):
        labels = merge_labels(labels, found)
    return labels


def labels_in(turn: TurnContext, at: Task, paths: Iterable[Path]) -> list[Label]:
    """Those on the values that these paths lead into, as the task sees them."""
    labels: list[Label] = []
    for path in paths:
        if path.root == "item":
            item = scopes.item_at(at)
            found = _of_the_item(turn, item) if item else []
        elif path.root == "inputs":
            found = _of_inputs(turn, at, path)
        elif path.segments == (THE_ERROR,):
            found = _of_its_error(turn, scopes.steps_at(turn.state.plan, at)[path.root])
        else:
            found = scopes.steps_at(turn.state.plan, at)[path.root].labels
        if found:
            labels = merge_labels(labels, found)
    return labels


def _of_its_error(turn: TurnContext, step: Task) -> list[Label]:
    """Its text may come from any step inside it, and quote whatever that one or its conditions read."""
    found = [step.labels]
    for task in (step, *step.inside()) if step.state == "failed" else ():
        found.append(task.labels)
        if task.state == "failed":
            node = turn.node_of(task)
            found += [argument_labels(turn, task), labels_in(turn, task, paths_in(node.conditions()))]
            if node.body and task.body is not None:
                found.append(labels_in(turn, scopes.inside(task), paths_in([node.body.output, *node.body.criteria])))
    return merge_labels(*found)


def _of_the_item(turn: TurnContext, task: Task) -> list[Label]:
    step, node = turn.state.plan.step_of(task), turn.node_of(task)
    labels = labels_in(turn, step, node.item_data)
    if node.step.repeat and task.index:
        return merge_labels(labels, task.taint)
    return labels


def _of_inputs(turn: TurnContext, at: Task, path: Path) -> list[Label]:
    def is_read(name: str) -> bool:
        return path.segments[:1] in ((), (name,))

    if sub_plan := scopes.sub_plan_at(at):
        arguments = turn.node_of(sub_plan).arguments
        return labels_in(turn, sub_plan, paths_in([arguments[name] for name in arguments if is_read(name)]))
    declared, given = turn.state.plan.planners_declarations, turn.state.objective.inputs
    # An input's default is its author's writing too.
    return (
        merge_labels(*(declared[name] for name in declared if is_read(name) and name not in given)) if declared else []
    )
