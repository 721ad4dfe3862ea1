"""Steps and items that use one resource in no fixed order. The gate asks too, for names that are known only then."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

from planrail.checks.report import Diagnostic
from planrail.checks.situation import ExpectedCall, Level, Position, Situation, at
from planrail.plans.flat_graph import entry_of
from planrail.plans.graph import Graph, Node
from planrail.plans.references import Unknown
from planrail.tools.resources import display, lineage
from planrail.tools.spec import ToolSpec

_Use = tuple[str, str, bool, bool]  # at or inside a place, whether it writes, and whether its tool refuses to share


class Touches:
    """Who uses each resource. A use inside a body also counts for the step that has the body, and for its item."""

    def __init__(self) -> None:
        self._steps: dict[tuple[str, _Use], int] = defaultdict(int)  # by scope, a bit mask over ranks
        self._items: dict[tuple[str, str, _Use], set[Any]] = defaultdict(set)  # by scope and step, at most two

    def add(self, position: Position, spec: ToolSpec, reads: list[Any], writes: list[Any]) -> None:
        for name in (*reads, *writes):
            exact, *folders = _places(name)
            for where, place in (("at", exact), *(("inside", folder) for folder in folders)):
                use = where, place, name in writes, spec.on_conflict == "refuse"
                for scope, node, index in position:
                    self._steps[scope, use] |= 1 << node.rank
                    if node.body and index is not None and len(self._items[scope, node.id, use]) < 2:
                        self._items[scope, node.id, use].add(index)

    def rivals(
        self, graph: Graph, position: Position, spec: ToolSpec, name: Any, is_write: bool
    ) -> Iterator[tuple[Level, Node]]:
        """The steps added so far that clash with this use and are not ordered before it, each with where they meet."""
        exact, *folders = _places(name)
        uses = [
            (where, place, writes, refuses)
            for where, place in (("inside", exact), *(("at", place) for place in (exact, *folders)))
            for writes, refuses in _clashing(is_write, spec.on_conflict == "refuse")
        ]
        for level in reversed(position):
            scope, node, index = level
            mask = 0
            for use in uses:
                mask |= self._steps.get((scope, use), 0)
            items = (self._items.get((scope, node.id, use), ()) for use in uses)
            if node.is_sequential or (node.body and not any(other != index for some in items for other in some)):
                mask &= ~(1 << node.rank)
            steps = graph.holding(node)
            mask = mask and mask & ~steps.ancestors[node.rank]
            while mask:
                mask ^= 1 << (rank := mask.bit_length() - 1)
                yield level, steps.order[rank]


def _places(name: Any) -> list[str]:
    return [str(name)] if type(name) is Unknown else list(lineage(name))


@cache
def _clashing(writes: bool, refuses: bool) -> list[tuple[bool, ...]]:
    return [other for other in product((True, False), repeat=2) if _clash(writes, refuses, *other)]


def _clash(writes: bool, refuses: bool, other_writes: bool, other_refuses: bool) -> bool:
    """Whether two uses conflict. Two writers must both agree to share; of a reader and a writer, one will do."""
    if writes and other_writes:
        return refuses or other_refuses
    return (writes or other_writes) and refuses and other_refuses


def write_conflicts(
    graph: Graph, flat: Graph, calls: list[ExpectedCall], situation: Situation, skips: list[int]
) -> Iterator[Diagnostic]:
    """`skips` goes by the ranks of the flat graph."""

    def causes(node: Node) -> int:
        return skips[flat.nodes[entry_of(node)].rank]

    def run_together(one: Node, other: Node) -> bool:
        """The gate decides of those on different branches."""
        return causes(one) & causes(other) in (causes(one), causes(other))

    touches = Touches()
    reported: set[Node] = set()
    for call in calls:
        node, spec = call.node, call.spec
        if not (spec.reads or spec.writes) or node in reported:
            continue
        reads, writes = spec.resources(call.arguments, situation.folder)
        position = [level for level in call.position if causes(level.node) == causes(node)]
        for depth in (depth for depth, level in enumerate(position) if level.item == "*"):
            # A name that does not depend on the item is shared with some other item.
            another = position[depth]._replace(item="another")
            touches.add([another], spec, [], [name for name in writes if "[*]" not in str(name)])
        clashes = (
            conflict(level.node, other, display(str(name), situation.folder), name in writes)
            for name in (*writes, *reads)
            for level, other in touches.rivals(graph, position, spec, name, name in writes)
            if run_together(level.node, other)
        )
        if clash := next(clashes, None):
            reported.add(node)
            yield clash
        touches.add(position, spec, reads, writes)


def conflict(node: Node, other: Node, resource: str, is_write: bool) -> Diagnostic:
    if other is node:
        message = f"Several items use {resource} at once, and write to it."
        hint = "Add max_parallel: 1"
    else:
        uses = (
            f'writes {resource}, and "{other.id}" uses it too'
            if is_write
            else f'reads {resource}, which "{other.id}" writes'
        )
        message = f"This step {uses}; nothing says which goes first."
        hint = f"Add depends_on: [{other.id}]"
    return at(node, "write_conflict", message, f'{hint}, or give the tool on_conflict="lock".')
