"""Considers what a planner, or the caller, has proposed. Nothing changes unless the whole of it passes the check."""

from collections.abc import Iterable

from pydantic import ValidationError

from planrail.checks.plan import examine, parse_facts
from planrail.checks.report import Diagnostic, Report
from planrail.checks.situation import Situation
from planrail.checks.structure import Structure
from planrail.core.events import Decided, PlanAccepted, ProposalRefused, ProposalTaken, RunEnded, UndoQueued
from planrail.core.execution import completion, probes, subplans
from planrail.core.execution.plan_approvals import request_plan_approval
from planrail.core.limits import on_limit_reached, stop
from planrail.core.planner_api import Decision, without_remarks
from planrail.core.planning.patches import edit_for
from planrail.core.planning.revision import Revision, describe, fingerprint, revise
from planrail.core.state import ENDED, NOT_BEGUN
from planrail.core.turn import TurnContext
from planrail.documents.shapes import faults
from planrail.errors import InputError
from planrail.text import suggest


def consider(turn: TurnContext, proposal: Decided) -> None:
    """May leave the proposal pending, to be considered again when a probe, a call or a person has answered."""
    state, budget = turn.state, turn.config.budget
    if proposal.error and proposal.passing and state.usage.steps:  # work has been done, so keep the run alive
        turn.emit(ProposalTaken())
        message = f"{proposal.error} Approve to ask the planner again, or reject to stop."
        return turn.open_request("model", message, details={"detail": proposal.error})
    if proposal.error:
        return stop(turn, "planner_error", proposal.error, "cleanup")
    if proposal.exhausted:
        own = subplans.remaining_budget(state, state.planning.subject, proposal.exhausted)
        if own and (budget.max_tokens is None or own[0] < budget.max_tokens - state.usage.tokens):
            return completion.give_up(turn, f'the max_tokens of step "{own[1]}" leaves too little room', own[1])
        turn.emit(ProposalTaken())
        return on_limit_reached(turn, proposal.exhausted)
    for limit in ("max_tokens", "max_planning_tokens", "max_cost") if proposal.usage else ():
        if (allowed := getattr(budget, limit)) is not None and state.usage.by_limit()[limit] > allowed:
            return on_limit_reached(turn, limit)
    try:
        decision = Decision.model_validate(proposal.decision)
    except ValidationError as error:
        return refuse(turn, [Diagnostic("bad_decision", fault.message, fault.hint) for fault in faults(error)])
    return _act_on(turn, decision)


def _act_on(turn: TurnContext, decision: Decision) -> None:
    state = turn.state
    said = decision.reason or decision.reason_summary
    expanding = state.planning.asked.step if state.planning.asked else None
    if expanding in state.planning.delegations and decision.decision == "finish" and not _is_completion(decision):
        completion.give_up(turn, said or "The planner found too little evidence", expanding)
    elif expanding and _is_completion(decision) and (failure := completion.failure(turn, expanding)):
        refuse(turn, [Diagnostic("step_failed", failure, "Repair or replace the step.")])
    elif decision.decision in ("plan", "patch", "tool_call") or (expanding and _is_completion(decision)):
        _consider_plan(turn, decision, expanding)
    elif decision.decision == "unreadable":
        refuse(turn, [Diagnostic("bad_reply", said or "The reply is not a decision.", "Answer again, in full.")])
    elif decision.decision == "observe":
        _observe(turn, decision.facts)
    elif decision.decision == "give_up":
        completion.give_up(turn, said, expanding)
    elif decision.decision == "finish":
        if problems := completion.finish(turn, decision):
            refuse(turn, problems)
    elif decision.decision == "handoff":
        if decision.to not in turn.config.planners:
            hint = suggest(decision.to or "", turn.config.planners)
            return refuse(turn, [Diagnostic("unknown_planner", f'There is no planner "{decision.to}".', hint)])
        turn.emit(ProposalTaken(decision.to, decision.goal))
    elif decision.decision == "clarify":
        turn.emit(ProposalTaken())
        # An answer may add an input, never change one that steps have used.
        name = decision.input if decision.input not in state.objective.inputs or not state.plan.version else None
        details = {key: value for key, value in (("input", name), ("schema", decision.answer_schema)) if value}
        turn.open_request("question", decision.question or "", details=details or None)
    else:
        turn.emit(ProposalTaken())
        turn.open_request("planner", said or decision.question or "The planner asks for a person's review.")
    return None


def _observe(turn: TurnContext, texts: list[str]) -> None:
    try:
        facts = parse_facts(texts)
    except InputError as error:
        return refuse(turn, [Diagnostic("bad_decision", error.message, error.hint)])
    if probes.are_fresh(turn, facts):
        turn.emit(ProposalTaken(observed=True))
    return None


def _is_completion(decision: Decision) -> bool:
    return decision.decision == "finish" and decision.status == "completed"


def refuse(turn: TurnContext, diagnostics: Iterable[Diagnostic]) -> None:
    state, found = turn.state, list(diagnostics)
    errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
    limit = str(errors[0].path[1]) if all(error.code == "over_budget" for error in errors) else None
    if limit and turn.config.budget.on_exhausted == "ask":
        return on_limit_reached(
            turn, limit, errors[0].message
        )  # the proposal stays, to be checked against the new limit
    asked = state.planning.asked
    turn.emit(ProposalRefused([diagnostic.to_dict() for diagnostic in found]))
    last = without_remarks(state.planning.refusals[-1]["decision"])
    if denial := next((error for error in errors if error.code == "permission_denied"), None):
        stop(turn, "denied", denial.message, "cleanup")
    elif limit and (asked is None or state.usage.by_limit()[limit] >= getattr(turn.config.budget, limit)):
        stop(turn, "budget_exhausted", errors[0].message, "halt")
    elif asked is None:
        stop(turn, "invalid_plan", "The plan did not pass the check.", "halt")
    elif any(without_remarks(earlier["decision"]) == last for earlier in state.planning.refusals[:-1]):
        _stop_repeating(turn, f"The planner repeated a refused proposal. {errors[0].message}", asked.step)
    return None


