"""What a search can cost, before it starts."""

import inspect
from collections.abc import Callable
from typing import Any

from planrail.errors import InputError
from planrail.search.mcts import lats
from planrail.search.thoughts_tree import beam, depth_first


def most_calls(method: Callable[..., Any], **options: Any) -> int:
    """Returns the most calls of the problem that `method(problem, **options)` can make."""
    try:
        given = inspect.signature(method).bind(None, **options)
    except TypeError as error:
        raise InputError(f"{method.__name__} cannot take these options: {error}.", "Check their names.") from None
    given.apply_defaults()
    branch, depth, limit = (int(given.arguments[name]) for name in ("branch", "depth", "max_calls"))
    if method not in (beam, depth_first, lats):
        return limit  # a graph's size is the problem's to decide
    widest = given.arguments.get("width") or given.arguments.get("rollouts") or limit
    expansions = 0
    level = 1
    for _ in range(min(depth, limit)):
        expansions = expansions + level
        level = min(level * branch, widest)
    return min(expansions * (1 + branch) + int(given.arguments.get("rollouts", 0)), limit)
