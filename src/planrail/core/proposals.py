"""Considers what a planner, or the caller, has proposed. Nothing changes unless the whole of it passes the check."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from planrail.checks.fields import read_leniently
from planrail.checks.plan import examine, parse_facts
from planrail.checks.report import Diagnostic, Report
from planrail.checks.situation import Situation
from planrail.checks.structure import Structure
from planrail.core import finishing, probing
from planrail.core.approvals import request_plan_approval
from planrail.core.events import Decided, PlanAccepted, ProposalRefused, ProposalTaken, RunEnded, UndoQueued
from planrail.core.protocol import Decision
from planrail.core.revision import Revision, describe, fingerprint, revise
from planrail.core.state import NOT_BEGUN
from planrail.core.stopping import exhaust, stop
from planrail.core.work import Work
from planrail.documents.shapes import faults
from planrail.plans.document import Plan
from planrail.plans.references import NAME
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
        work.emit(ProposalTaken())
        return exhaust(work, proposal.exhausted)
    for limit, spent in (("max_tokens", state.tokens), ("max_cost", state.cost)):
        if proposal.usage and (allowed := getattr(budget, limit)) is not None and spent > allowed:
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
    if decision.decision in ("plan", "patch", "tool_call") or (expanding and _is_completion(decision)):
        _consider_plan(work, decision, expanding)
    elif decision.decision == "unreadable":
        refuse(work, [Diagnostic("bad_reply", said or "The reply is not a decision.", "Answer again, in full.")])
    elif decision.decision == "give_up":
        finishing.give_up(work, said, expanding)
    elif decision.decision == "finish":
        if problems := finishing.finish(work, decision):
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


def _is_completion(decision: Decision) -> bool:
    return decision.decision == "finish" and decision.status == "completed"


def refuse(work: Work, diagnostics: Iterable[Diagnostic]) -> None:
    state, found = work.state, list(diagnostics)
    errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
    limit = str(errors[0].path[1]) if all(error.code == "over_budget" for error in errors) else None
    if limit and work.setup.budget.on_exhausted == "ask":
        return exhaust(work, limit, errors[0].message)  # the proposal stays, to be checked against the new limit
    work.emit(ProposalRefused([diagnostic.to_dict() for diagnostic in found]))
    last = state.refusals[-1]
    if denial := next((error for error in errors if error.code == "permission_denied"), None):
        stop(work, "denied", denial.message, "cleanup")
    elif limit and (state.planner is None or state.spent()[limit] >= getattr(work.setup.budget, limit)):
        stop(work, "budget_exhausted", errors[0].message, "halt")
    elif state.planner is None:
        stop(work, "invalid_plan", "The plan did not pass the check.", "halt")
    elif any(_content(earlier) == _content(last) for earlier in state.refusals[:-1]):
        stop(work, "loop_detected", f"The planner repeated a refused proposal. {errors[0].message}", "cleanup")
    return None


def _content(refusal: dict[str, Any]) -> Any:
    decision = refusal["decision"]
    if not isinstance(decision, dict):
        return decision
    return {key: value for key, value in decision.items() if key not in ("reason_summary", "confidence", "notes")}


def _consider_plan(work: Work, decision: Decision, expanding: str | None) -> None:
    state = work.state
    document, remove = _document(work, decision)
    proposed, found = read_leniently(document)
    if proposed is None:
        return refuse(work, found)
    if expanding:
        proposed, remove = _as_parts(work, proposed, expanding, found), []
    elif state.plan_version:
        proposed = _keeping_goals(work, proposed)
    revision = revise(work, proposed, remove)
    if revision.must_wait:
        return None
    situation = _situation(work, revision)
    if work.setup.probed and not _probes_have_answered(work, revision, situation):
        return None
    previews = work.setup.policy.approve_plans
    report = examine(revision.graph, situation, [*found, *revision.faults], previews=previews)
    if not report.ok:
        return refuse(work, report.diagnostics)
    if denied := next((task for task in state.tasks.values() if task.failure == "denied"), None):
        return stop(work, "denied", f'Step "{denied.key}": {denied.error}.', "cleanup")  # an item of an unfinished list
    if state.failed_plans and decision.decision != "tool_call" and fingerprint(revision.graph) in state.failed_plans:
        return stop(
            work,
            "loop_detected",
            f"The planner proposed a plan that had already failed. {finishing.failure(work)}".strip(),
            "cleanup",
        )
    return _accept(work, revision, report, appended=decision.decision == "tool_call" and not expanding)


def _document(work: Work, decision: Decision) -> tuple[Any, list[str] | None]:
    state = work.state
    if decision.decision == "plan":
        return decision.plan, None
    header = {"goal": state.goal, **state.header} if not (state.asked and state.asked.step) else {}
    if decision.decision == "finish":
        return {"steps": [], "output": decision.output}, []
    if decision.decision == "patch":
        return {**header, "steps": decision.upsert}, decision.remove
    stem = "_".join(re.findall(NAME, decision.tool or ""))[:100] or "call"
    id = next(name for n in range(len(state.steps) + 1, 10**9) if (name := f"{stem}_{n}") not in state.steps)
    step = {"id": id, "tool": decision.tool, "arguments": decision.arguments, "version": decision.version}
    if not header:
        return {"steps": [step], "output": f"${{{id}}}"}, []
    last = [node.id for node in work.graph.order if not node.followers] if state.plan_version else []
    # Going on with another call is how a planner that works call by call repairs a failed one.
    excused = [{**state.definitions[task.key], "optional": True} for task in work.failed if task.appended]
    return {**header, "partial": True, "steps": [*excused, {**step, "after": last}]}, []


def _keeping_goals(work: Work, proposed: Plan) -> Plan:
    """A revision cannot become valid by promising less. Only the user's new goal sets the old promises aside."""
    old = work.graph.plan
    update: dict[str, Any] = {"inputs": {**proposed.inputs, **old.inputs}}
    if work.state.amending != "new_goal":
        for name in ("achieve", "success_criteria"):
            update[name] = list(dict.fromkeys([*getattr(old, name), *getattr(proposed, name)]))
    return proposed.model_copy(update=update)


