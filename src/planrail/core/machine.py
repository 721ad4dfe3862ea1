"""The core's one entry: observations and the time go in; a turn for the journal and commands come out."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

from planrail.core import events as e
from planrail.core import requests
from planrail.core.commands import Command, Release
from planrail.core.execution import approvals, call_results, compensation, completion, gate, probes, scheduler
from planrail.core.fold import begin_turn
from planrail.core.limits import drop_planner, exhaust, seconds_left, stop
from planrail.core.planning import decisions, triggers
from planrail.core.state import RunState
from planrail.core.turn import RUN_TOPICS, Work


class Machine:
    def __init__(self, state: RunState | None = None) -> None:
        self.work = Work(state or RunState())

    @property
    def state(self) -> RunState:
        return self.work.state

    @property
    def busy(self) -> bool:
        """Whether an observation is still to come with no person's help."""
        work = self.work
        return bool(work.state.running or self.is_waiting_on_the_shell or (work.timers and not _is_on_hold(work)))

    @property
    def is_waiting_on_the_shell(self) -> bool:
        """For anything but a timer."""
        work = self.work
        answers_due = (work.planner_turn, work.fact_ticket, work.undo_ticket)
        return bool(work.state.running or work.tickets or work.reconciling) or answers_due != (None, None, None)

    @property
    def wake_at(self) -> float | None:
        work = self.work
        left = None if work.state.paused else seconds_left(work)
        times = [work.timers[0][0]] if work.timers and not _is_on_hold(work) else []
        return min(times if left is None else [*times, work.now + left], default=None)

    def handle(self, observations: Sequence[e.Observation], at: float) -> tuple[e.Turn, list[Command]]:
        if type(observations[0]) is e.Resumed:
            self.work = Work(self.work.state)  # whatever the last driver had in hand is gone
        work = self.work
        work.now, work.events, work.commands = at, [], []
        if at < work.state.updated and work.timers:  # the clock was set back, and the timers follow it
            work.outdated = True
        begin_turn(work.state, at, observations[0])
        prepared: list[e.Prepared | e.Resolved] = []
        for event in observations:
            if type(event) is e.Prepared or type(event) is e.Resolved:
                prepared.append(event)
            else:
                _REACTIONS.get(type(event), Work.emit)(work, event)
        # These can start calls, so they go last: a cancellation or a failure in the same turn comes first.
        for event in prepared:
            _advance(work, may_dispatch=False)
            if isinstance(event, e.Resolved):
                _resolved(work, event)
            else:
                _prepared(work, event)
        if work.state.open_requests and type(observations[0]) is e.Resumed:
            approvals.renew_plan_approval(work)
        _advance(work)
        if not work.state.running:
            self._rest_if_idle()
        return e.Turn(at, work.events), work.commands

    def _rest_if_idle(self) -> None:
        work, state = self.work, self.work.state
        if self.busy or state.ended or state.paused:
            return
        if not state.open_requests:
            stop(work, "step_failed", "No step can go on. This is a fault in Planrail; please report it.", "halt")
            _advance(work)
        if state.open_requests and not state.ended and not self.busy:
            work.emit(e.Waiting())


def _resumed(work: Work, event: e.Resumed) -> None:
    work.emit(event)
    work.forget("setup")
    if "policy" in (event.setup or ()):
        decisions.ask_for_plan_approval_if_due(work)


def _interrupted(work: Work, event: e.Interrupted) -> None:
    work.emit(event)
    drop_planner(work)
    work.commands += [Release(ticket) for ticket in (work.fact_ticket, work.undo_ticket) if ticket]
    work.fact_ticket = work.undo_ticket = None
    work.reconciling.clear()
    work.outdated = True


def _woke(work: Work, event: e.Woke) -> None:
    work.emit(event)
    if event.recheck:
        approvals.renew_plan_approval(work)
        work.outdated = True


def _decided(work: Work, event: e.Decided) -> None:
    work.emit(event)
    if event.turn == work.planner_turn:
        work.planner_turn = None


