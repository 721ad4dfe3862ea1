"""When a planner is asked, and which."""

from planrail.checks.plan import parse_facts
from planrail.core.commands import AskPlanner
from planrail.core.events import PlannerAsked
from planrail.core.execution import completion, probes, subplans
from planrail.core.limits import exhaust, stop
from planrail.core.planning import decisions
from planrail.core.planning.context import context_for, labels_in_sight
from planrail.core.planning.revision import fingerprint
from planrail.core.state import ENDED, Task
from planrail.core.turn import RUN_TOPICS, Work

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
        decisions.consider(work, state.proposal)
    elif state.planner is None and _subject(work) is None:
        if completion.is_idle(work) and (problems := completion.finish(work, None)):
            stop(work, "goal_not_met", problems[0].message, "halt")
    elif state.asked:  # by a driver that is gone, or before the probes answered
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
    if work.state.planner is None and not all(subplans.owner(work.state, step.key) for step in work.failed):
        stop(work, "step_failed", completion.failure(work), "drain")
    return work.state.stopping is not None


def _subject(work: Work) -> str | None:
    """The open step that the next question is about, if it is not about the whole run."""
    state = work.state
    last = state.subject
    if state.amending:
        return None
    if (state.trigger or state.asked) and last in state.delegations and last and state.steps[last].state not in ENDED:
        return last
    if state.trigger and last is None and state.delegations and state.planner:
        return None  # the run's planner has been refused or answered
    if work.failed:
        return subplans.owner(state, work.failed[0].key)
    return work.open_steps[0].id if work.open_steps else None


def _trigger(work: Work) -> str | None:
    state = work.state
    if (
        trigger := (state.trigger if _subject(work) == state.subject or not state.delegations else None)
        or state.amending
    ):
        return trigger
    if not state.plan_version:
        return "start"
    if work.failed:
        if work.failed[0].appended and _has_calls_to_come(work, work.failed[0]):
            return None
        failure = work.failed[0].failure or ""
        return (
            "assumption"
            if failure.startswith("assumption")
            else "outside_change"
            if failure == "precondition"
            else "failure"
        )
    if work.open_steps:
        return "idle" if work.open_steps[0].step.partial else "open_step"
    return "idle" if completion.is_idle(work) else None


def _has_calls_to_come(work: Work, failed: Task) -> bool:
    """A planner that made several calls at once hears of them all at once."""
    steps = work.state.steps.values()
    return any(step.appended and step.written_in == failed.written_in and step.state not in ENDED for step in steps)


def _ask(work: Work, trigger: str, *, repair: bool) -> None:
    state = work.state
    open_step = _subject(work)
    own = state.delegations.get(open_step or "")
    limits = ["max_decisions", *["max_replans"] * repair, *["max_steps"] * (trigger == "failure")]
    if own and (spent := subplans.used_up(state, open_step, limits)):
        whole = own.step if state.steps[spent[0]].state in ENDED else spent[0]
        cause = f" {state.refusals[-1]['diagnostics'][0]['message']}" if trigger == "refused" else ""
        return completion.give_up(work, f"{spent[1][0].upper()}{spent[1][1:]}.{cause}", whole)
    if limit := _limit_on_asking(work, trigger, repair, open_step):
        cause = state.refusals[-1]["diagnostics"][0]["message"] if state.refusals else completion.failure(work)
        return exhaust(work, limit, cause)
    if not probes.are_fresh(work, parse_facts(state.achieve)):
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
        labels_in_sight(work) or None,
    )
    work.emit(asked)
    work.planner_turn = asked.turn
    planner = own.planners[-1] if own else state.planner or ""
    return work.commands.append(AskPlanner(asked.turn, planner, context_for(work, asked)))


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
    if open_step and len(state.enclosing(open_step)) > budget.max_depth:
        return "max_depth"
    return None
