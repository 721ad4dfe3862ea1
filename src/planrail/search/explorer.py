"""What every search shares: the problem's interface, the budget, and values that are worked out once."""

import asyncio
import inspect
import itertools
import math
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any, Protocol

from planrail.core.planner_api import OutOfBudget
from planrail.errors import InputError
from planrail.search.tree import Found, Node
from planrail.text import brief

DEFAULT_CALLS = 200
_AT_ONCE = 8


class Problem(Protocol):
    """A search problem. Each method may be async. It may also have `admit(state)`, `key(state)` and `reflect(path)`."""

    start: Any

    def propose(self, state: Any, n: int, /) -> Any:
        """Returns up to n states that follow this one, from one call."""

    def evaluate(self, state: Any, /) -> Any:
        """Says how promising the state is: the higher the better, and for LATS from 0 to 1."""

    def done(self, state: Any, /) -> Any:
        """Whether the state is a solution. This must be cheap, since it is not counted."""


class _Solved(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


async def maybe_await(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def require_whole(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and not (isinstance(number, int) and number > 0):
            raise InputError(f"{name} cannot be {number!r}.", "Give a whole number above 0.")


class Explorer:
    """The bookkeeping of one search: its nodes, their cached values, and its budget of calls and time."""

    def __init__(self, problem: Any, max_calls: int, seconds: float | None) -> None:
        require_whole(max_calls=max_calls)
        if lacking := [name for name in ("start", "propose", "evaluate", "done") if not hasattr(problem, name)]:
            raise InputError(f"The problem has no {lacking[0]}.", "It needs start, propose, evaluate and done.")
        self.problem = problem
        self.calls = 0
        self._max_calls = max_calls
        self._seconds = None if seconds is None else max(seconds, 0)
        self.nodes: list[Node] = []
        self.root = self.add(problem.start)
        self.answers: list[Node] | None = None  # where only some nodes answer the whole problem
        self._values: dict[Any, float] = {}
        self._depths = {self.key(self.root): 0}

    def key(self, node: Node) -> Any:
        return self.problem.key(node.state) if hasattr(self.problem, "key") else node

    def add(self, state: Any, *parents: Node) -> Node:
        node = Node(len(self.nodes), state, parents, 1 + max((parent.depth for parent in parents), default=-1))
        self.nodes.append(node)
        return node

    async def call(self, method: str, *arguments: Any) -> Any:
        await asyncio.sleep(0)  # or a problem with no awaits of its own could never be cancelled
        if self.calls >= self._max_calls:
            raise OutOfBudget("max_calls")
        self.calls += 1
        return await maybe_await(getattr(self.problem, method)(*arguments))

    async def admitted(self, states: Iterable[Any], n: int) -> list[Any]:
        if isinstance(states, str) or not isinstance(states, Iterable):
            raise InputError(
                f"The problem gave {brief(states)} in place of states.", "Return a list, which may be empty."
            )
        admit = getattr(self.problem, "admit", lambda _: True)
        return [state for state in itertools.islice(states, n) if await maybe_await(admit(state))]

    async def expand(self, node: Node, n: int, floor: float | None = None) -> list[Node]:
        """Returns the node's new children, valued, in the order proposed. States already reached are skipped."""
        node.kept = True
        node.children = []
        for state in await self.admitted(await self.call("propose", node.state, n), n):
            child = self.add(state, node)
            if self._depths.get(self.key(child), math.inf) <= child.depth:
                self.nodes.pop()
            else:
                self._depths[self.key(child)] = child.depth
                node.children.append(child)
        await self.stop_if_done(node.children)
        await self.score(node.children)
        await self.stop_if_done(ranked(node.children))  # a problem may know only once it has valued a state
        node.children = [child for child in node.children if floor is None or (child.value or 0) >= floor]
        return node.children

    async def stop_if_done(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if await maybe_await(self.problem.done(node.state)):
                raise _Solved(node)

    async def score(self, nodes: Sequence[Node]) -> None:
        fresh = list({self.key(node): node for node in nodes if self.key(node) not in self._values}.values())
        try:
            for first in range(0, len(fresh), _AT_ONCE):
                batch = map(self._evaluate, fresh[first : first + _AT_ONCE])
                for error in await asyncio.gather(*batch, return_exceptions=True):
                    if error is not None:
                        raise error
        finally:
            for node in nodes:
                node.value = self._values.get(self.key(node))

    async def _evaluate(self, node: Node) -> None:
        value = await self.call("evaluate", node.state)
        if not isinstance(value, int | float) or math.isnan(value):
            raise InputError(f"evaluate gave {brief(value)}.", "Return a number.")
        self._values[self.key(node)] = float(value)

    async def finish(self, search: Awaitable[None]) -> Found:
        """Awaits the search within its time limit, and reports the solution or the best node so far."""
        limit = None
        clock = asyncio.timeout(self._seconds)
        try:
            async with clock:
                await search
        except TimeoutError:
            if not clock.expired():  # the problem's own
                raise
            limit = "seconds"
        except _Solved as solved:
            return Found("solved", solved.node, self.nodes, self.calls)
        except OutOfBudget as error:
            limit = error.limit
        valued = [node for node in (self.nodes if self.answers is None else self.answers) if node.value is not None]
        best = max(valued, key=lambda node: (node.value or 0, node.depth), default=self.root)
        return Found("out_of_budget" if limit else "exhausted", best, self.nodes, self.calls, limit)


def ranked(nodes: Iterable[Node]) -> list[Node]:
    """Sorts nodes by value, the best first, with ties in the order given."""
    return sorted(nodes, key=lambda node: -(node.value or 0))
