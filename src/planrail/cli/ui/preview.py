"""Shows a checked plan before it runs: what will be read, what will change, and who must approve."""

from typing import Any

from planrail import values
from planrail.checks.counts import CallCounts
from planrail.checks.report import CallPreview, Estimate, Report
from planrail.cli.ui.output import Output, Piece
from planrail.plans.definitions import ASK
from planrail.plans.document import Plan, SourceLine, Step
from planrail.plans.flat_graph import flattened
from planrail.plans.graph import Graph, Node
from planrail.text import brief, call_text, count, listed, shorten, width

MAX_SHOWN = 200  # steps that only read; every change is always shown


def show_preview(out: Output, plan: dict[str, Any], report: Report, *, mark_unsourced: bool) -> None:
    calls: dict[str, list[CallPreview]] = {}
    for call in report.calls:
        calls.setdefault(call.step, []).append(call)
    graph = Graph(Plan.model_validate(plan))
    nodes = [node for node in flattened(graph).order if not node.body or node.id.endswith("/")]
    lines = {node.id: line for node in nodes if (line := graph.source_line(node.id.rstrip("/")))}
    nodes = _in_the_source(nodes, lines) if lines else nodes
    labels = {
        node.id: "  " * (path := node.id.rstrip("/")).count("/")
        + (lines[node.id].at if node.id in lines else path.rpartition("/")[2])
        for node in nodes
    }
    column = min(max(map(width, labels.values()), default=0), 30)
    out.line(("bold", f"Plan: {plan.get('goal') or '(no goal stated)'}"))
    out.line()
    hidden = 0
    for number, node in enumerate(nodes):
        group, step = calls.get(node.id, []), node.step
        if number >= MAX_SHOWN and not any(call.risk != "low" or call.approvers for call in group):
            hidden += 1
            continue
        label = f"{labels[node.id]}{' ' * (column - width(labels[node.id]))}  "
        if line := lines.get(node.id):
            condition = graph.condition_of(node.id.rstrip("/"), step)
            _show_compiled(out, label, column, line, step.model_copy(update={"when": condition}), group, mark_unsourced)
            continue
        if not group:
            verb, about = _with_no_call(step)
            out.line(("dim", f"  {verb:<8}"), label, shorten(about, 200))
            if manner := "" if step.tool or step.goal else "; ".join(_manner(step, is_listed=False)):
                out.line(" " * (column + 12), ("dim", manner))
        for call in group:
            shown = brief(call.arguments["prompt"], 200) if call.tool == ASK else call_text(call.tool, call.arguments)
            out.line(_mark(call), ("bold", label), shown)
            for note in _notes(call, step, mark_unsourced):
                out.line(" " * (column + 12), note)
    if hidden:
        out.line(f"  … and {count(hidden, 'more step')} that only read")
    for assumption in plan.get("assumptions", ()):
        out.line(("dim", f'  assumes {assumption["claim"]} (tested by "{assumption["verified_by"]}")'))
    out.line()
    out.line(("bold", _summary(CallCounts(graph, report.calls), report.estimate)))


def _in_the_source(nodes: list[Node], lines: dict[str, SourceLine]) -> list[Node]:
    """Leaves out a `compute` whose line another step shows."""
    shown = {lines[node.id] for node in nodes if node.id in lines and node.step.compute is None}
    kept = []
    for node in nodes:
        if node.step.compute is None or node.id not in lines or lines[node.id] not in shown:
            kept.append(node)
            shown |= {lines[node.id]} if node.id in lines else set()
    return kept


def _show_compiled(
    out: Output, label: str, column: int, line: SourceLine, step: Step, calls: list[CallPreview], mark_unsourced: bool
) -> None:
    if not calls:
        is_a_call = step.tool is not None or step.ask is not None
        out.line(("dim", f"  {'none' if is_a_call else '':<8}"), ("dim", label), line.text)
        if is_a_call:
            out.line(" " * (column + 12), ("dim", "not reached with these inputs"))
        return
    out.line(_mark(calls[0]), ("bold", label), line.text)
    in_words = step.model_copy(update={"optional": False})
    notes: list[Piece] = []
    for call in calls:
        if call.known and call.risk != "low" and call.arguments:
            notes.append(("bold", call_text(call.tool, call.arguments)))
        notes += [note for note in _notes(call, in_words, mark_unsourced) if note not in notes]
    for note in notes:
        out.line(" " * (column + 12), note)


def _mark(call: CallPreview) -> Piece:
    verb = "ask   " if call.tool == ASK else "read  " if call.risk == "low" else "change"
    if call.approvers:
        return "red", f"! {verb}  "
    return ("dim", f"  {verb}  ") if call.risk == "low" else ("yellow", f"~ {verb}  ")


def _with_no_call(step: Step) -> tuple[str, str]:
    if step.goal is not None:
        return "open", step.goal
    if step.compute is not None:
        return "compute", " ".join(step.compute.split())
    if step.wait:
        wait = step.wait
        length = f"{values.as_text(wait.seconds or wait.timeout)} s"
        return "wait", f"for the event {wait.event}, up to {length}" if wait.event else length
    if isinstance(step.plan, Plan):
        return "plan", step.plan.goal
    return ("none", "its list is empty") if step.steps is None else ("steps", "")


def _manner(step: Step, *, is_listed: bool) -> list[str]:
    manner: list[Any] = [
        step.for_each is not None and not is_listed and f"for each of {shorten(values.as_text(step.for_each), 80)}",
        step.repeat and f"until {step.repeat.next} is null",
        {"stop": "stops at a failed item", "continue": "goes on past a failed item"}.get(step.on_item_failure),
        step.when and f"only if {step.when}",
        step.poll and f"repeated every {step.poll.every:g} s for up to {step.poll.for_:g} s",
        step.optional and "optional",
    ]
    return [*filter(None, manner)]


def _notes(call: CallPreview, step: Step, mark_unsourced: bool) -> list[Piece]:
    manner: list[Any] = [
        call.repeats,
        *_manner(step, is_listed=call.known and not call.repeats),
        call.reads and f"reads {listed(call.reads)}",
        call.writes and f"writes {listed(call.writes)}",
        call.risk != "low" and ("can be undone" if call.reversible else "cannot be undone"),
        call.sensitive and "touches sensitive data",
    ]
    notes: list[Piece] = [("dim", "; ".join(filter(None, manner)))] if any(manner) else []
    if call.approvers:
        who = "two approvers" if call.approvers > 1 else "approval"
        roles = f" by {' and '.join(call.roles)}" if call.roles else ""
        notes.append(("red", f"needs {who}{roles}: {call.reason}"))
    elif call.reason.startswith("rule"):
        notes.append(("dim", f"allowed by {call.reason}"))
    notes += [("yellow", f"decided on real values: {rule}") for rule in call.undecided]
    if mark_unsourced and call.unsourced:
        notes.append(("yellow", f"check {listed(call.unsourced)}: in neither the goal nor the inputs"))
    return notes


def _summary(counts: CallCounts, estimate: Estimate) -> str:
    text = f"{counts.reads} to read, {counts.changes} to change, {counts.approvals} to approve."
    guesses = []
    if estimate.seconds:
        guesses.append(f"about {estimate.seconds:g} s")
    if estimate.cost:
        guesses.append(f"cost {estimate.cost:g}")
    basis = ", with each line above counted once" if counts.calls.most is None else ""
    return text[0].upper() + text[1:] + (f" Estimate{basis}: {', '.join(guesses)}." if guesses else "")
