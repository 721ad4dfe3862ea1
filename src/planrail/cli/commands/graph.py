"""The `graph` command: a plan or a run as text, Mermaid or SVG, with its parallel groups and its critical path."""

import os
from argparse import Namespace
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from pathlib import Path

from planrail.cli.commands.status import read_run
from planrail.cli.ui.output import Output, Piece, state_piece, width
from planrail.core.events import Decided
from planrail.core.view import view
from planrail.errors import InputError
from planrail.plans.document import Plan
from planrail.plans.graph import Graph
from planrail.project.project import Project
from planrail.text import listed, printable, shorten
from planrail.tools.spec import ToolSpec

_FILLS = {
    "succeeded": "#d7f5dd",
    "failed": "#ffdad6",
    "unknown": "#ffdad6",
    "waiting_human": "#fff0c2",
    "running": "#d6e9ff",
}
_CRITICAL = "#c2410c"


@dataclass
class Drawing:
    graph: Graph
    states: dict[str, str]
    specs: dict[str, ToolSpec]

    def __post_init__(self) -> None:
        self.groups = self.graph.groups()
        self.critical = self.graph.critical_path(
            lambda node: getattr(self.specs.get(node.step.tool or ""), "duration", 0) + 1e-6
        )
        self.on_path = set(self.critical)
        self.path_edges = set(pairwise(self.critical))
        # From, to, and whether the later step needs the earlier one to succeed.
        self.edges = [(id, node.id, id in node.needs) for node in self.graph.order for id in node.follows]

    def caption(self, id: str) -> str:
        step = self.graph.nodes[id].step
        spec = self.specs.get(step.tool or "")
        notes = [
            spec and spec.has_side_effects and spec.risk,
            step.for_each is not None and "each",
            step.when and "if",
            step.poll and "poll",
        ]
        marks = ", ".join(str(note) for note in notes if note)
        return printable(shorten(step.tool or step.goal or "", 40)) + (f" ({marks})" if marks else "")


def graph_command(options: Namespace, out: Output) -> int:
    ending = Path(options.output or "").suffix.lower()
    form = options.format or {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid"}.get(ending, "text")
    if form == "text" and options.output:
        raise InputError(f"Cannot tell the format of {options.output}.", "End it in .svg or .mmd, or pass --format.")
    if options.search:
        return _draw_search(options, out, form)
    drawing = _load(options)
    text = {"svg": svg, "mermaid": mermaid}[form](drawing) if form != "text" else None
    if options.output and text:
        Path(options.output).write_text(text + "\n", encoding="utf-8")
        out.line(f"Wrote {options.output}.")
    elif not out.as_json:
        out.lines(text) if text else show_text(out, drawing)
    edges = [{"from": first, "to": second, "needed": needed} for first, second, needed in drawing.edges]
    out.document(
        {"groups": drawing.groups, "critical_path": drawing.critical, "edges": edges, **({form: text} if text else {})}
    )
    return 0


def _draw_search(options: Namespace, out: Output, form: str) -> int:
    from planrail.search.tree import drawn, last_tree

    if form == "svg":
        raise InputError("A search tree is drawn as text or as Mermaid.", "Pass --format mermaid.")
    turns = read_run(options, options.subject).turns
    if not (rows := last_tree([e.decision for turn in turns for e in turn.events if isinstance(e, Decided)])):
        raise InputError(f"Run {options.subject} has made no search.", "The planners tree and lats make one.")
    if options.output:
        Path(options.output).write_text(drawn(rows, form) + "\n", encoding="utf-8")
    out.lines(f"Wrote {options.output}." if options.output else drawn(rows, form))
    out.document({"nodes": rows})
    return 0


def _load(options: Namespace) -> Drawing:
    if os.path.isfile(options.subject) or "." in options.subject:
        graph = Graph(Plan.load(options.subject))
        if cycle := next(graph.cycles(), None):
            raise InputError(
                f"The plan has a cycle: {' -> '.join([*cycle, cycle[0]])}.", f"See: planrail check {options.subject}"
            )
        return Drawing(graph, {}, dict(Project(options).catalog().specs))
    state = read_run(options, options.subject).state()
    specs = {data["name"]: ToolSpec.from_dict(data) for data in state.setup.get("tools", ())}
    return Drawing(
        Graph(Plan.model_validate(state.plan.document())),
        {id: step.state for id, step in view(state).steps.items()},
        specs,
    )


def show_text(out: Output, drawing: Drawing) -> None:
    rows: list[list[Piece]] = []
    for number, group in enumerate(drawing.groups, 1):
        for place, id in enumerate(group):
            bracket = "─" if len(group) == 1 else "┬" if place == 0 else "└" if place == len(group) - 1 else "├"
            node = drawing.graph.nodes[id]
            waits = listed(other if other in node.needs else f"({other})" for other in node.follows)
            row: list[Piece] = [
                ("dim", f"{'' if place else number:>3} {bracket}"),
                ("bold", f"{'*' if id in drawing.on_path else ' '} {id}"),
            ]
            rows.append(
                [
                    *row,
                    drawing.caption(id),
                    *([state_piece(drawing.states[id])] if drawing.states else []),
                    ("dim", waits and f"<- {waits}"),
                ]
            )
    out.table(rows)
    out.line()
    out.line("Steps in one group can run together. (step): waited for, however it ends.")
    out.line(f"* critical path: {shorten(' -> '.join(drawing.critical), 400) or 'none'}")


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
