"""Taint tracking: the labels that a step's arguments take on from the data that they were made of."""

from planrail.checks.risk import labelled_arguments
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.graph import Node
from planrail.plans.references import references
from planrail.policy.labels import Label, merge_labels


def labels_of(turn: TurnContext, task: Task) -> list[Label]:
    """In a conversation, all that the caller had been told when it asked."""
    return task.taint if turn.state.conversation else argument_labels(turn, turn.graph.nodes[task.step])


def names_of_labelled(turn: TurnContext, task: Task) -> list[str]:
    """The arguments that carry the task's labels."""
    plan = turn.state.plan
    if turn.state.conversation:
        return list(plan.definitions[task.key]["arguments"])
    is_tainted = bool(plan.steps[task.step].taint or any(plan.planners_declarations.values()))
    return labelled_arguments(
        turn.graph.nodes[task.step], is_tainted, lambda id: id in plan.steps and plan.steps[id].labels
    )


def argument_labels(turn: TurnContext, node: Node) -> list[Label]:
    plan = turn.state.plan
    labels = plan.steps[node.id].taint
    for id in node.sources:
        if plan.steps[id].labels:
            labels = merge_labels(labels, plan.steps[id].labels)
    declared, given = plan.planners_declarations, turn.state.objective.inputs
    if declared and any(declared.values()):  # an input's default is its author's writing too
        for reference in references([node.arguments, node.for_each, node.output]):
            for path in (path for path in reference.paths if path.root == "inputs"):
                names = [name for name in declared if path.segments[:1] in ((), (name,))]
                labels = merge_labels(labels, *(declared[name] for name in names if name not in given))
    return labels
