"""Considers what a planner, or the caller, has proposed. Nothing changes unless the whole of it passes the check."""

from collections.abc import Iterable

from pydantic import ValidationError

from planrail.checks.plan import examine, parse_facts
from planrail.checks.report import Diagnostic, Report
from planrail.checks.situation import Situation
from planrail.checks.structure import Structure
from planrail.core.events import Decided, PlanAccepted, ProposalRefused, ProposalTaken, RunEnded, UndoQueued
from planrail.core.execution import completion, probes, subplans
from planrail.core.execution.approvals import request_plan_approval
from planrail.core.limits import exhaust, stop
from planrail.core.planner_api import Decision, without_remarks
from planrail.core.planning.patches import edit_for
from planrail.core.planning.revision import Revision, describe, fingerprint, revise
from planrail.core.state import ENDED, NOT_BEGUN
from planrail.core.turn import Work
from planrail.documents.shapes import faults
from planrail.errors import InputError
from planrail.text import suggest


def consider(work: Work, proposal: Decided) -> None:
    """May leave the proposal pending, to be considered again when a probe, a call or a person has answered."""
    state, budget = work.state, work.setup.budget
    if proposal.error and proposal.passing and state.steps_used:  # work has been done, so keep the run alive
        work.emit(ProposalTaken())
        message = f"{proposal.error} Approve to ask the planner again, or reject to stop."
        return work.ask("review", "model", message, details={"detail": proposal.error})
    if proposal.error:
        return stop(work, "planner_error", proposal.error, "cleanup")
    if proposal.exhausted:
        own = subplans.left(state, state.subject, proposal.exhausted)
        if own and (budget.max_tokens is None or own[0] < budget.max_tokens - state.tokens):
            return completion.give_up(work, f'the max_tokens of step "{own[1]}" leaves too little room', own[1])
        work.emit(ProposalTaken())
        return exhaust(work, proposal.exhausted)
    for limit in ("max_tokens", "max_planning_tokens", "max_cost") if proposal.usage else ():
        if (allowed := getattr(budget, limit)) is not None and state.spent()[limit] > allowed:
            return exhaust(work, limit)
    try:
        decision = Decision.model_validate(proposal.decision)
    except ValidationError as error:
        return refuse(work, [Diagnostic("bad_decision", fault.message, fault.hint) for fault in faults(error)])
    return _act_on(work, decision)


def _act_on(work: Work, decision: Decision) -> None:
    state = work.state
    said = decision.reason or decision.reason_summary
    expanding = state.asked.step if state.asked else None
    if expanding in state.delegations and decision.decision == "finish" and not _is_completion(decision):
        completion.give_up(work, said or "The planner found too little evidence", expanding)
    elif expanding and _is_completion(decision) and (failure := completion.failure(work, expanding)):
        refuse(work, [Diagnostic("step_failed", failure, "Repair or replace the step.")])
    elif decision.decision in ("plan", "patch", "tool_call") or (expanding and _is_completion(decision)):
        _consider_plan(work, decision, expanding)
    elif decision.decision == "unreadable":
        refuse(work, [Diagnostic("bad_reply", said or "The reply is not a decision.", "Answer again, in full.")])
    elif decision.decision == "observe":
        _observe(work, decision.facts)
    elif decision.decision == "give_up":
        completion.give_up(work, said, expanding)
    elif decision.decision == "finish":
        if problems := completion.finish(work, decision):
            refuse(work, problems)
    elif decision.decision == "handoff":
        if decision.to not in work.setup.planners:
            hint = suggest(decision.to or "", work.setup.planners)
            return refuse(work, [Diagnostic("unknown_planner", f'There is no planner "{decision.to}".', hint)])
        work.emit(ProposalTaken(decision.to, decision.goal))
    elif decision.decision == "clarify":
        work.emit(ProposalTaken())
        # An answer may add an input, never change one that steps have used.
        name = decision.input if decision.input not in state.inputs or not state.plan_version else None
        details = {key: value for key, value in (("input", name), ("schema", decision.answer_schema)) if value}
        work.ask("clarification", "question", decision.question or "", details=details or None)
    else:
        work.emit(ProposalTaken())
        work.ask("review", "planner", said or decision.question or "The planner asks for a person's review.")
    return None


def _observe(work: Work, texts: list[str]) -> None:
    try:
        facts = parse_facts(texts)
    except InputError as error:
        return refuse(work, [Diagnostic("bad_decision", error.message, error.hint)])
    if probes.are_fresh(work, facts):
        work.emit(ProposalTaken(observed=True))
    return None


def _is_completion(decision: Decision) -> bool:
    return decision.decision == "finish" and decision.status == "completed"


def refuse(work: Work, diagnostics: Iterable[Diagnostic]) -> None:
    state, found = work.state, list(diagnostics)
    errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
    limit = str(errors[0].path[1]) if all(error.code == "over_budget" for error in errors) else None
    if limit and work.setup.budget.on_exhausted == "ask":
        return exhaust(work, limit, errors[0].message)  # the proposal stays, to be checked against the new limit
    asked = state.asked
    work.emit(ProposalRefused([diagnostic.to_dict() for diagnostic in found]))
    last = without_remarks(state.refusals[-1]["decision"])
    if denial := next((error for error in errors if error.code == "permission_denied"), None):
        stop(work, "denied", denial.message, "cleanup")
    elif limit and (asked is None or state.spent()[limit] >= getattr(work.setup.budget, limit)):
        stop(work, "budget_exhausted", errors[0].message, "halt")
    elif asked is None:
        stop(work, "invalid_plan", "The plan did not pass the check.", "halt")
    elif any(without_remarks(earlier["decision"]) == last for earlier in state.refusals[:-1]):
        _stop_repeating(work, f"The planner repeated a refused proposal. {errors[0].message}", asked.step)
    return None


