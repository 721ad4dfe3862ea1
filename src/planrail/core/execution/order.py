"""The order of tasks, across bodies, items and rounds."""

from planrail.core import scopes
from planrail.core.state import Task
from planrail.core.turn import TurnContext


def comes_before(turn: TurnContext, first: Task, second: Task) -> bool:
    """Whether the second starts only once the first has ended. Items of a list are independent, and rounds are not."""
    for one, other in zip(scopes.lineage(first), scopes.lineage(second), strict=False):
        node = turn.node_of(one)
        if one.step != other.step:
            return turn.graph.holding(node).precedes(node, turn.node_of(other))
        if one.index != other.index:
            return node.step.repeat is not None and (one.index or 0) < (other.index or 0)
    return False
