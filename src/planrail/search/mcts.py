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
    explorer, spent = Explorer(problem, max_calls, seconds), set[Node]()

    def open_children(node: Node) -> list[Node]:
        return [child for child in node.children or () if child not in spent]

    def uct(node: Node) -> float:
        """Its own value counts as a first visit."""
        visits, mean = node.visits + 1, (node.reward + (node.value or 0)) / (node.visits + 1)
        return mean + exploration * math.sqrt(math.log(node.parents[0].visits + 1) / visits)

    async def search() -> None:
        await explorer.stop_if_done([explorer.root])
        for _ in range(rollouts):
            node = explorer.root
            while node.children is not None:
                node = max(open_children(node), key=uct)
            while node.depth < depth and (children := await explorer.expand(node, branch)):
                node = ranked(children)[0]
            for above in reversed(node.path):
                above.visits, above.reward = above.visits + 1, above.reward + (node.value or 0)
                if not open_children(above):
                    spent.add(above)
            if explorer.root in spent:
                return
            if hasattr(problem, "reflect"):
                await explorer.call("reflect", [above.state for above in node.path])
        raise OutOfBudget("rollouts")

    return await explorer.finish(search())