def _stop_repeating(work: Work, detail: str, open_step: str | None) -> None:
    """A planner that is stuck on one step fails that step, so that the one above can try another way."""
    if open_step in work.state.delegations:
        return completion.give_up(work, detail, open_step)
    return stop(work, "loop_detected", detail, "cleanup")


def _consider_plan(work: Work, decision: Decision, expanding: str | None) -> None:
    state = work.state
    if not _is_completion(decision) and (spent := subplans.used_up(state, expanding, ["max_steps"])):
        return completion.give_up(work, spent[1], expanding)
    proposed, remove, found = edit_for(work, decision, expanding)
    if proposed is None:
        return refuse(work, found)
    revision = revise(work, proposed, remove)
    if revision.must_wait:
        return None
    situation = _situation(work, revision)
    if work.setup.probed and not _probes_have_answered(work, revision, situation):
        return None
    found += subplans.overreach(work, revision.upsert, expanding)
    previews = work.setup.policy.approve_plans
    report = examine(revision.graph, situation, [*found, *revision.faults], previews=previews)
    if not report.ok:
        return refuse(work, report.diagnostics)
    if denied := next((task for task in state.tasks.values() if task.failure == "denied"), None):
        return stop(work, "denied", f'Step "{denied.key}": {denied.error}.', "cleanup")  # an item of an unfinished list
    is_plan = decision.decision in ("plan", "patch")
    if is_plan and state.failed_plans and fingerprint(revision.graph) in state.failed_plans:
        detail = f"The planner proposed a plan that had already failed. {completion.failure(work)}".strip()
        return _stop_repeating(work, detail, expanding)
    goes_on = expanding is None or expanding in state.delegations
    return _accept(work, revision, report, appended=decision.decision == "tool_call" and goes_on, again=decision.again)


def ask_for_plan_approval_if_due(work: Work) -> None:
    """The policy may have come to ask for one since the plan was accepted."""
    state = work.state
    if not work.setup.policy.approve_plans or state.ended or state.stopping or work.waits_on({"plan"}):
        return
    if any(step.state not in ENDED for step in state.steps.values()):
        report = examine(work.graph, _situation(work, Revision(work.graph, [])), previews=True)
        request_plan_approval(work, report.calls)


def _situation(work: Work, revision: Revision) -> Situation:
    state, setup = work.state, work.setup
    afresh = {*revision.reset, *revision.retry, *revision.remove}
    staying = {id: step for id, step in state.steps.items() if id not in afresh}
    withdrawn = {task for id in revision.reset for task in (state.steps[id], *state.steps[id].units())}
    withdrawn.update(task for call in revision.undo for task in call.holders)
    labels = {id: step.labels or step.taint for id, step in state.steps.items()}
    labels |= {step.id: state.planner_labels for step in revision.upsert if state.asked}
    return Situation(
        specs=setup.specs,
        folder=setup.folder,
        principal=setup.principal,
        policy=setup.policy,
        budget=setup.budget,
        inputs=state.inputs,
        facts=state.facts_without(withdrawn) if withdrawn else state.facts,
        goals=parse_facts(state.achieve),
        goal_text=state.goal,
        about_to_run=True,
        has_planner=state.planner is not None,
        probed=setup.probed,
        begun={id: s.state.replace("unknown", "running") for id, s in staying.items() if s.state not in NOT_BEGUN},
        results={id: step.result for id, step in staying.items() if step.state == "succeeded"},
        labels=labels,
        spent=state.spent(),
        callers_inputs=work.callers_inputs if state.asked else None,
        resolving=setup.resolving,
        bound=setup.bound,
    )


def _probes_have_answered(work: Work, revision: Revision, situation: Situation) -> bool:
    structure = Structure(revision.graph, situation)
    needs = [fact for call in structure.calls for fact in call.spec.needs(call.arguments)]
    return probes.are_fresh(work, [*needs, *situation.goals, *structure.goals])


def _accept(work: Work, revision: Revision, report: Report, *, appended: bool, again: bool) -> None:
    state = work.state
    header = revision.graph.plan.model_dump(by_alias=True, exclude_defaults=True, exclude={"steps"})
    work.emit(
        PlanAccepted(
            state.plan_version + 1,
            header,
            [step.model_dump(by_alias=True, exclude_defaults=True) for step in revision.upsert],
            revision.remove or None,
            revision.reset or None,
            revision.retry or None,
            appended,
            describe(work, revision) if state.plan_version else None,
            [diagnostic.to_dict() for diagnostic in report.diagnostics] or None,
            revision.left_behind or None,
            again and appended,
        )
    )
    work.forget("inputs", "callers_inputs", "planners_steps")
    work.graph = revision.graph
    work.fresh_facts.clear()
    if state.started.plan_only:
        return work.emit(RunEnded("succeeded"))
    if revision.undo:
        work.emit(UndoQueued([*state.undo_queue, *(call.id for call in revision.undo)], "revision"))
    if work.setup.policy.approve_plans:
        request_plan_approval(work, report.calls)
    return None