def _stop_repeating(turn: TurnContext, detail: str, open_step: str | None) -> None:
    """A planner that is stuck on one step fails that step, so that the one above can try another way."""
    if open_step in turn.state.planning.delegations:
        return completion.give_up(turn, detail, open_step)
    return stop(turn, "loop_detected", detail, "cleanup")


def _consider_plan(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    state = turn.state
    if not _is_completion(decision) and (spent := subplans.exhausted_budget(state, expanding, ["max_steps"])):
        return completion.give_up(turn, spent.reason, expanding)
    proposed, remove, found = edit_for(turn, decision, expanding)
    if proposed is None:
        return refuse(turn, found)
    revision = revise(turn, proposed, remove)
    if revision.must_wait:
        return None
    situation = _situation(turn, revision)
    if turn.config.probed and not _probes_have_answered(turn, revision, situation):
        return None
    found += subplans.forbidden_tools(turn, revision.upsert, expanding)
    previews = turn.config.policy.approve_plans
    report = examine(revision.graph, situation, [*found, *revision.faults], previews=previews)
    if not report.ok:
        return refuse(turn, report.diagnostics)
    if denied := next((task for task in state.plan.tasks.values() if task.failure == "denied"), None):
        return stop(turn, "denied", f'Step "{denied.key}": {denied.error}.', "cleanup")  # an item of an unfinished list
    is_plan = decision.decision in ("plan", "patch")
    if is_plan and state.planning.failed_plans and fingerprint(revision.graph) in state.planning.failed_plans:
        detail = f"The planner proposed a plan that had already failed. {completion.failure(turn)}".strip()
        return _stop_repeating(turn, detail, expanding)
    goes_on = expanding is None or expanding in state.planning.delegations
    return _accept(turn, revision, report, appended=decision.decision == "tool_call" and goes_on, again=decision.again)


def ask_for_plan_approval_if_due(turn: TurnContext) -> None:
    """The policy may have come to ask for one since the plan was accepted."""
    state = turn.state
    if not turn.config.policy.approve_plans or state.ended or state.stopping or turn.waits_on({"plan"}):
        return
    if any(step.state not in ENDED for step in state.plan.steps.values()):
        report = examine(turn.graph, _situation(turn, Revision(turn.graph, [])), previews=True)
        request_plan_approval(turn, report.calls)


def _situation(turn: TurnContext, revision: Revision) -> Situation:
    state, config = turn.state, turn.config
    afresh = {*revision.reset, *revision.retry, *revision.remove}
    staying = {id: step for id, step in state.plan.steps.items() if id not in afresh}
    withdrawn = {task for id in revision.reset for task in (state.plan.steps[id], *state.plan.steps[id].units())}
    withdrawn.update(task for call in revision.undo for task in call.holders)
    labels = {id: step.labels or step.taint for id, step in state.plan.steps.items()}
    labels |= {step.id: state.planning.labels_seen for step in revision.upsert if state.planning.asked}
    return Situation(
        specs=config.specs,
        folder=config.folder,
        principal=config.principal,
        policy=config.policy,
        budget=config.budget,
        inputs=state.objective.inputs,
        facts=state.facts.true_without(withdrawn) if withdrawn else state.facts.true,
        goals=parse_facts(state.objective.achieve),
        goal_text=state.objective.goal,
        about_to_run=True,
        has_planner=state.planning.planner is not None,
        probed=config.probed,
        begun={id: s.state.replace("unknown", "running") for id, s in staying.items() if s.state not in NOT_BEGUN},
        results={id: step.result for id, step in staying.items() if step.state == "succeeded"},
        labels=labels,
        spent=state.usage.by_limit(),
        callers_inputs=turn.callers_inputs if state.planning.asked else None,
        resolving=config.resolving,
        bound=config.bound,
    )


def _probes_have_answered(turn: TurnContext, revision: Revision, situation: Situation) -> bool:
    structure = Structure(revision.graph, situation)
    needs = [fact for call in structure.calls for fact in call.spec.needs(call.arguments)]
    return probes.are_fresh(turn, [*needs, *situation.goals, *structure.goals])


def _accept(turn: TurnContext, revision: Revision, report: Report, *, appended: bool, again: bool) -> None:
    state = turn.state
    header = revision.graph.plan.model_dump(by_alias=True, exclude_defaults=True, exclude={"steps"})
    turn.emit(
        PlanAccepted(
            state.plan.version + 1,
            header,
            [step.model_dump(by_alias=True, exclude_defaults=True) for step in revision.upsert],
            revision.remove or None,
            revision.reset or None,
            revision.retry or None,
            appended,
            describe(turn, revision) if state.plan.version else None,
            [diagnostic.to_dict() for diagnostic in report.diagnostics] or None,
            revision.left_behind or None,
            again and appended,
        )
    )
    turn.invalidate("inputs", "callers_inputs", "planners_steps")
    turn.graph = revision.graph
    turn.outstanding.fresh_facts.clear()
    if state.started.plan_only:
        return turn.emit(RunEnded("succeeded"))
    if revision.undo:
        turn.emit(UndoQueued([*state.undo.queue, *(call.id for call in revision.undo)], "revision"))
    if turn.config.policy.approve_plans:
        request_plan_approval(turn, report.calls)
    return None
