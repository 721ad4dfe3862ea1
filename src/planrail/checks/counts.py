"""How often a checked plan makes each call, if no step fails. No number is given that only the run can tell."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from planrail.checks.report import CallPreview
from planrail.plans.conditions import PYTHON
from planrail.plans.flat_graph import flattened
from planrail.plans.graph import Graph
from planrail.text import shorten


@dataclass(frozen=True)
class Count:
    least: int
    most: int | None  # None where a list, a loop or a planner decides

    def __str__(self) -> str:
        if self.most is None:
            return f"at least {self.least:,}" if self.least else "an unknown number"
        if self.least == self.most:
            return f"{self.most:,}"
        return f"{self.least:,} to {self.most:,}" if self.least else f"up to {self.most:,}"


class Frequency(NamedTuple):
    call: CallPreview
    times: Count
    words: str | None  # None for just once


class CallCounts:
    """For a plan that has passed the check."""

    def __init__(self, graph: Graph, calls: Sequence[CallPreview]) -> None:
        conditions = _conditions(graph)
        self.each = [_frequency(graph, call, conditions.get(call.step)) for call in calls]
        self.open_steps = [id for id, node in graph.nodes.items() if node.kind == "open" or node.step.planner]
        self.is_open = bool(self.open_steps) or graph.plan.partial  # a planner may add any call
        self.calls = self._sum(it.times for it in self.each)
        self.reads = self._sum(it.times for it in self.each if it.call.risk == "low")
        self.changes = self._sum(it.times for it in self.each if it.call.risk != "low")
        self.approvals = self._sum(self._approvals())

    def _approvals(self) -> Iterator[Count]:
        """A rule that waits for real values may yet ask for one, or waive it."""
        for call, count, _ in self.each:
            overturning = "allow" if call.approvers else "require_approval"
            if call.risk != "critical" and any(re.match(rf"rule \d+ \({overturning} ", it) for it in call.undecided):
                yield Count(0, count.most)
            elif call.approvers:
                yield count

    def _sum(self, counts: Iterable[Count]) -> Count:
        listed = list(counts)
        is_bounded = not self.is_open and all(it.most is not None for it in listed)
        return Count(sum(it.least for it in listed), sum(it.most or 0 for it in listed) if is_bounded else None)


def _frequency(graph: Graph, call: CallPreview, condition: str | None) -> Frequency:
    poll = graph.at(call.step).step.poll
    polling = f"every {poll.every:g} s until its criteria hold, for up to {poll.for_:g} s" if poll else None
    count = Count(0 if call.repeats or condition else 1, None if call.repeats or poll else 1)
    return Frequency(call, count, "; ".join(filter(None, [call.repeats, polling, condition])) or None)


def _conditions(graph: Graph) -> dict[str, str]:
    """By path, one thing that must hold for each step that may be skipped: its own, or that of a step that it needs."""
    found: dict[str, str] = {}
    flat = flattened(graph)
    for node in flat.order:
        if node.when:
            text = graph.condition_of(node.id.rstrip("/"), node.step) or ""
            found[node.id] = f"only if {shorten(text.removeprefix(PYTHON).strip(), 200)}"
            continue
        for id in node.needs:
            is_its_own_entry = id.endswith("/") and node.id.startswith(id)
            if id in found or (flat.nodes[id].step.optional and not is_its_own_entry):
                found[node.id] = found.get(id) or f'only if "{id.rstrip("/")}" succeeds'
                break
    return found
