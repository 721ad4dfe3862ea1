"""How a run ends. It succeeds only when nothing is open and its goals and criteria hold."""

from typing import Any

from planrail.checks.plan import parse_facts
from planrail.checks.report import Diagnostic
from planrail.core.events import Json, ProposalTaken, RunEnded
from planrail.core.execution import compensation, subplans
from planrail.core.execution.criteria import first_unmet
from planrail.core.execution.probes import unmet_now
from planrail.core.execution.scheduler import fail
from planrail.core.limits import stop
from planrail.core.planner_api import Decision
from planrail.core.turn import TurnContext
from planrail.plans.references import BadReference, MissingValue, build, parse, references
from planrail.text import listed
from planrail.tools.schemas import Schema


def failure(turn: TurnContext, within: str | None = None) -> str:
    """The first failure that is yet to be repaired, as a sentence."""
    failed = (step for step in turn.queues.failed if within is None or within in turn.state.plan.enclosing(step.key))
    if (step := next(failed, None)) is None:
        return ""
    plan = turn.state.plan
    causes = [
        it
        for it in step.inside()
        if it.state == "failed" and not (it.body or it.items or turn.node_of(it).step.optional)
    ]
    source = plan.source_of(causes[0] if causes else step)
    return f'Step "{step.key}" failed: {(step.error or "").rstrip(".")}.' + (f" At {source}" if source else "")


def is_idle(turn: TurnContext) -> bool:
    state = turn.state
    return not (
        turn.queues.blockers or state.calls.running or state.calls.unknown or state.requests.open or state.undo.queue
    )


def finish(turn: TurnContext, decision: Decision | None) -> list[Diagnostic]:
    """Ends the run, or says why it cannot end. With neither, probes are out."""
    state = turn.state
    if decision and decision.status == "insufficient_evidence":
        detail = decision.reason_summary or decision.reason or "The planner found too little evidence for an answer."
        stop(turn, "insufficient_evidence", detail, "cleanup")
        return []
    if turn.queues.failed:
        return [Diagnostic("step_failed", failure(turn), "Repair or replace the step.")]
    if not is_idle(turn):
        return [
            Diagnostic(
                "not_finished",
                f"Work is still open: {listed(turn.queues.blockers) or 'a call or a request'}.",
                "Wait for it, or remove it.",
            )
        ]
    has_plan = state.plan.version > 0
    try:
        unmet = unmet_now(turn, [*parse_facts(state.objective.achieve), *(turn.graph.goals if has_plan else ())])
        if unmet is None:
            return []
        if unmet:
            return [
                Diagnostic(
                    "goal_not_reached", f"The goal needs {fact}, which does not hold.", "Add steps that give it."
                )
                for fact in unmet
            ]
        if has_plan and (broken := first_unmet(turn.graph.criteria, turn.variables())):
            return [Diagnostic("goal_not_reached", f"The plan's criterion {broken}.", "Add steps that meet it.")]
        output = _output(turn, decision)
    except (BadReference, MissingValue) as error:
        return [
            Diagnostic(
                "unknown_reference", f"The output cannot be built: {error}.", "Refer only to results that exist."
            )
        ]
    if found := output_faults(state.started.output_schema, output):
        return found
    turn.emit(RunEnded("succeeded", output))
    return []


def output_faults(schema: Json | None, output: Any) -> list[Diagnostic]:
    if schema is None or not (complaint := Schema.of(schema).complaint(output)):
        return []
    return [Diagnostic("bad_output", f"The output is not of the type asked for: {complaint}.", "Give it again.")]


def _output(turn: TurnContext, decision: Decision | None) -> Any:
    if decision is None or decision.output is None:
        return build(turn.graph.output, turn.lookup_or_null) if turn.state.plan.version else None
    template = parse(decision.output)
    for reference in references(template):
        for path in reference.paths:
            if path.root != "inputs" and path.root not in turn.state.plan.steps:
                raise MissingValue(f'no step "{path.root}" has run')
    return build(template, turn.lookup_or_null)


def give_up(turn: TurnContext, said: str | None, open_step: str | None) -> None:
    said = said or "The planner found no way to the goal."
    if open_step:
        turn.emit(ProposalTaken())
        turn.queues_dirty = True
        fail(turn, turn.state.plan.steps[open_step], "error", f"{failure(turn, open_step)} {said}".strip().rstrip("."))
    elif turn.queues.failed:
        stop(turn, "step_failed", f"{failure(turn)} {said}", "drain")
    else:
        if hidden := [f"{name} ({why})" for name, why in subplans.hidden_tools(turn, None).items()]:
            said = f"{said} Policy hid from the planner: {listed(hidden, 3)}."
        stop(turn, "invalid_plan" if turn.state.planning.refusals else "goal_not_met", said, "cleanup")


def finish_stopping(turn: TurnContext) -> None:
    """A stopping run ends once its calls have, and once whatever it must undo is undone."""
    state = turn.state
    assert state.stopping
    cancelled = state.stopping.reason == "cancelled"
    if state.calls.running or turn.outstanding.reconciling or turn.outstanding.tickets or state.undo.queue:
        return
    if not cancelled and (turn.queues.blockers or state.calls.unknown):
        return
    if state.plan.undoes_on_failure and not cancelled and state.undo.cause != "failure":
        compensation.queue_everything(turn, "failure")
    else:
        turn.emit(RunEnded("failed", _findings(turn)))


def _findings(turn: TurnContext) -> Any:
    """What a planner that found too little evidence could still report."""
    if turn.state.planning.findings is None:
        return None
    try:
        return _output(turn, Decision(decision="finish", output=turn.state.planning.findings))
    except (BadReference, MissingValue):
        return None
