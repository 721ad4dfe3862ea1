"""Dependencies: cycles, what may be skipped, and results that nothing uses."""

import re
from collections.abc import Iterator

from planrail.checks.report import Diagnostic
from planrail.checks.situation import Situation, at
from planrail.checks.structure import used_steps
from planrail.plans.graph import Graph
from planrail.text import shorten

_ONE_TEST = re.compile(r"py: not steps(\.\w+|\['[^']*'])")


def cycles(graph: Graph) -> Iterator[Diagnostic]:
    for steps in graph.with_bodies():
        for cycle in steps.cycles():
            message = f"Each of these steps waits for the next: {shorten(' -> '.join([*cycle, cycle[0]]), 400)}."
            yield at(steps.nodes[cycle[0]], "cycle", message, "Remove one of these dependencies or references.")


def skip_causes(graph: Graph, situation: Situation) -> tuple[list[int], list[int]]:
    """Returns, by rank, bit masks of the causes that stop a step from starting, and from succeeding.

    A cause is a `when` being false or an optional step failing. If one step's causes are all among another's, then the
    second never runs without the first. Bits come in pairs, for the two branches of a compiled `if`: see `opposite`.
    """
    pairs: dict[tuple[str, str], int] = {}

    def bit(kind: str, cause: str) -> int:
        tested = cause.replace("py: not steps", "py: steps") if _ONE_TEST.fullmatch(cause) else cause
        return 1 << 2 * pairs.setdefault((kind, tested), len(pairs)) + (tested != cause)

    to_start: list[int] = []
    to_succeed: list[int] = []
    for node in graph.order:
        state = situation.begun.get(node.id.partition("/")[0])
        mask = 0
        if state is None:
            for id in node.needs:
                mask |= to_succeed[graph.nodes[id].rank]
            if node.when:
                mask |= bit(f"when in {node.id.rstrip('/').rpartition('/')[0]}", node.when.text.strip())
        to_start.append(mask)
        if state != "succeeded" and (node.step.optional or state not in (None, "running")):
            mask |= bit("fails", node.id)
        to_succeed.append(mask)
    return to_start, to_succeed


def opposite(causes: int) -> int:
    """Those that hold just when these do not. A step with one of them never runs together with a step with these.

    Each pair of bits is swapped: `if a:` is 0b01 and its `else` 0b10, so the opposite of 0b0110 is 0b1001.
    """
    first_of_each = ((4 << causes.bit_length() // 2 * 2) - 1) // 3
    return (causes & first_of_each) << 1 | causes >> 1 & first_of_each


def unused_results(graph: Graph, situation: Situation) -> Iterator[Diagnostic]:
    for steps in graph.with_bodies():
        if not steps.plan.partial and (steps.owner is None or steps.owner.root.id not in situation.begun):
            yield from _unused_in(steps, situation)


def _unused_in(graph: Graph, situation: Situation) -> Iterator[Diagnostic]:
    used = set(used_steps(graph))
    if graph.plan.output is None and graph.order:
        used.add(graph.order[-1].id)  # with no output, the last step is what the plan is for
    for node in graph.order:
        spec = situation.specs.get(node.step.tool or "")
        if not spec or spec.has_side_effects or spec.effects or spec.success_criteria or node.path in situation.begun:
            continue
        if not (node.followers or node.criteria or node.assumptions or node.id in used):
            message = f"Nothing uses the result of {spec.name}, and the call changes nothing."
            hint = f'Refer to it in a step or in output ("${{{node.id}}}"), or remove the step.'
            yield at(node, "unused_result", message, hint, severity="warning")
