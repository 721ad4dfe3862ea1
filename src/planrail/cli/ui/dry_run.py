"""Shows what a dry run predicts."""

from typing import TYPE_CHECKING

from planrail.checks.plan import located
from planrail.checks.report import Report
from planrail.cli.ui.diagnostics import show_diagnostics
from planrail.cli.ui.output import Output
from planrail.documents.files import Document
from planrail.plans.document import Plan
from planrail.plans.graph import Graph
from planrail.text import brief, call_text, listed

if TYPE_CHECKING:
    from planrail.search.dry_run import DryRun

_WORDS = {
    "succeeds": ("green", "would run "),
    "fails": ("red", "would fail"),
    "skipped": ("dim", "skipped   "),
    "uncertain": ("yellow", "might run "),
}
_BASES = {"simulated": "simulated", "guess": "a guess"}


def show_dry_run(out: Output, found: "DryRun", report: Report | None, file: Document | None) -> None:
    gated = {call.step: call.reason for call in (report.calls if report else ()) if call.approvers}
    show_diagnostics(out, located(found.diagnostics, file) if file else found.diagnostics)
    graph = Graph(Plan.model_validate(found.plan or {"steps": []}))
    for step in found.steps:
        call = call_text(step.tool, step.arguments) if step.tool and step.outcome != "skipped" else ""
        if (line := graph.source_line(step.step)) and not (step.tool or step.outcome == "fails"):
            continue
        out.line(
            _WORDS[step.outcome],
            "  ",
            ("bold", line.at if line else step.step),
            "  ",
            call or (line.text if line else ""),
        )
        notes = [
            step.basis in _BASES and f"{_BASES[step.basis]}{'' if step.result is None else f': {brief(step.result)}'}",
            step.why,
            step.outcome != "skipped" and step.step in gated and f"needs approval: {gated[step.step]}",
        ]
        for note in filter(None, notes):
            out.line(" " * 12, ("dim", str(note)))
    if found.facts:
        out.line(f"Predicted facts: {listed(found.facts, 50)}")
    out.line(("green" if found.ok else "red", f"{found.detail} This was a dry run, and nothing was changed.".strip()))
    out.document(found.to_dict())
