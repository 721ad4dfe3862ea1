"""Graph of Thoughts (Besta and others, 2023): split a problem, solve the parts, merge them, and refine the result."""

from typing import Any

from planrail.errors import InputError
from planrail.search.explorer import DEFAULT_CALLS, Explorer, Problem, ranked, require_whole
from planrail.search.tree import Found, Node


async def graph_of_thoughts(
    problem: Problem,
    *,
    branch: int = 3,
    depth: int = 5,
    refinements: int = 1,
    max_calls: int = DEFAULT_CALLS,
    seconds: float | None = None,
) -> Found:
    """Searches a problem that may also have `split(state)`, `merge(whole, solved_parts, n)` and `refine(state, n)`.

    Parts with equal `key`s, or else equal `repr`s, are solved once.
    """
    require_whole(branch=branch, depth=depth)
    if hasattr(problem, "split") and not hasattr(problem, "merge"):
        raise InputError("The problem can split, and cannot merge.", "Add merge(whole, solved_parts, n).")
    explorer = Explorer(problem, max_calls, seconds)
    solved: dict[Any, Node | None] = {}
    answers = explorer.answers = []

    async def best_of(states: Any, parents: list[Node], is_whole: bool) -> Node | None:
        nodes = [explorer.add(state, *parents) for state in await explorer.admitted(states, branch)]
        if is_whole:
            answers.extend(nodes)
        await explorer.score(nodes)
        if is_whole:
            await explorer.stop_if_done(ranked(nodes))
        return ranked(nodes)[0] if nodes else None

    async def solve(state: Any, parent: Node | None) -> Node | None:
        key = problem.key(state) if hasattr(problem, "key") else repr(state)
        if key in solved:
            return solved[key]
        solved[key] = None  # a part that contains itself has no solution
        is_whole = parent is None
        node = explorer.add(state, parent) if parent else explorer.root
        parts = await explorer.call("split", state) if hasattr(problem, "split") and node.depth < depth else ()
        results = [await solve(part, node) for part in parts]
        if results and all(results):
            found = [result for result in results if result]
            merged = await explorer.call("merge", state, [result.state for result in found], branch)
            best = await best_of(merged, list(dict.fromkeys(found)), is_whole)
        else:
            best = await best_of(await explorer.call("propose", state, branch), [node], is_whole)
        for _ in range(refinements):
            if best is None or not hasattr(problem, "refine"):
                break
            better = await best_of(await explorer.call("refine", best.state, branch), [best], is_whole)
            if better is None or (better.value or 0) <= (best.value or 0):
                break
            best = better
        solved[key] = best
        return best

    async def search() -> None:
        await solve(problem.start, None)

    return await explorer.finish(search())
