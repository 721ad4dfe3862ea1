"""The core's one entry: observations and the time go in; a turn for the journal and commands come out."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

from planrail.core import events as e
from planrail.core import requests
from planrail.core.commands import Command, Release
from planrail.core.execution import approvals, call_results, compensation, completion, gate, probes, scheduler
from planrail.core.fold import begin_turn
from planrail.core.limits import cancel_planner, on_limit_reached, seconds_left, stop
from planrail.core.planning import decisions, triggers
from planrail.core.state import RunState
from planrail.core.topics import STOPS_CALLS
from planrail.core.turn import TurnContext


class StateMachine:
    def __init__(self, state: RunState | None = None) -> None:
        self.context = TurnContext(state or RunState())

    @property
    def state(self) -> RunState:
        return self.context.state

    @property
    def busy(self) -> bool:
        """Whether an observation is still to come with no person's help."""
        turn = self.context
        return bool(
            turn.state.calls.running or self.is_waiting_on_the_shell or (turn.queues.timers and not _is_on_hold(turn))
        )

    @property
    def is_waiting_on_the_shell(self) -> bool:
        """For anything but a timer."""
        turn = self.context
        answers_due = (turn.outstanding.planner_turn, turn.outstanding.fact_ticket, turn.outstanding.undo_ticket)
        return bool(
            turn.state.calls.running or turn.outstanding.tickets or turn.outstanding.reconciling
        ) or answers_due != (None, None, None)

    @property
    def wake_at(self) -> float | None:
        turn = self.context
        left = None if turn.state.paused else seconds_left(turn)
        times = [turn.queues.timers[0][0]] if turn.queues.timers and not _is_on_hold(turn) else []
        return min(times if left is None else [*times, turn.now + left], default=None)

    def handle(self, observations: Sequence[e.Observation], at: float) -> tuple[e.Turn, list[Command]]:
        if type(observations[0]) is e.Resumed:
            self.context = TurnContext(self.context.state)  # whatever the last driver had in hand is gone
        turn = self.context
        turn.now, turn.events, turn.commands = at, [], []
        if at < turn.state.updated and turn.queues.timers:  # the clock was set back, and the timers follow it
            turn.queues_dirty = True
        begin_turn(turn.state, at, observations[0])
        prepared: list[e.Prepared | e.Resolved] = []
        for event in observations:
            if type(event) is e.Prepared or type(event) is e.Resolved:
                prepared.append(event)
            else:
                _REACTIONS.get(type(event), TurnContext.emit)(turn, event)
        # These can start calls, so they go last: a cancellation or a failure in the same turn comes first.
        for event in prepared:
            _advance(turn, may_dispatch=False)
            if isinstance(event, e.Resolved):
                _resolved(turn, event)
            else:
                _prepared(turn, event)
        if turn.state.requests.open and type(observations[0]) is e.Resumed:
            approvals.renew_plan_approval(turn)
        _advance(turn)
        if not turn.state.calls.running:
            self._rest_if_idle()
        return e.Turn(at, turn.events), turn.commands

    def _rest_if_idle(self) -> None:
        turn, state = self.context, self.context.state
        if self.busy or state.ended or state.paused:
            return
        if not state.requests.open:
            stop(turn, "step_failed", "No step can go on. This is a fault in Planrail; please report it.", "halt")
            _advance(turn)
        if state.requests.open and not state.ended and not self.busy:
            turn.emit(e.Waiting())


def _resumed(turn: TurnContext, event: e.Resumed) -> None:
    turn.emit(event)
    turn.invalidate("config")
    if "policy" in (event.setup or ()):
        decisions.ask_for_plan_approval_if_due(turn)


def _interrupted(turn: TurnContext, event: e.Interrupted) -> None:
    turn.emit(event)
    cancel_planner(turn)
    turn.commands += [
        Release(ticket) for ticket in (turn.outstanding.fact_ticket, turn.outstanding.undo_ticket) if ticket
    ]
    turn.outstanding.fact_ticket = turn.outstanding.undo_ticket = None
    turn.outstanding.reconciling.clear()
    turn.queues_dirty = True


def _woke(turn: TurnContext, event: e.Woke) -> None:
    turn.emit(event)
    if event.recheck:
        approvals.renew_plan_approval(turn)
        turn.queues_dirty = True


def _decided(turn: TurnContext, event: e.Decided) -> None:
    turn.emit(event)
    if event.turn == turn.outstanding.planner_turn:
        turn.outstanding.planner_turn = None


