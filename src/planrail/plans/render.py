"""Draws a plan as Mermaid or SVG, with its parallel groups and its critical path."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Protocol

from planrail.plans.flat_graph import flattened, what_it_does
from planrail.plans.graph import Graph
from planrail.text import printable, shorten, width

_FILLS = {
    "succeeded": "#d7f5dd",
    "failed": "#ffdad6",
    "unknown": "#ffdad6",
    "waiting_human": "#fff0c2",
    "running": "#d6e9ff",
}
_CRITICAL = "#c2410c"


class _ToolFacts(Protocol):
    """The part of a ToolSpec that a drawing shows."""

    @property
    def risk(self) -> str: ...

    @property
    def has_side_effects(self) -> bool: ...


@dataclass
class Drawing:
    graph: Graph
    states: dict[str, str]
    specs: Mapping[str, _ToolFacts]

    def __post_init__(self) -> None:
        self.graph = flattened(self.graph)
        self.groups = self.graph.groups()
        self.critical = self.graph.critical_path(
            lambda node: getattr(self.specs.get(node.step.tool or ""), "duration", 0) + 1e-6
        )
        self.on_path = set(self.critical)
        self.path_edges = set(pairwise(self.critical))
        # From, to, and whether the later step needs the earlier one to succeed.
        self.edges = [(id, node.id, id in node.stopped_by) for node in self.graph.order for id in node.follows]

    def caption(self, id: str) -> str:
        step = (node := self.graph.nodes[id]).step
        spec = self.specs.get(step.tool or "")
        if node.body and not id.endswith("/"):
            return what_it_does(node)
        notes = [
            spec and spec.has_side_effects and spec.risk,
            step.for_each is not None and "each",
            step.repeat and "repeat",
            step.when and "if",
            step.poll and "poll",
        ]
        marks = ", ".join(str(note) for note in notes if note)
        return printable(shorten(what_it_does(node), 40)) + (f" ({marks})" if marks else "")


def mermaid(drawing: Drawing) -> str:
    def label(text: str) -> str:
        return "".join(c if c.isalnum() or c in " _-.,()" else f"#{ord(c)};" for c in text)

    names = {node.id: f"s{node.rank}" for node in drawing.graph.order}
    lines = ["flowchart TD"]
    for number, group in enumerate(drawing.groups, 1):
        boxes = [f'{names[id]}["{"<br>".join(map(label, _box_lines(drawing, id)))}"]' for id in group]
        lines += [
            f"  {box}"
            for box in (
                boxes if len(group) == 1 else [f'subgraph g{number}["in parallel"]', *(f"  {b}" for b in boxes), "end"]
            )
        ]
    for first, second, needed in drawing.edges:
        arrow = "==>" if (first, second) in drawing.path_edges else "-->" if needed else "-.->"
        lines.append(f"  {names[first]} {arrow} {names[second]}")
    lines += [
        f"  style {names[id]} fill:{_FILLS[state]},color:#111"
        for id, state in drawing.states.items()
        if state in _FILLS
    ]
    if drawing.critical:
        lines += [
            f"  classDef critical stroke:{_CRITICAL},stroke-width:3px",
            f"  class {','.join(names[id] for id in drawing.critical)} critical",
        ]
    return "\n".join(lines)


def _box_lines(drawing: Drawing, id: str) -> list[str]:
    return [shorten(id, 40), drawing.caption(id), *([drawing.states[id]] if drawing.states else [])]


def svg(drawing: Drawing) -> str:
    """One row a group. An edge that spans rows runs down the gap beside its target, so that it crosses no box."""
    box = max((width(line) for id in drawing.graph.nodes for line in _box_lines(drawing, id)), default=0) * 8 + 24
    high, gap, margin = 66 if drawing.states else 48, 44, 36
    wide = max(max(map(len, drawing.groups), default=1) * (box + gap) - gap + 2 * margin, 380)
    where = {
        id: (margin + column * (box + gap), 20 + row * (high + gap))
        for row, group in enumerate(drawing.groups)
        for column, id in enumerate(group)
    }
    tall = len(drawing.groups) * (high + gap) + 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {wide} {tall}" width="{wide}" '
        'font-family="monospace" font-size="13">',
        f"<title>{escape(printable(drawing.graph.plan.goal))}</title>",
        '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="9" markerHeight="9" '
        'markerUnits="userSpaceOnUse" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#555"/></marker>',
        f'<rect width="{wide}" height="{tall}" fill="#fff"/>',
    ]
    for group in drawing.groups:
        if len(group) > 1:
            x, y = where[group[0]]
            parts.append(
                f'<rect x="{x - 8}" y="{y - 8}" width="{len(group) * (box + gap) - gap + 16}" '
                f'height="{high + 16}" rx="10" fill="#eef1f5"/>'
            )
    for first, second, needed in drawing.edges:
        (x1, y1), (x2, y2) = where[first], where[second]
        start, end, lane, top = x1 + box // 2, x2 + box // 2, x2 - gap // 2, y1 + high
        route = f"C{start} {top + 26} {end} {y2 - 26} {end} {y2}"
        if y2 - top > gap:
            route = f"C{start} {top + 26} {lane} {top + 10} {lane} {top + gap}V{y2 + high // 2 - 10}q0 10 10 10H{x2}"
        stroke = (
            f'stroke="{_CRITICAL}" stroke-width="2.5"' if (first, second) in drawing.path_edges else 'stroke="#777"'
        )
        dashes = "" if needed else ' stroke-dasharray="5 4"'
        parts.append(f'<path d="M{start} {top}{route}" fill="none" {stroke}{dashes} marker-end="url(#tip)"/>')
    for id, (x, y) in where.items():
        stroke = f'stroke="{_CRITICAL}" stroke-width="2.5"' if id in drawing.on_path else 'stroke="#777"'
        parts.append(
            f'<rect x="{x}" y="{y}" width="{box}" height="{high}" rx="6" '
            f'fill="{_FILLS.get(drawing.states.get(id, ""), "#fff")}" {stroke}/>'
        )
        for number, line in enumerate(_box_lines(drawing, id)):
            look = 'fill="#444"' if number else 'font-weight="bold" fill="#111"'
            parts.append(
                f'<text x="{x + box // 2}" y="{y + 20 + 18 * number}" text-anchor="middle" {look}>{escape(line)}</text>'
            )
    parts.append(
        f'<text x="{margin}" y="{tall - 14}" font-size="11" fill="#555">'
        "orange: critical path; grey band: parallel steps</text>"
    )
    return "\n".join([*parts, "</svg>"])
