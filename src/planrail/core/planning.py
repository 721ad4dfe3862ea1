"""When the planner is asked, and what it is shown."""

from typing import Any

from planrail import values
from planrail.checks.plan import parse_facts
from planrail.checks.report import Diagnostic
from planrail.core import finishing, probing, proposals
from planrail.core.approvals import rule_variables
from planrail.core.commands import AskPlanner
from planrail.core.events import PlannerAsked
from planrail.core.protocol import Meter, PlannerContext, Refusal, StepView
from planrail.core.revision import fingerprint
from planrail.core.state import Task
from planrail.core.stopping import exhaust, stop
from planrail.core.work import RUN_TOPICS, Work
from planrail.plans.document import Plan
from planrail.plans.facts import Fact
from planrail.plans.references import fill, join
from planrail.policy.rules import judge, merge_labels
from planrail.tools.spec import ToolSpec

_REPAIRS = ("refused", "failure", "assumption", "outside_change")
_SCOPES = ("step", "rest", "plan")
_BLOCKING = RUN_TOPICS - {"plan"} | {"question"}


def advance(work: Work) -> None:
    state = work.state
    if work.failed and _stop_if_final(work):
        return
    if work.planner_turn is not None or (state.open_requests and work.waits_on(_BLOCKING)):
        return
    if state.proposal:
        proposals.consider(work, state.proposal)
    elif state.planner is None:
        if finishing.is_idle(work) and (problems := finishing.finish(work, None)):
            stop(work, "goal_not_met", problems[0].message, "halt")
    elif state.asked:  # by a driver that is gone
        _ask(work, state.asked.trigger, repair=False)
    elif trigger := _trigger(work):
        _ask(work, trigger, repair=trigger in _REPAIRS)


def _stop_if_final(work: Work) -> bool:
    """A denial, a rejection or an assumption marked `stop` is not for a planner to get round."""
    for step in work.failed:
        detail = f'Step "{step.key}": {(step.error or "").rstrip(".")}.'
        if step.failure in ("denied", "rejected"):
            stop(work, step.failure, detail, "cleanup" if step.failure == "denied" else "drain")
        elif step.failure == "assumption:stop":
            stop(work, "step_failed", detail, "cleanup")
    if work.state.planner is None:
        stop(work, "step_failed", finishing.failure(work), "drain")
    return work.state.stopping is not None


def _trigger(work: Work) -> str | None:
    state = work.state
    if state.trigger or state.amending or not state.plan_version:
        return state.trigger or state.amending or "start"
    if work.failed:
        failure = work.failed[0].failure or ""
        return (
            "assumption"
            if failure.startswith("assumption")
            else "outside_change"
            if failure == "precondition"
            else "failure"
        )
    if work.open_steps:
        return "open_step"
    return "idle" if finishing.is_idle(work) else None


def _ask(work: Work, trigger: str, *, repair: bool) -> None:
    state = work.state
    open_step = work.open_steps[0].id if work.open_steps and not (work.failed or state.amending) else None
    if limit := _limit_on_asking(work, trigger, repair, open_step):
        cause = state.refusals[-1]["diagnostics"][0]["message"] if state.refusals else finishing.failure(work)
        return exhaust(work, limit, cause)
    if not probing.are_fresh(work, parse_facts(state.achieve)):
        return None
    repairs = state.repairs_in_a_row + (repair and trigger != "refused")
    scope = _SCOPES[min(max(repairs, 1), 3) - 1] if work.failed else "rest" if state.plan_version else "plan"
    asked = PlannerAsked(
        state.decisions + 1,
        trigger,
        "plan" if state.amending == "new_goal" else scope,
        open_step,
        repair,
        fingerprint(work.graph) if trigger in ("failure", "assumption") else None,
        merge_labels(state.planner_labels, *(step.labels for step in state.steps.values())) or None,
    )
    work.emit(asked)
    work.planner_turn = asked.turn
    return work.commands.append(AskPlanner(asked.turn, state.planner or "", _context(work, asked)))


def _limit_on_asking(work: Work, trigger: str, repair: bool, open_step: str | None) -> str | None:
    state, budget = work.state, work.setup.budget
    if state.decisions >= budget.max_decisions:
        return "max_decisions"
    if work.failed and max(state.failures.values(), default=0) >= budget.max_failures:
        return "max_failures"
    if repair and state.replans >= budget.max_replans:
        return "max_replans"
    if trigger != "idle" and budget.max_candidates is not None and state.candidates >= budget.max_candidates:
        return "max_candidates"
    if open_step and _depth(work, open_step) >= budget.max_depth:
        return "max_depth"
    return None


def _depth(work: Work, id: str) -> int:
    whole = next((node for node in work.graph.nodes[id].followers if id in (node.step.parts or ())), None)
    return 1 + _depth(work, whole.id) if whole else 0


def _context(work: Work, asked: PlannerAsked) -> PlannerContext:
    state, setup = work.state, work.setup
    goal, achieve = state.delegated_goal or state.goal, state.achieve
    if asked.step:
        node = work.graph.nodes[asked.step]
        promises = [fact.with_terms(lambda term: join([fill(term, work.lookup_or_null)])) for fact in node.promises]
        goal, achieve = node.step.goal or "", [str(fact) for fact in promises]
    known = rule_variables(work)
    # Hidden: denied now, whatever the arguments. A rule that reads a result not yet there hides nothing.
    verdicts = {name: judge(setup.policy, spec, setup.principal, known) for name, spec in setup.specs.items()}
    visible = [setup.specs[name] for name, verdict in verdicts.items() if not verdict.denied or verdict.faulty]
    limits = {name: getattr(setup.budget, name) for name in state.spent()}
    remaining = {name: limits[name] - spent for name, spent in state.spent().items() if limits[name] is not None}
    scope: Any = asked.scope
    return PlannerContext(
        goal=goal,
        tools=tuple(ToolSpec.from_dict(spec.to_dict()) for spec in visible),
        trigger=asked.trigger,
        scope=scope,
        constraints=tuple(state.constraints),
        inputs=values.copy(work.inputs),
        facts=tuple(sorted(str(Fact(atom)) for atom in state.facts)),
        achieve=tuple(achieve),
        probed=tuple(sorted(setup.probed)),
        plan=Plan.model_validate(state.document()) if state.plan_version else None,
        steps={id: _view(work, step) for id, step in state.steps.items()},
        open_step=asked.step,
        refusals=tuple(
            Refusal(values.copy(refusal["decision"]), tuple(map(Diagnostic.from_dict, refusal["diagnostics"])))
            for refusal in state.refusals
        ),
        answers=tuple((answer["question"], values.copy(answer["answer"])) for answer in state.answers),
        notes=values.copy(state.notes),
        remaining=remaining,
        meter=Meter(None if "max_tokens" not in remaining else int(remaining["max_tokens"]), remaining.get("max_cost")),
    )


def _view(work: Work, step: Task) -> StepView:
    arguments = step.call.intent.arguments if step.call else None
    tool = work.state.definitions[step.key].get("tool")
    return StepView(step.state, tool, values.copy(arguments), values.copy(step.result), step.error)