def _unparking(reaction: Callable[[TurnContext, Any], None]) -> Callable[[TurnContext, Any], None]:
    def react(turn: TurnContext, event: Any) -> None:
        reaction(turn, event)
        if turn.queues.parked:
            _unpark(turn)

    return react


def _unpark(turn: TurnContext) -> None:
    parked, turn.queues.parked = turn.queues.parked, []
    for task in parked if not turn.queues_dirty else ():
        if task.index is None:
            turn.queues.activatable.append(turn.graph.nodes[task.step])
        else:
            turn.make_ready(task)


_REACTIONS: dict[type, Callable[[TurnContext, Any], None]] = {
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


def _resolved(turn: TurnContext, event: e.Resolved) -> None:
    turn.emit(event)
    if (claim := turn.outstanding.tickets.pop(event.ticket, None)) and claim.task:
        if _is_on_hold(turn):
            turn.make_ready(claim.task)
        else:
            gate.dispatch(turn, claim.task, resolved=event)


def _prepared(turn: TurnContext, event: e.Prepared) -> None:
    turn.emit(event)
    started = False
    if event.ticket == turn.outstanding.fact_ticket:
        probes.take_run_probes(turn, event)
    elif event.ticket == turn.outstanding.undo_ticket:
        turn.outstanding.undo_ticket = None
        started = compensation.advance(turn, event)
    elif (claim := turn.outstanding.tickets.pop(event.ticket, None)) and claim.task:
        if _is_on_hold(turn):
            turn.make_ready(claim.task)
        elif claim.only_compares:
            gate.dispatch(turn, claim.task, compared=event)
        else:
            started = gate.dispatch(turn, claim.task, event)
    if not started:
        turn.commands.append(Release(event.ticket))
    if turn.queues.parked and (not started or turn.state.resources.readers):
        _unpark(turn)


def _is_on_hold(turn: TurnContext) -> bool:
    """No new call starts while the plan itself is in question."""
    state = turn.state
    if state.paused or state.ended or state.planning.proposal or state.planning.amending or state.undo.queue:
        return True
    return turn.on_hold


def _advance(turn: TurnContext, *, may_dispatch: bool = True) -> None:
    """Draws every conclusion that needs no new observation."""
    state = turn.state
    while True:
        progress = len(turn.events)
        if state.ended and state.started.plan_only:
            return
        if turn.queues_dirty:
            scheduler.rebuild(turn)
            turn.on_hold = turn.waits_on(STOPS_CALLS)
        if state.paused:
            return
        if state.calls.unknown:
            call_results.reconcile_unknown_calls(turn)
        if state.undo.queue and may_dispatch and not turn.on_hold:
            compensation.advance(turn)
        if state.ended:
            if len(turn.events) == progress:
                return
            continue
        while turn.queues.activatable and not turn.queues_dirty:
            scheduler.activate_step(turn, turn.queues.activatable.popleft())
        if turn.queues_dirty:
            continue
        if state.stopping:
            completion.finish_stopping(turn)
        elif (
            state.planning.planners
            or state.planning.delegations
            or state.planning.proposal
            or turn.queues.failed
            or not turn.queues.blockers
        ):
            triggers.advance(turn)
        if (left := seconds_left(turn)) is not None and left <= 0 and not turn.queues_dirty:
            on_limit_reached(turn, "max_seconds")
        if may_dispatch:
            progress -= len(state.calls.all)
            _dispatch_ready(turn)
            progress += len(state.calls.all)  # nothing follows from a call's start
        if len(turn.events) == progress and not (turn.queues_dirty or turn.queues.activatable):
            return


def _dispatch_ready(turn: TurnContext) -> None:
    state = turn.state
    while turn.queues.timers and turn.queues.timers[0][0] <= turn.now and not turn.queues_dirty:
        turn.make_ready(state.plan.tasks[heapq.heappop(turn.queues.timers)[1]])
    slots = turn.config.budget.max_parallel
    failures = len(turn.queues.failed)
    while turn.queues.ready and len(state.calls.running) + len(turn.outstanding.tickets) < slots:
        if turn.queues_dirty or turn.queues.activatable or len(turn.queues.failed) > failures or _is_on_hold(turn):
            return
        gate.dispatch(turn, state.plan.tasks[heapq.heappop(turn.queues.ready)[-1]])
