"""How a run ends. It succeeds only when nothing is open and its goals and criteria hold."""

from typing import Any

from planrail.checks.plan import parse_facts
from planrail.checks.report import Diagnostic
from planrail.core.events import ProposalTaken, RunEnded
from planrail.core.execution import compensation, subplans
from planrail.core.execution.probes import unmet_now
from planrail.core.execution.scheduler import fail, first_unmet
from planrail.core.limits import stop
from planrail.core.planner_api import Decision
from planrail.core.turn import Work
from planrail.plans.references import BadReference, MissingValue, build, parse, references
from planrail.text import listed


def failure(work: Work, within: str | None = None) -> str:
    """The first failure that stands, as a sentence."""
    failed = (step for step in work.failed if within is None or within in work.state.enclosing(step.key))
    return next((f'Step "{step.key}" failed: {(step.error or "").rstrip(".")}.' for step in failed), "")


def is_idle(work: Work) -> bool:
    state = work.state
    return not (work.blockers or state.running or state.unknown or state.open_requests or state.undo_queue)


def finish(work: Work, decision: Decision | None) -> list[Diagnostic]:
    """Ends the run, or says why it cannot end. With neither, probes are out."""
    state = work.state
    if decision and decision.status == "insufficient_evidence":
        detail = decision.reason_summary or decision.reason or "The planner found too little evidence for an answer."
        stop(work, "insufficient_evidence", detail, "cleanup")
        return []
    if work.failed:
        return [Diagnostic("step_failed", failure(work), "Repair or replace the step.")]
    if not is_idle(work):
        return [
            Diagnostic(
                "not_finished",
                f"Work is still open: {listed(work.blockers) or 'a call or a request'}.",
                "Wait for it, or remove it.",
            )
        ]
    has_plan = state.plan_version > 0
    try:
        unmet = unmet_now(work, [*parse_facts(state.achieve), *(work.graph.goals if has_plan else ())])
        if unmet is None:
            return []
        if unmet:
            return [
                Diagnostic(
                    "goal_not_reached", f"The goal needs {fact}, which does not hold.", "Add steps that give it."
                )
                for fact in unmet
            ]
        if has_plan and (broken := first_unmet(work.graph.criteria, work.variables())):
            return [Diagnostic("goal_not_reached", f"The plan's criterion {broken}.", "Add steps that meet it.")]
        output = _output(work, decision)
    except (BadReference, MissingValue) as error:
        return [
            Diagnostic(
                "unknown_reference", f"The output cannot be built: {error}.", "Refer only to results that exist."
            )
        ]
    work.emit(RunEnded("succeeded", output))
    return []


def _output(work: Work, decision: Decision | None) -> Any:
    if decision is None or decision.output is None:
        return build(work.graph.output, work.lookup_or_null) if work.state.plan_version else None
    template = parse(decision.output)
    for reference in references(template):
        for path in reference.paths:
            if path.root != "inputs" and path.root not in work.state.steps:
                raise MissingValue(f'no step "{path.root}" has run')
    return build(template, work.lookup_or_null)


def give_up(work: Work, said: str | None, open_step: str | None) -> None:
    said = said or "The planner found no way to the goal."
    if open_step:
        work.emit(ProposalTaken())
        work.outdated = True
        fail(work, work.state.steps[open_step], "error", f"{failure(work, open_step)} {said}".strip().rstrip("."))
    elif work.failed:
        stop(work, "step_failed", f"{failure(work)} {said}", "drain")
    else:
        if hidden := [f"{name} ({why})" for name, why in subplans.hidden_tools(work, None).items()]:
            said = f"{said} Policy hid from the planner: {listed(hidden, 3)}."
        stop(work, "invalid_plan" if work.state.refusals else "goal_not_met", said, "cleanup")


def wind_down(work: Work) -> None:
    """A stopping run ends once its calls have, and once whatever it must undo is undone."""
    state = work.state
    assert state.stopping
    cancelled = state.stopping.reason == "cancelled"
    if state.running or work.reconciling or work.tickets or state.undo_queue:
        return
    if not cancelled and (work.blockers or state.unknown):
        return
    if state.undoes_on_failure and not cancelled and state.undo_cause != "failure":
        compensation.queue_everything(work, "failure")
    else:
        work.emit(RunEnded("failed", _findings(work)))


def _findings(work: Work) -> Any:
    """What a planner that found too little evidence could still report."""
    if work.state.findings is None:
        return None
    try:
        return _output(work, Decision(decision="finish", output=work.state.findings))
    except (BadReference, MissingValue):
        return None
