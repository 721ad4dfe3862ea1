"""Shows a checked plan before it runs: what will be read, what will change, and who must approve."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from planrail.checks.report import CallPreview, Diagnostic, Report
from planrail.cli.ui.output import Output, Piece
from planrail.text import call_text, count, listed, width

MAX_SHOWN = 200  # steps that only read, and diagnostics; every change is always shown


def show_diagnostics(out: Output, diagnostics: Iterable[Diagnostic]) -> None:
    found = list(diagnostics)
    for diagnostic in found[:MAX_SHOWN]:
        head, _, rest = str(diagnostic).partition("\n")
        out.line(("red" if diagnostic.severity == "error" else "yellow", head))
        out.lines(rest + "\n")
    if len(found) > MAX_SHOWN:
        out.line(f"… and {len(found) - MAX_SHOWN:,} more; --json lists them all.")


def show_preview(out: Output, plan: dict[str, Any], report: Report, *, mark_unsourced: bool) -> None:
    calls = {step: list(group) for step, group in groupby(report.calls, lambda call: call.step)}
    steps = {str(step["id"]): step for step in plan["steps"]}
    column = min(max(map(width, steps), default=0), 30)
    out.line(("bold", f"Plan: {plan.get('goal') or '(no goal stated)'}"))
    out.line()
    hidden = 0
    for number, id in enumerate([*calls, *(id for id in steps if id not in calls)]):
        group, step = calls.get(id, []), steps[id]
        if number >= MAX_SHOWN and not any(call.risk != "low" or call.approvers for call in group):
            hidden += 1
            continue
        label = f"{id}{' ' * (column - width(id))}  "
        if not group:
            out.line(
                ("dim", "  open    " if "goal" in step else "  none    "),
                label,
                step.get("goal") or "its list is empty",
            )
        for call in group:
            out.line(_mark(call), ("bold", label), call_text(call.tool, call.arguments))
            for note in _notes(call, step, mark_unsourced):
                out.line(" " * (column + 12), note)
    if hidden:
        out.line(f"  … and {count(hidden, 'more step')} that only read")
    for assumption in plan.get("assumptions", ()):
        out.line(("dim", f'  assumes {assumption["claim"]} (tested by "{assumption["verified_by"]}")'))
    out.line()
    out.line(("bold", _summary(report)))


def _mark(call: CallPreview) -> Piece:
    verb = "read  " if call.risk == "low" else "change"
    if call.approvers:
        return "red", f"! {verb}  "
    return ("dim", f"  {verb}  ") if call.risk == "low" else ("yellow", f"~ {verb}  ")


def _notes(call: CallPreview, step: dict[str, Any], mark_unsourced: bool) -> list[Piece]:
    manner: list[Any] = [
        step.get("for_each") is not None and not call.known and f"for each of {step['for_each']}",
        step.get("when") and f"only if {step['when']}",
        step.get("poll") and f"repeated every {step['poll']['every']:g} s for up to {step['poll']['for']:g} s",
        step.get("optional") and "optional",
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


def _summary(report: Report) -> str:
    calls, estimate = report.calls, report.estimate
    changes = sum(call.risk != "low" for call in calls)
    gated = sum(call.approvers > 0 for call in calls)
    text = f"{len(calls) - changes:,} to read, {changes:,} to change, {gated:,} to approve."
    guesses = []
    if estimate.seconds:
        guesses.append(f"about {estimate.seconds:g} s")
    if estimate.cost:
        guesses.append(f"cost {estimate.cost:g}")
    return f"{text} Estimate: {', '.join(guesses)}." if guesses else text
