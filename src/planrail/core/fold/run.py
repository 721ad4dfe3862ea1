"""Events about the run as a whole."""

from planrail.core import events as e
from planrail.core.fold.shared import APPLY, on, set_fact
from planrail.core.state import RunState
from planrail.plans.facts import parse_fact
from planrail.policy.defaults import APPROVAL_TTL


@on(e.RunStarted)
def _run_started(state: RunState, event: e.RunStarted) -> None:
    state.started, state.created = event, state.updated
    state.goal, state.planners = event.goal, [event.planner] if event.planner else []
    state.inputs, state.achieve = dict(event.inputs or {}), list(event.achieve or ())
    for fact in map(parse_fact, event.facts or ()):
        set_fact(state, None, fact.atom, fact.holds)
    if event.plan is not None:
        state.proposal = e.Decided(0, {"decision": "plan", "plan": event.plan})


@on(e.Resumed)
def _resumed(state: RunState, event: e.Resumed) -> None:
    before = state.setup.get("budget", {})
    for name, limit in (event.setup or {}).get("budget", {}).items() if state.raised else ():
        # A limit that the configuration has tightened since holds against one that a person set.
        if type(limit) in (int, float) and all(
            it is None or it > limit for it in (before.get(name), state.raised.get(name))
        ):
            state.raised.pop(name, None)
    state.setup = {**state.setup, **(event.setup or {})}
    state.first_setup = state.first_setup or state.setup
    if "policy" in (event.setup or ()):
        ttl = state.setup["policy"].get("approval_ttl", APPROVAL_TTL)
        for request in state.requests.values():
            request.ttl = request.ttl and min(request.ttl, ttl)
    state.paused, state.phase = False, "executing"


def _paused(state: RunState, event: e.Event) -> None:
    state.paused, state.phase = True, "pending"


APPLY[e.Interrupted] = APPLY[e.Submitted] = _paused


@on(e.Waiting)
def _waiting(state: RunState, event: e.Waiting) -> None:
    state.phase, state.clock = "waiting_human", None


@on(e.Stopping)
def _stopping(state: RunState, event: e.Stopping) -> None:
    state.stopping, state.asked, state.proposal, state.amending = event, None, None, None


@on(e.RunEnded)
def _run_ended(state: RunState, event: e.RunEnded) -> None:
    state.ended, state.clock, state.asked, state.proposal = event, None, None, None


@on(e.BudgetRaised)
def _budget_raised(state: RunState, event: e.BudgetRaised) -> None:
    state.raised |= event.limits


@on(e.Amended)
def _amended(state: RunState, event: e.Amended) -> None:
    if state.ended or state.stopping:
        return
    state.raised |= event.budget or {}
    if state.planner is None:
        return
    state.asked, state.proposal, state.amending = None, None, state.amending or "amendment"
    state.refusals, state.failed_plans, state.repairs_in_a_row, state.trigger = [], set(), 0, None
    if event.constraint:
        state.constraints.append(event.constraint)
    if event.goal is not None or event.achieve is not None:
        state.amending, state.goal = "new_goal", event.goal or ", ".join(event.achieve or ())
        state.achieve, state.delegated_goal = list(event.achieve or ()), None
        state.replaced_at = state.plan_version


@on(e.CancelRequested)
def _cancel_requested(state: RunState, event: e.CancelRequested) -> None:
    state.cancelled = not state.ended


@on(e.RollbackRequested)
def _rollback_requested(state: RunState, event: e.RollbackRequested) -> None:
    state.rollback = event


def _only_recorded(state: RunState, event: e.Event) -> None:
    pass


APPLY[e.Prepared] = APPLY[e.Resolved] = APPLY[e.Woke] = _only_recorded


@on(e.FactsObserved)
def _facts_observed(state: RunState, event: e.FactsObserved) -> None:
    for fact in map(parse_fact, event.facts):
        set_fact(state, None, fact.atom, fact.holds)
