"""When a planner is asked, and which."""

from planrail.checks.plan import parse_facts
from planrail.core.commands import AskPlanner
from planrail.core.events import PlannerAsked, Scope
from planrail.core.execution import completion, probes, subplans
from planrail.core.limits import on_limit_reached, stop
from planrail.core.planning import decisions
from planrail.core.planning.context import context_for, visible_labels
from planrail.core.planning.revision import fingerprint
from planrail.core.state import ENDED, Task
from planrail.core.topics import STOPS_PLANNING
from planrail.core.turn import TurnContext

_REPAIRS = ("refused", "failure", "assumption", "outside_change")


def advance(turn: TurnContext) -> None:
    state = turn.state
    if turn.queues.failed and _stop_if_final(turn):
        return
    if turn.outstanding.planner_turn is not None or (state.requests.open and turn.waits_on(STOPS_PLANNING)):
        return
    if state.planning.proposal:
        decisions.consider(turn, state.planning.proposal)
    elif state.planning.planner is None and _step_to_plan(turn) is None:
        if completion.is_idle(turn) and (problems := completion.finish(turn, None)):
            stop(turn, "goal_not_met", problems[0].message, "halt")
    elif state.planning.asked:  # by a driver that is gone, or before the probes answered
        _ask(turn, state.planning.asked.trigger, repair=False)
    elif trigger := _trigger(turn):
        _ask(turn, trigger, repair=trigger in _REPAIRS)


def _stop_if_final(turn: TurnContext) -> bool:
    """A denial, a rejection or an assumption marked `stop` is not for a planner to get round."""
    state, failed = turn.state, turn.queues.failed
    for step in failed:
        detail = f'Step "{step.key}": {(step.error or "").rstrip(".")}.'
        if step.failure in ("denied", "rejected"):
            stop(turn, step.failure, detail, "cleanup" if step.failure == "denied" else "drain")
        elif step.failure == "assumption:stop":
            stop(turn, "step_failed", detail, "cleanup")
    if state.planning.planner is None and not all(subplans.owner(state, step.key) for step in failed):
        stop(turn, "step_failed", completion.failure(turn), "drain")
    return state.stopping is not None


def _step_to_plan(turn: TurnContext) -> str | None:
    """The open step that the next question is about, if it is not about the whole run."""
    state, planning = turn.state, turn.state.planning
    last = planning.subject
    if planning.amending:
        return None
    is_unfinished = last is not None and last in planning.delegations and state.plan.steps[last].state not in ENDED
    if (planning.trigger or planning.asked) and is_unfinished:
        return last
    if planning.trigger and last is None and planning.delegations and planning.planner:
        return None  # the run's planner has been refused or answered
    if turn.queues.failed:
        return subplans.owner(state, turn.queues.failed[0].key)
    return turn.queues.open_steps[0].id if turn.queues.open_steps else None


def _trigger(turn: TurnContext) -> str | None:
    planning, queues = turn.state.planning, turn.queues
    if planning.trigger and (not planning.delegations or _step_to_plan(turn) == planning.subject):
        return planning.trigger
    if planning.amending:
        return planning.amending
    if not turn.state.plan.version:
        return "start"
    if queues.failed:
        return _trigger_for_failure(turn, queues.failed[0])
    if queues.open_steps:
        return "idle" if queues.open_steps[0].step.partial else "open_step"
    return "idle" if completion.is_idle(turn) else None


def _trigger_for_failure(turn: TurnContext, failed: Task) -> str | None:
    unfinished = (turn.state.plan.tasks[key] for key in turn.queues.blockers)
    if failed.appended and any(step.appended and step.written_in == failed.written_in for step in unfinished):
        return None  # a planner that made several calls at once hears of them all at once
    if (failed.failure or "").startswith("assumption"):
        return "assumption"
    return "outside_change" if failed.failure == "precondition" else "failure"


def _ask(turn: TurnContext, trigger: str, *, repair: bool) -> None:
    state, open_step = turn.state, _step_to_plan(turn)
    own = state.planning.delegations.get(open_step or "")
    if own and _gave_up_over_its_budget(turn, own.step, trigger, repair):
        return
    if limit := _limit_on_asking(turn, trigger, repair, open_step):
        on_limit_reached(turn, limit, _last_refusal(turn) or completion.failure(turn))
        return
    if not probes.are_fresh(turn, parse_facts(state.objective.achieve)):
        return
    asked = PlannerAsked(
        turn=state.usage.decisions + 1,
        trigger=trigger,
        scope=_scope(turn, is_new_repair=repair and trigger != "refused"),
        step=open_step,
        repair=repair,
        failed_plan=fingerprint(turn.graph) if trigger in ("failure", "assumption") else None,
        labels=visible_labels(turn) or None,
    )
    turn.emit(asked)
    turn.outstanding.planner_turn = asked.turn
    planner = own.planners[-1] if own else state.planning.planner or ""
    turn.commands.append(AskPlanner(asked.turn, planner, context_for(turn, asked)))


def _gave_up_over_its_budget(turn: TurnContext, open_step: str, trigger: str, repair: bool) -> bool:
    limits = ["max_decisions"]
    if repair:
        limits.append("max_replans")
    if trigger == "failure":
        limits.append("max_steps")
    if (spent := subplans.exhausted_budget(turn.state, open_step, limits)) is None:
        return False
    whole = open_step if turn.state.plan.steps[spent.step].state in ENDED else spent.step
    cause = f" {_last_refusal(turn)}" if trigger == "refused" else ""
    completion.give_up(turn, f"{spent.reason[0].upper()}{spent.reason[1:]}.{cause}", whole)
    return True


def _last_refusal(turn: TurnContext) -> str | None:
    refusals = turn.state.planning.refusals
    return refusals[-1]["diagnostics"][0]["message"] if refusals else None


def _scope(turn: TurnContext, *, is_new_repair: bool) -> Scope:
    """It widens with each repair in a row."""
    state = turn.state
    if state.planning.amending == "new_goal" or not state.plan.version:
        return "plan"
    if not turn.queues.failed:
        return "rest"
    repairs = state.planning.repairs_in_a_row + (1 if is_new_repair else 0)
    return "step" if repairs <= 1 else "rest" if repairs == 2 else "plan"


def _limit_on_asking(turn: TurnContext, trigger: str, repair: bool, open_step: str | None) -> str | None:
    state, budget = turn.state, turn.config.budget
    if state.usage.decisions >= budget.max_decisions:
        return "max_decisions"
    if turn.queues.failed and max(state.usage.failures.values(), default=0) >= budget.max_failures:
        return "max_failures"
    if repair and state.usage.replans >= budget.max_replans:
        return "max_replans"
    if trigger != "idle" and budget.max_candidates is not None and state.usage.candidates >= budget.max_candidates:
        return "max_candidates"
    if open_step and len(state.plan.enclosing(open_step)) > budget.max_depth:
        return "max_depth"
    return None
