"""What a retry keeps of the run that it takes over: its plan, calls, facts and all else that it knew of the world."""

from planrail.core import events as e
from planrail.core.fold.shared import close_request
from planrail.core.state import RunState
from planrail.core.state.call import Undo
from planrail.core.state.usage import LoopRecord, Usage


def begin_retry(state: RunState, started: e.RunStarted, at: float) -> None:
    """Makes the failed run's state the new run's. Its budget starts afresh, and so do its people's answers."""
    state.earlier_runs.append(state.id)
    state.started, state.created, state.updated, state.clock = started, at, at, at
    state.stopping = state.ended = state.retried_as = None
    state.cancelled, state.paused, state.phase = False, True, "pending"
    state.usage, state.loops, state.undo, state.raised_limits = Usage(), LoopRecord(), Undo(), {}
    state.calls.to_recount.clear()
    while state.calls.set_aside:  # what was not undone after all must not be done a second time
        state.calls.set_aside.pop().reusable = True
    state.resources.refreshes, state.resources.refreshes_inside = 0, {}

    requests = state.requests
    for request in list(requests.open.values()):
        close_request(state, request, "withdrawn: the run was retried")
    for call in state.calls.unknown.values():  # so that this run asks about it
        call.request = None
    requests.rejected_calls, requests.plan_approval, requests.approved_steps = {}, None, set()

    planning = state.planning
    planning.trigger, planning.refusals, planning.findings = None, [], None
    planning.failed_plans, planning.repairs_in_a_row = set(), 0
    for delegation in planning.delegations.values():
        delegation.spent = {}
    if not state.plan.version and started.plan is not None:
        planning.proposal = e.Decided(0, {"decision": "plan", "plan": started.plan})
