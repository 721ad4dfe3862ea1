"""When a planner is asked, and which."""

from planrail.checks.plan import parse_facts
from planrail.core.commands import AskPlanner
from planrail.core.events import PlannerAsked
from planrail.core.execution import completion, probes, subplans
from planrail.core.limits import on_limit_reached, stop
from planrail.core.planning import decisions
from planrail.core.planning.context import context_for, visible_labels
from planrail.core.planning.revision import fingerprint
from planrail.core.state import ENDED, Task
from planrail.core.topics import STOPS_PLANNING
from planrail.core.turn import TurnContext

_REPAIRS = ("refused", "failure", "assumption", "outside_change")
_SCOPES = ("step", "rest", "plan")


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
    for step in turn.queues.failed:
        detail = f'Step "{step.key}": {(step.error or "").rstrip(".")}.'
        if step.failure in ("denied", "rejected"):
            stop(turn, step.failure, detail, "cleanup" if step.failure == "denied" else "drain")
        elif step.failure == "assumption:stop":
            stop(turn, "step_failed", detail, "cleanup")
    if turn.state.planning.planner is None and not all(
        subplans.owner(turn.state, step.key) for step in turn.queues.failed
    ):
        stop(turn, "step_failed", completion.failure(turn), "drain")
    return turn.state.stopping is not None


def _step_to_plan(turn: TurnContext) -> str | None:
    """The open step that the next question is about, if it is not about the whole run."""
    state = turn.state
    last = state.planning.subject
    if state.planning.amending:
        return None
    if (
        (state.planning.trigger or state.planning.asked)
        and last in state.planning.delegations
        and last
        and state.plan.steps[last].state not in ENDED
    ):
        return last
    if state.planning.trigger and last is None and state.planning.delegations and state.planning.planner:
        return None  # the run's planner has been refused or answered
    if turn.queues.failed:
        return subplans.owner(state, turn.queues.failed[0].key)
    return turn.queues.open_steps[0].id if turn.queues.open_steps else None


def _trigger(turn: TurnContext) -> str | None:
    state = turn.state
    if (
        trigger := (
            state.planning.trigger
            if _step_to_plan(turn) == state.planning.subject or not state.planning.delegations
            else None
        )
        or state.planning.amending
    ):
        return trigger
    if not state.plan.version:
        return "start"
    if turn.queues.failed:
        if turn.queues.failed[0].appended and _has_calls_to_come(turn, turn.queues.failed[0]):
            return None
        failure = turn.queues.failed[0].failure or ""
        return (
            "assumption"
            if failure.startswith("assumption")
            else "outside_change"
            if failure == "precondition"
            else "failure"
        )
    if turn.queues.open_steps:
        return "idle" if turn.queues.open_steps[0].step.partial else "open_step"
    return "idle" if completion.is_idle(turn) else None


def _has_calls_to_come(turn: TurnContext, failed: Task) -> bool:
    """A planner that made several calls at once hears of them all at once."""
    steps = turn.state.plan.steps.values()
    return any(step.appended and step.written_in == failed.written_in and step.state not in ENDED for step in steps)


def _ask(turn: TurnContext, trigger: str, *, repair: bool) -> None:
    state = turn.state
    open_step = _step_to_plan(turn)
    own = state.planning.delegations.get(open_step or "")
    limits = ["max_decisions", *["max_replans"] * repair, *["max_steps"] * (trigger == "failure")]
    if own and (spent := subplans.exhausted_budget(state, open_step, limits)):
        whole = own.step if state.plan.steps[spent.step].state in ENDED else spent.step
        cause = f" {state.planning.refusals[-1]['diagnostics'][0]['message']}" if trigger == "refused" else ""
        return completion.give_up(turn, f"{spent.reason[0].upper()}{spent.reason[1:]}.{cause}", whole)
    if limit := _limit_on_asking(turn, trigger, repair, open_step):
        cause = (
            state.planning.refusals[-1]["diagnostics"][0]["message"]
            if state.planning.refusals
            else completion.failure(turn)
        )
        return on_limit_reached(turn, limit, cause)
    if not probes.are_fresh(turn, parse_facts(state.objective.achieve)):
        return None
    repairs = state.planning.repairs_in_a_row + (repair and trigger != "refused")
    scope = _SCOPES[min(max(repairs, 1), 3) - 1] if turn.queues.failed else "rest" if state.plan.version else "plan"
    asked = PlannerAsked(
        state.usage.decisions + 1,
        trigger,
        "plan" if state.planning.amending == "new_goal" else scope,
        open_step,
        repair,
        fingerprint(turn.graph) if trigger in ("failure", "assumption") else None,
        visible_labels(turn) or None,
    )
    turn.emit(asked)
    turn.outstanding.planner_turn = asked.turn
    planner = own.planners[-1] if own else state.planning.planner or ""
    return turn.commands.append(AskPlanner(asked.turn, planner, context_for(turn, asked)))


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
