"""`planrail graph`: draws a plan or a run as text, Mermaid or SVG, with its parallel groups and its critical path."""

import os
from argparse import ArgumentParser, Namespace
from functools import cache
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.store import read_planned_run
from planrail.cli.ui.output import Output, Piece, state_piece
from planrail.cli.workspace import load_workspace
from planrail.compiler.plan_files import read_plan_file
from planrail.core.events import Decided
from planrail.core.view import joint_state, tasks_by_path
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.plans.document import Plan
from planrail.plans.flat_graph import flattened
from planrail.plans.graph import Graph
from planrail.plans.render import Drawing, mermaid, svg
from planrail.text import listed, shorten
from planrail.tools.spec import ToolSpec


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    parser.add_argument("subject", metavar="RUN_OR_PLAN")
    parser.add_argument("--format", choices=["text", "mermaid", "svg"], help="by default, from -o's ending, or text")
    parser.add_argument("--search", action="store_true", help="draw the run's last search tree, not its plan")
    parser.add_argument("-o", "--output", metavar="FILE")


def handle(options: Namespace, out: Output) -> int:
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
    elif text and not out.as_json:
        out.lines(text)
    elif not out.as_json:
        _show_text(out, drawing)
    edges = [{"from": first, "to": second, "needed": needed} for first, second, needed in drawing.edges]
    out.document(
        {"groups": drawing.groups, "critical_path": drawing.critical, "edges": edges, **({form: text} if text else {})}
    )
    return 0


def _draw_search(options: Namespace, out: Output, form: str) -> int:
    from planrail.search.tree import drawn, last_tree

    if form == "svg":
        raise InputError("A search tree is drawn as text or as Mermaid.", "Pass --format mermaid.")
    turns = read_planned_run(options, options.subject).turns
    if not (rows := last_tree([e.decision for turn in turns for e in turn.events if isinstance(e, Decided)])):
        raise InputError(f"Run {options.subject} has made no search.", "The planners tree and lats make one.")
    if options.output:
        Path(options.output).write_text(drawn(rows, form) + "\n", encoding="utf-8")
    out.lines(f"Wrote {options.output}." if options.output else drawn(rows, form))
    out.document({"nodes": rows})
    return 0


def _load(options: Namespace) -> Drawing:
    if os.path.isfile(options.subject) or "." in options.subject:
        catalog = cache(load_workspace(options).catalog)
        graph = Graph(validated(Plan, read_plan_file(options.subject, catalog)))
        if cycle := next((cycle for steps in graph.with_bodies() for cycle in steps.cycles()), None):
            raise InputError(
                f"The plan has a cycle: {' -> '.join([*cycle, cycle[0]])}.", f"See: planrail check {options.subject}"
            )
        return Drawing(graph, {}, dict(catalog().specs))
    state = read_planned_run(options, options.subject).state()
    specs = {data["name"]: ToolSpec.from_dict(data) for data in state.setup.get("tools", ())}
    graph, tasks = flattened(Graph(Plan.model_validate(state.plan.document()))), tasks_by_path(state)
    return Drawing(graph, {id: joint_state(tasks.get(id.rstrip("/"), [])) for id in graph.nodes}, specs)


def _show_text(out: Output, drawing: Drawing) -> None:
    rows: list[list[Piece]] = []
    for number, group in enumerate(drawing.groups, 1):
        for place, id in enumerate(group):
            bracket = "─" if len(group) == 1 else "┬" if place == 0 else "└" if place == len(group) - 1 else "├"
            node = drawing.graph.nodes[id]
            waits = listed(other if other in node.stopped_by else f"({other})" for other in node.follows)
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
