"""Events about the run as a whole."""

from planrail import values
from planrail.core import events as e
from planrail.core.fold import chat
from planrail.core.fold.shared import (
    on,
    set_phase,
)
from planrail.core.state import RunState
from planrail.core.state.call import Rollback
from planrail.core.state.conversation import Conversation
from planrail.plans.facts import parse_fact
from planrail.policy.defaults import APPROVAL_TTL


def begin_run(state: RunState, event: e.RunStarted) -> None:
    state.started, state.created, state.first_created = event, state.updated, state.updated
    state.objective.goal, state.planning.planners = event.goal, [event.planner] if event.planner else []
    state.objective.inputs, state.objective.achieve = dict(event.inputs or {}), list(event.achieve or ())
    for fact in map(parse_fact, event.facts or ()):
        state.facts.report(None, fact.atom, fact.holds)
    if event.conversation is not None:
        state.conversation = Conversation(event.conversation)
    if event.plan is not None:
        state.planning.proposal = e.Decided(0, {"decision": "plan", "plan": event.plan})


@on(e.Resumed)
def _resumed(state: RunState, event: e.Resumed) -> None:
    _take_setup(state, event)
    state.paused = False
    set_phase(state, "executing")


@on(e.Configured)
def _configured(state: RunState, event: e.Configured) -> None:
    assert state.conversation
    _take_setup(state, event)
    known = state.conversation.setups
    state.conversation.setup_number = known.setdefault(values.digest(state.setup), len(known))


def _take_setup(state: RunState, event: e.Resumed | e.Configured) -> None:
    before = state.setup.get("budget", {})
    for name, limit in (event.setup or {}).get("budget", {}).items() if state.raised_limits else ():
        # A limit that the configuration has tightened since holds against one that a person set.
        if type(limit) in (int, float) and all(
            it is None or it > limit for it in (before.get(name), state.raised_limits.get(name))
        ):
            state.raised_limits.pop(name, None)
    state.setup = {**state.setup, **(event.setup or {})}
    state.first_setup = state.first_setup or state.setup
    if "policy" in (event.setup or ()):
        ttl = state.setup["policy"].get("approval_ttl", APPROVAL_TTL)
        for request in (it for it in state.requests.all.values() if it.opened.topic != "event"):
            request.ttl = request.ttl and min(request.ttl, ttl)


@on(e.Interrupted, e.Submitted)
def _paused(state: RunState, event: e.Event) -> None:
    state.paused = True
    set_phase(state, "pending")


@on(e.Waiting)
def _waiting(state: RunState, event: e.Waiting) -> None:
    set_phase(state, "waiting_human")
    state.clock = None


@on(e.Stopping)
def _stopping(state: RunState, event: e.Stopping) -> None:
    if state.conversation and event.reason != "cancelled":
        chat.note_stopping(state, event)
        return
    state.stopping, state.planning.asked, state.planning.proposal, state.planning.amending = event, None, None, None


@on(e.RunEnded)
def _run_ended(state: RunState, event: e.RunEnded) -> None:
    state.ended, state.clock, state.planning.asked, state.planning.proposal = event, None, None, None


@on(e.BudgetRaised)
def _budget_raised(state: RunState, event: e.BudgetRaised) -> None:
    state.raised_limits = state.raised_limits | event.limits


@on(e.Amended)
def _amended(state: RunState, event: e.Amended) -> None:
    if state.ended or state.stopping:
        return
    state.raised_limits |= event.budget or {}
    if state.planning.planner is None:
        return
    state.planning.asked, state.planning.proposal, state.planning.amending = (
        None,
        None,
        state.planning.amending or "amendment",
    )
    state.planning.refusals, state.planning.failed_plans, state.planning.repairs_in_a_row, state.planning.trigger = (
        [],
        set(),
        0,
        None,
    )
    if event.constraint:
        state.objective.constraints.append(event.constraint)
    if event.goal is not None or event.achieve is not None:
        state.planning.amending, state.objective.goal = "new_goal", event.goal or ", ".join(event.achieve or ())
        state.objective.achieve, state.planning.delegated_goal = list(event.achieve or ()), None
        state.planning.goal_replaced_at = state.plan.version


@on(e.CancelRequested)
def _cancel_requested(state: RunState, event: e.CancelRequested) -> None:
    state.cancelled = not state.ended


@on(e.RollbackRequested)
def _rollback_requested(state: RunState, event: e.RollbackRequested) -> None:
    state.undo.rollback, state.undo.calls_before = event, len(state.calls.all)
    state.undo.rollbacks.append(Rollback(event.by, state.updated, len(state.calls.all)))


@on(e.RetryRequested)
def _retry_requested(state: RunState, event: e.RetryRequested) -> None:
    state.retried_as = event.run


@on(e.Prepared, e.Resolved, e.Woke)
def _only_recorded(state: RunState, event: e.Event) -> None:
    pass


@on(e.FactsObserved)
def _facts_observed(state: RunState, event: e.FactsObserved) -> None:
    for fact in map(parse_fact, event.facts):
        state.facts.report(None, fact.atom, fact.holds)
