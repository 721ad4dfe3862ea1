"""Taint tracking: the labels that a step's arguments take on from the data that they were made of."""

from planrail.core.turn import TurnContext
from planrail.plans.graph import Node
from planrail.plans.references import references
from planrail.policy.rules import Label, merge_labels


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