def _as_parts(work: Work, expansion: Plan, id: str, found: list[Diagnostic]) -> Plan:
    node = work.graph.nodes[id]
    parts = []
    for step in expansion.steps:
        if step.id in work.graph.nodes:
            found.append(
                Diagnostic("duplicate_id", f'The plan already has a step "{step.id}".', "Use a new id.", step.id)
            )
            continue
        order = {"depends_on": list(dict.fromkeys([*step.depends_on, *node.needs]))}
        order["after"] = list(
            dict.fromkeys([*step.after, *(other for other in node.follows if other not in node.needs)])
        )
        parts.append(step.model_copy(update={**order, "optional": step.optional or node.step.optional}))
    achieve = list(dict.fromkeys([*node.step.achieve, *expansion.achieve]))
    whole = node.step.model_copy(
        update={"parts": [part.id for part in parts], "output": expansion.output, "achieve": achieve}
    )
    return work.graph.plan.model_copy(update={"steps": [*parts, whole]})


def _situation(work: Work, revision: Revision) -> Situation:
    state, setup = work.state, work.setup
    afresh = {*revision.reset, *revision.retry, *revision.remove}
    staying = {id: step for id, step in state.steps.items() if id not in afresh}
    withdrawn = {task for id in revision.reset for task in (state.steps[id], *state.steps[id].units())}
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
    )


def _probes_have_answered(work: Work, revision: Revision, situation: Situation) -> bool:
    structure = Structure(revision.graph, situation)
    needs = [fact for call in structure.calls for fact in call.spec.needs(call.arguments)]
    return probing.are_fresh(work, [*needs, *situation.goals, *structure.goals])


def _accept(work: Work, revision: Revision, report: Report, *, appended: bool) -> None:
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
        )
    )
    work.forget("inputs")
    work.graph = revision.graph
    work.fresh_facts.clear()
    if state.started.plan_only:
        return work.emit(RunEnded("succeeded"))
    if revision.undo:
        work.emit(UndoQueued([*state.undo_queue, *(call.id for call in revision.undo)], "revision"))
    if work.setup.policy.approve_plans:
        request_plan_approval(work, report.calls)
    return None
