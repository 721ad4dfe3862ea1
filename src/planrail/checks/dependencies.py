"""Dependencies: cycles, unordered steps on one resource, and results that nothing uses."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

from planrail.checks.report import Diagnostic
from planrail.checks.situation import ExpectedCall, Situation, at
from planrail.checks.structure import used_steps
from planrail.plans.graph import Graph, Node
from planrail.plans.references import Unknown
from planrail.text import shorten
from planrail.tools.resources import display, lineage
from planrail.tools.spec import ToolSpec


def cycles(graph: Graph) -> Iterator[Diagnostic]:
    for cycle in graph.cycles():
        message = f"Each of these steps waits for the next: {shorten(' -> '.join([*cycle, cycle[0]]), 400)}."
        yield at(graph.nodes[cycle[0]], "cycle", message, "Remove one of these dependencies or references.")


def skip_causes(graph: Graph, situation: Situation) -> tuple[list[int], list[int]]:
    """Returns, by rank, bit masks of the causes that stop a step from starting, and from succeeding.

    A cause is a `when` being false or an optional step failing. If one step's causes are all among another's, then the
    second never runs without the first.
    """
    bits: dict[tuple[str, str], int] = {}

    def bit(*cause: str) -> int:
        return 1 << bits.setdefault((cause[0], cause[1]), len(bits))

    to_start: list[int] = []
    to_succeed: list[int] = []
    for node in graph.order:
        state = situation.begun.get(node.id)
        mask = 0
        if state is None:
            for id in node.needs:
                mask |= to_succeed[graph.nodes[id].rank]
            if node.when:
                mask |= bit("when", node.when.text.strip())
        to_start.append(mask)
        if state != "succeeded" and (node.step.optional or state not in (None, "running")):
            mask |= bit("fails", node.id)
        to_succeed.append(mask)
    return to_start, to_succeed


class Touches:
    """Which steps use each resource, as bit masks over ranks. The gate keeps one too, for names known only then."""

    def __init__(self) -> None:
        self._masks: dict[tuple[str, str, bool, bool], int] = defaultdict(int)

    def add(self, node: Node, spec: ToolSpec, reads: list[Any], writes: list[Any]) -> None:
        for name in (*reads, *writes):
            exact, *folders = _places(name)
            for where, place in (("at", exact), *(("inside", folder) for folder in folders)):
                self._masks[where, place, name in writes, spec.on_conflict == "refuse"] |= 1 << node.rank

    def rivals(self, graph: Graph, node: Node, spec: ToolSpec, name: Any, is_write: bool) -> int:
        """Returns the steps added so far that are not ordered before this one, and that clash with it on a resource."""
        exact, *folders = _places(name)
        mask = 0
        for where, place in (("inside", exact), *(("at", place) for place in (exact, *folders))):
            for writes, refuses in _clashing(is_write, spec.on_conflict == "refuse"):
                mask |= self._masks.get((where, place, writes, refuses), 0)
        if node.step.max_parallel == 1:
            mask &= ~(1 << node.rank)
        return mask and mask & ~graph.ancestors[node.rank]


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
    graph: Graph, calls: list[ExpectedCall], situation: Situation, skips: list[int]
) -> Iterator[Diagnostic]:
    touches = Touches()
    reported: set[str] = set()
    for call in calls:
        node = call.node
        spec = call.spec
        if not (spec.reads or spec.writes) or node.id in reported:
            continue
        reads, writes = spec.resources(call.arguments, situation.folder)
        if call.stands_for_many:  # a name that does not depend on the item is shared by all of them
            touches.add(node, spec, [], [name for name in writes if "[*]" not in str(name)])
        for name in (*writes, *reads):
            if other := _certain_rival(graph, node, touches.rivals(graph, node, spec, name, name in writes), skips):
                reported.add(node.id)
                yield conflict(node, other, display(str(name), situation.folder), name in writes)
                break
        touches.add(node, spec, reads, writes)


def _certain_rival(graph: Graph, node: Node, rivals: int, skips: list[int]) -> Node | None:
    """Picks a rival that is sure to run with this step. The gate decides those on different branches."""
    while rivals:
        rank = rivals.bit_length() - 1
        if skips[rank] & skips[node.rank] in (skips[rank], skips[node.rank]):
            return graph.order[rank]
        rivals ^= 1 << rank
    return None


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


def unused_results(graph: Graph, situation: Situation) -> Iterator[Diagnostic]:
    if graph.plan.partial:
        return
    used = set(used_steps(graph))
    if graph.plan.output is None and graph.order:
        used.add(graph.order[-1].id)  # with no output, the last step is what the plan is for
    for node in graph.order:
        spec = situation.specs.get(node.step.tool or "")
        if not spec or spec.has_side_effects or spec.effects or spec.success_criteria or node.id in situation.begun:
            continue
        if not (node.followers or node.criteria or node.assumptions or node.id in used):
            message = f"Nothing uses the result of {spec.name}, and the call changes nothing."
            hint = f'Refer to it in a step or in output ("${{{node.id}}}"), or remove the step.'
            yield at(node, "unused_result", message, hint, severity="warning")
