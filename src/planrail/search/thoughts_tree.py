"""Tree of Thoughts (Yao and others, 2023): breadth-first with a beam, and depth-first with backtracking."""

from planrail.search.explorer import DEFAULT_CALLS, Explorer, Problem, ranked, require_whole
from planrail.search.tree import Found


async def beam(
    problem: Problem,
    *,
    width: int = 3,
    branch: int = 3,
    depth: int = 5,
    floor: float | None = None,
    max_calls: int = DEFAULT_CALLS,
    seconds: float | None = None,
) -> Found:
    """Keeps the `width` best states of each level. One valued below `floor` is pruned."""
    require_whole(width=width, branch=branch, depth=depth)
    explorer = Explorer(problem, max_calls, seconds)

    async def search() -> None:
        level = [explorer.root]
        await explorer.stop_if_done(level)
        while level and level[0].depth < depth:
            level = ranked([child for node in level for child in await explorer.expand(node, branch, floor)])[:width]
            for node in level:
                node.kept = True

    return await explorer.finish(search())


async def depth_first(
    problem: Problem,
    *,
    branch: int = 3,
    depth: int = 5,
    floor: float | None = None,
    max_calls: int = DEFAULT_CALLS,
    seconds: float | None = None,
) -> Found:
    """Follows the best child, and backs up from a dead end, from `depth`, or when all children are below `floor`."""
    require_whole(branch=branch, depth=depth)
    explorer = Explorer(problem, max_calls, seconds)

    async def search() -> None:
        stack = [explorer.root]
        await explorer.stop_if_done(stack)
        while stack:
            node = stack.pop()
            if node.depth < depth:
                stack += reversed(ranked(await explorer.expand(node, branch, floor)))

    return await explorer.finish(search())
