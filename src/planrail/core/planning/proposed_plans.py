"""Checks a plan or a patch against the run as it stands. Nothing changes unless the whole of it passes."""

from planrail.checks.plan import examine, parse_facts
from planrail.checks.report import Diagnostic, Report
from planrail.checks.situation import Situation
from planrail.checks.structure import Structure
from planrail.core.events import PlanAccepted, RunEnded, UndoQueued
from planrail.core.execution import completion, probes, subplans
from planrail.core.execution.plan_approvals import request_plan_approval
from planrail.core.limits import stop
from planrail.core.planner_api import Decision
from planrail.core.planning import additions
from planrail.core.planning.patches import edit_for
from planrail.core.planning.refusals import refuse, stop_repeating
from planrail.core.planning.revision import Revision, describe, fingerprint, header_of, revise
from planrail.core.state import ENDED, NOT_BEGUN
from planrail.core.turn import TurnContext


def consider_plan(turn: TurnContext, decision: Decision, expanding: str | None) -> None:
    """`expanding` is the open step that the planner was asked about."""
    state = turn.state
    if decision.decision != "finish" and (spent := subplans.exhausted_budget(state, expanding, ["max_steps"])):
        completion.give_up(turn, spent.reason, expanding)
        return
    proposed, remove, found = edit_for(turn, decision, expanding)
    if proposed is None:
        refuse(turn, found)
        return

    may_repeat_a_failure = decision.decision in ("plan", "patch") and bool(state.planning.failed_plans)
    if not (may_repeat_a_failure or decision.approve_once) and (
        addition := additions.as_addition(turn, proposed, remove)
    ):
        report = _examine(turn, addition, found, expanding)
        if report is None:
            return
        if not report.diagnostics:
            _accept(turn, addition, report, decision, expanding)
            return

    revision = revise(turn, proposed, remove)
    if revision.must_wait or (report := _examine(turn, revision, found, expanding, decision.approve_once)) is None:
        return
    if not report.ok:
        refuse(turn, report.diagnostics)
    elif denied := next((task for task in state.plan.tasks.values() if task.failure == "denied"), None):
        stop(turn, "denied", f'Step "{denied.key}": {denied.error}.', "cleanup")  # an item of an unfinished list
    elif may_repeat_a_failure and fingerprint(revision.graph) in state.planning.failed_plans:
        detail = f"The planner proposed a plan that had already failed. {completion.failure(turn)}".strip()
        stop_repeating(turn, detail, expanding)
    else:
        _accept(turn, revision, report, decision, expanding)


def ask_for_plan_approval_if_due(turn: TurnContext) -> None:
    """The policy may have come to ask for one since the plan was accepted."""
    state = turn.state
    if not turn.config.policy.approve_plans or state.ended or state.stopping or turn.waits_on({"plan"}):
        return
    if any(step.state not in ENDED for step in state.plan.steps.values()):
        report = examine(turn.graph, _situation(turn, Revision(turn.graph, [])), previews=True)
        request_plan_approval(turn, report.calls)


def _examine(
    turn: TurnContext, revision: Revision, found: list[Diagnostic], expanding: str | None, previews: bool = False
) -> Report | None:
    """None while probes are out."""
    situation = _situation(turn, revision)
    if turn.config.probed:
        structure = Structure(revision.graph, situation)
        needs = [fact for call in structure.calls for fact in call.spec.needs(call.arguments)]
        if not probes.are_fresh(
            turn, [*needs, *situation.goals, *structure.goals, *(fact for _, fact in structure.inner_goals)]
        ):
            return None
    found = [*found, *subplans.forbidden_tools(turn, revision.upsert, expanding), *revision.faults]
    return examine(revision.graph, situation, found, previews=previews or turn.config.policy.approve_plans)


def _situation(turn: TurnContext, revision: Revision) -> Situation:
    state, config = turn.state, turn.config
    steps = {id: step for id in revision.graph.nodes if (step := state.plan.steps.get(id))}
    afresh = {*revision.reset, *revision.retry}
    staying = {id: step for id, step in steps.items() if id not in afresh}
    withdrawn = {task for id in revision.reset for task in (steps[id], *steps[id].inside())}
    withdrawn.update(task for call in revision.undo for task in call.holders)
    labels = {id: step.labels or step.taint for id, step in steps.items()}
    if state.planning.asked:
        labels |= {step.id: state.planning.labels_seen for step in revision.upsert}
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
        has_model=state.setup.get("has_model", True),
        probed=config.probed,
        begun={id: s.state.replace("unknown", "running") for id, s in staying.items() if s.state not in NOT_BEGUN},
        results={id: step.result for id, step in staying.items() if step.state == "succeeded"},
        labels=labels,
        spent=state.usage.by_limit(),
        callers_inputs=turn.callers_inputs if state.planning.asked else None,
        resolving=config.resolving,
        bound=config.bound,
    )


def _accept(turn: TurnContext, revision: Revision, report: Report, decision: Decision, expanding: str | None) -> None:
    state = turn.state
    is_appended = decision.decision == "tool_call" and (expanding is None or expanding in state.planning.delegations)
    turn.emit(
        PlanAccepted(
            version=state.plan.version + 1,
            header=header_of(revision.graph.plan),
            upsert=[step.model_dump(by_alias=True, exclude_defaults=True) for step in revision.upsert],
            remove=revision.remove or None,
            reset=revision.reset or None,
            retry=revision.retry or None,
            appended=is_appended,
            diff=describe(turn, revision) if state.plan.version else None,
            warnings=[diagnostic.to_dict() for diagnostic in report.diagnostics] or None,
            left_behind=revision.left_behind or None,
            again=decision.again and is_appended,
        )
    )
    turn.outstanding.fresh_facts.clear()
    if revision.is_addition:
        additions.take_in(turn, revision.upsert)
        return
    turn.invalidate("inputs", "callers_inputs", "planners_steps")
    turn.graph = revision.graph
    if state.started.plan_only:
        turn.emit(RunEnded("succeeded"))
        return
    if revision.undo:
        turn.emit(UndoQueued([*state.undo.queue, *(call.id for call in revision.undo)], "revision"))
    is_worth_one_approval = decision.approve_once and any(call.known and call.approvers == 1 for call in report.calls)
    if turn.config.policy.approve_plans or is_worth_one_approval:
        request_plan_approval(turn, report.calls, decision.reason_summary if decision.approve_once else None)
