"""Language Agent Tree Search (Zhou and others, 2023): Monte Carlo tree search, with a reflection on each failure."""

import math

from planrail.core.planner_api import OutOfBudget
from planrail.search.explorer import DEFAULT_CALLS, Explorer, Problem, ranked, require_whole
from planrail.search.tree import Found, Node


async def lats(
    problem: Problem,
    *,
    branch: int = 3,
    depth: int = 5,
    rollouts: int = 30,
    exploration: float = 1.0,
    max_calls: int = DEFAULT_CALLS,
    seconds: float | None = None,
) -> Found:
    """Selects a leaf by UCT, expands it, rolls out along the best children, and backs the last value up."""
    require_whole(branch=branch, depth=depth, rollouts=rollouts)
    explorer = Explorer(problem, max_calls, seconds)
    exhausted: set[Node] = set()

    def open_children(node: Node) -> list[Node]:
        return [child for child in node.children or () if child not in exhausted]

    def uct(node: Node) -> float:
        """The upper confidence bound. The node's own value counts as a first visit."""
        visits = node.visits + 1
        mean = (node.reward + (node.value or 0)) / (node.visits + 1)
        return mean + exploration * math.sqrt(math.log(node.parents[0].visits + 1) / visits)

    async def search() -> None:
        await explorer.stop_if_done([explorer.root])
        for _ in range(rollouts):
            node = explorer.root
            while node.children is not None:
                node = max(open_children(node), key=uct)
            while node.depth < depth and (children := await explorer.expand(node, branch)):
                node = ranked(children)[0]
            for ancestor in reversed(node.path):
                ancestor.visits = ancestor.visits + 1
                ancestor.reward = ancestor.reward + (node.value or 0)
                if not open_children(ancestor):
                    exhausted.add(ancestor)
            if explorer.root in exhausted:
                return
            if hasattr(problem, "reflect"):
                await explorer.call("reflect", [ancestor.state for ancestor in node.path])
        raise OutOfBudget("rollouts")

    return await explorer.finish(search())
