"""`run --dry-run`."""

from planrail.checks.plan import check, located
from planrail.cli.ui.output import Output
from planrail.cli.ui.preview import show_diagnostics
from planrail.documents.files import Document
from planrail.project.project import Project
from planrail.text import brief, call_text, listed

_WORDS = {
    "succeeds": ("green", "would run "),
    "fails": ("red", "would fail"),
    "skipped": ("dim", "skipped   "),
    "uncertain": ("yellow", "might run "),
}
_BASES = {"simulated": "simulated", "guess": "a guess"}


def dry_run(project: Project, store: str, goal: str | None, file: Document | None, out: Output) -> int:
    situation, config = project.situation(), project.config
    with project.runtime(store, here=True) as runtime:
        found = runtime.dry_run(goal, plan=file.value if file else None, **situation)
        report = found.plan and check(found.plan, runtime.catalog, policy=config.policy, **situation)
    gated = {call.step: call.reason for call in (report.calls if report else ()) if call.approvers}
    show_diagnostics(out, located(found.diagnostics, file) if file else found.diagnostics)
    for step in found.steps:
        call = call_text(step.tool, step.arguments) if step.tool and step.outcome != "skipped" else ""
        out.line(_WORDS[step.outcome], "  ", ("bold", step.step), "  ", call)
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
    return 0 if found.ok else 1