def _unparking(reaction: Callable[[Work, Any], None]) -> Callable[[Work, Any], None]:
    def react(work: Work, event: Any) -> None:
        reaction(work, event)
        if work.parked:
            _unpark(work)

    return react


def _unpark(work: Work) -> None:
    parked, work.parked = work.parked, []
    for task in parked if not work.outdated else ():
        if task.index is None:
            work.openable.append(work.graph.nodes[task.step])
        else:
            work.make_ready(task)


_REACTIONS: dict[type, Callable[[Work, Any], None]] = {
    e.Resumed: _resumed,
    e.Interrupted: _interrupted,
    e.Woke: _woke,
    e.Decided: _decided,
    e.CallEnded: _unparking(call_results.call_ended),
    e.Reconciled: _unparking(call_results.reconciled),
    e.Answered: requests.answered,
    e.Amended: requests.amended,
    e.CancelRequested: requests.cancel_requested,
    e.RollbackRequested: requests.rollback_requested,
}


def _resolved(work: Work, event: e.Resolved) -> None:
    work.emit(event)
    if (claim := work.tickets.pop(event.ticket, None)) and claim.task:
        if _is_on_hold(work):
            work.make_ready(claim.task)
        else:
            gate.dispatch(work, claim.task, resolved=event)


def _prepared(work: Work, event: e.Prepared) -> None:
    work.emit(event)
    started = False
    if event.ticket == work.fact_ticket:
        probes.take_run_probes(work, event)
    elif event.ticket == work.undo_ticket:
        work.undo_ticket = None
        started = compensation.advance(work, event)
    elif (claim := work.tickets.pop(event.ticket, None)) and claim.task:
        if _is_on_hold(work):
            work.make_ready(claim.task)
        elif claim.only_compares:
            gate.dispatch(work, claim.task, compared=event)
        else:
            started = gate.dispatch(work, claim.task, event)
    if not started:
        work.commands.append(Release(event.ticket))
    if work.parked and (not started or work.state.readers):
        _unpark(work)


def _is_on_hold(work: Work) -> bool:
    """No new call starts while the plan itself is in question."""
    state = work.state
    if state.paused or state.ended or state.proposal or state.amending or state.undo_queue:
        return True
    return work.on_hold


def _advance(work: Work, *, may_dispatch: bool = True) -> None:
    """Draws every conclusion that needs no new observation."""
    state = work.state
    while True:
        progress = len(work.events)
        if state.ended and state.started.plan_only:
            return
        if work.outdated:
            scheduler.rebuild(work)
            work.on_hold = work.waits_on(RUN_TOPICS)
        if state.paused:
            return
        if state.unknown:
            call_results.pursue_unknowns(work)
        if state.undo_queue and may_dispatch and not work.on_hold:
            compensation.advance(work)
        if state.ended:
            if len(work.events) == progress:
                return
            continue
        while work.openable and not work.outdated:
            scheduler.open_step(work, work.openable.popleft())
        if work.outdated:
            continue
        if state.stopping:
            completion.wind_down(work)
        elif state.planners or state.delegations or state.proposal or work.failed or not work.blockers:
            triggers.advance(work)
        if (left := seconds_left(work)) is not None and left <= 0 and not work.outdated:
            exhaust(work, "max_seconds")
        if may_dispatch:
            progress -= len(state.calls)
            _dispatch_ready(work)
            progress += len(state.calls)  # nothing follows from a call's start
        if len(work.events) == progress and not (work.outdated or work.openable):
            return


def _dispatch_ready(work: Work) -> None:
    state = work.state
    while work.timers and work.timers[0][0] <= work.now and not work.outdated:
        work.make_ready(state.tasks[heapq.heappop(work.timers)[1]])
    slots = work.setup.budget.max_parallel
    failures = len(work.failed)
    while work.ready and len(state.running) + len(work.tickets) < slots:
        if work.outdated or work.openable or len(work.failed) > failures or _is_on_hold(work):
            return
        gate.dispatch(work, state.tasks[heapq.heappop(work.ready)[-1]])
