"""The core's one entry: observations and the time go in; a turn for the journal and commands come out."""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any

from planrail.core import answers, interventions
from planrail.core import events as e
from planrail.core.commands import Command, Release
from planrail.core.config import KnownTools
from planrail.core.conversation import machine as conversation
from planrail.core.execution import (
    call_results,
    compensation,
    completion,
    plan_approvals,
    probes,
    retry,
    scheduler,
    steps,
    totals,
    unknown_outcomes,
    waits,
)
from planrail.core.execution.dispatch import dispatch
from planrail.core.fold import begin_turn
from planrail.core.limits import cancel_planner, on_limit_reached, seconds_left, stop
from planrail.core.planning import proposed_plans, triggers
from planrail.core.state import RunState
from planrail.core.turn import TurnContext

# Operations. The rest waits for the next turn, so that a cancellation or the time limit can come between.
_COMPUTED_IN_A_TURN = 200_000


class StateMachine:
    def __init__(self, state: RunState | None = None, known_tools: KnownTools | None = None) -> None:
        self.context = TurnContext(state or RunState(), known_tools)

    @property
    def state(self) -> RunState:
        return self.context.state

    @property
    def busy(self) -> bool:
        """Whether an observation is still to come with no person's help."""
        return self.is_waiting_on_the_shell or _next_timer(self.context) is not None

    @property
    def is_waiting_on_the_shell(self) -> bool:
        """For anything but a timer."""
        return bool(self.context.state.calls.running) or self.context.outstanding.awaits_an_answer

    @property
    def wake_at(self) -> float | None:
        turn = self.context
        timer = _next_timer(turn)
        if turn.queues.deadlines and not turn.state.paused:
            timer = min(turn.queues.deadlines[0][0], timer or math.inf)
        left = None if turn.state.paused else seconds_left(turn)
        if left is None:
            return timer
        return turn.now + left if timer is None else min(timer, turn.now + left)

    def handle(self, observations: Sequence[e.Observation], at: float) -> tuple[e.Turn, list[Command]]:
        first = observations[0]
        if self.state.conversation or (type(first) is e.RunStarted and first.conversation is not None):
            turn = self.context
            turn.now, turn.events, turn.commands = at, [], []
            begin_turn(turn.state, at, first)
            conversation.handle(turn, observations)
        else:
            self._handle_for_a_plan(observations, at)
        turn = self.context
        if turn.state.calls.to_recount:
            totals.recount(turn)
        return e.Turn(at, turn.events), turn.commands

    def _handle_for_a_plan(self, observations: Sequence[e.Observation], at: float) -> None:
        is_new_driver = type(observations[0]) is e.Resumed
        if is_new_driver:
            self.context = TurnContext(self.context.state, self.context.known_tools)
        turn = self.context
        turn.now, turn.events, turn.commands, turn.computed = at, [], [], 0
        if at < turn.state.updated and turn.queues.timers:  # the clock was set back, and the timers follow it
            turn.queues_dirty = True
        begin_turn(turn.state, at, observations[0])
        # These two can start calls, so they go last: a cancellation or a failure in the same turn comes first.
        last = []
        for event in observations:
            if type(event) is e.Prepared or type(event) is e.Resolved:
                last.append(event)
            else:
                _REACTIONS[type(event)](turn, event)
        for event in last:
            _advance(turn, may_dispatch=False)
            _REACTIONS[type(event)](turn, event)
        if is_new_driver:
            plan_approvals.renew_plan_approval(turn)
        _advance(turn)
        if not turn.state.calls.running:
            self._wait_for_people_if_idle()

    def _wait_for_people_if_idle(self) -> None:
        turn, state = self.context, self.context.state
        if self.busy or state.ended or state.paused:
            return
        if not state.requests.open:
            stop(turn, "step_failed", "No step can go on. This is a fault in Planrail; please report it.", "halt")
            _advance(turn)
        if state.requests.open and not state.ended and not self.busy:
            turn.emit(e.Waiting())


def _started(turn: TurnContext, event: e.RunStarted) -> None:
    turn.emit(event)
    if event.retries:
        retry.reopen_unfinished(turn)


def _resumed(turn: TurnContext, event: e.Resumed) -> None:
    turn.emit(event)
    turn.invalidate("config")
    if "policy" in (event.setup or ()):
        proposed_plans.ask_for_plan_approval_if_due(turn)


def _interrupted(turn: TurnContext, event: e.Interrupted) -> None:
    outstanding = turn.outstanding
    turn.emit(event)
    cancel_planner(turn)
    turn.commands += [Release(ticket) for ticket in (outstanding.fact_ticket, outstanding.undo_ticket) if ticket]
    outstanding.fact_ticket = outstanding.undo_ticket = None
    outstanding.reconciling.clear()
    turn.queues_dirty = True


def _woke(turn: TurnContext, event: e.Woke) -> None:
    turn.emit(event)
    if event.recheck:
        plan_approvals.renew_plan_approval(turn)
        turn.queues_dirty = True


def _decided(turn: TurnContext, event: e.Decided) -> None:
    turn.emit(event)
    if event.turn == turn.outstanding.planner_turn:
        turn.outstanding.planner_turn = None


def _call_ended(turn: TurnContext, event: e.CallEnded) -> None:
    call_results.call_ended(turn, event)
    scheduler.unpark(turn)


def _reconciled(turn: TurnContext, event: e.Reconciled) -> None:
    unknown_outcomes.reconciled(turn, event)
    scheduler.unpark(turn)


def _resolved(turn: TurnContext, event: e.Resolved) -> None:
    turn.emit(event)
    if (claim := turn.outstanding.tickets.pop(event.ticket, None)) and claim.task:
        if _is_on_hold(turn):
            turn.make_ready(claim.task)
        else:
            dispatch(turn, claim.task, resolved=event)


def _prepared(turn: TurnContext, event: e.Prepared) -> None:
    outstanding, started = turn.outstanding, False
    turn.emit(event)
    if event.ticket == outstanding.fact_ticket:
        probes.take_run_probes(turn, event)
    elif event.ticket == outstanding.undo_ticket:
        outstanding.undo_ticket = None
        started = compensation.advance(turn, event)
    elif (claim := outstanding.tickets.pop(event.ticket, None)) and claim.task:
        if _is_on_hold(turn):
            turn.make_ready(claim.task)
        elif claim.only_compares:
            dispatch(turn, claim.task, compared=event)
        else:
            started = dispatch(turn, claim.task, prepared=event)
    if not started:
        turn.commands.append(Release(event.ticket))
    if not started or turn.state.resources.readers:  # a call that starts no longer claims what it only probed
        scheduler.unpark(turn)


_REACTIONS: dict[type, Callable[[TurnContext, Any], None]] = {
    e.RunStarted: _started,
    e.RetryRequested: retry.hand_over,
    e.Signalled: waits.signalled,
    e.Submitted: TurnContext.emit,
    e.Resumed: _resumed,
    e.Interrupted: _interrupted,
    e.Woke: _woke,
    e.Decided: _decided,
    e.Resolved: _resolved,
    e.Prepared: _prepared,
    e.CallEnded: _call_ended,
    e.Reconciled: _reconciled,
    e.Answered: answers.answered,
    e.Amended: interventions.amended,
    e.CancelRequested: interventions.cancel_requested,
    e.RollbackRequested: interventions.rollback_requested,
}


def _is_on_hold(turn: TurnContext) -> bool:
    """No new call starts while the plan itself is in question."""
    state = turn.state
    if state.paused or state.ended or state.planning.proposal or state.planning.amending or state.undo.queue:
        return True
    return turn.on_hold or retry.doubts_an_earlier_undo(state)


def _next_timer(turn: TurnContext) -> float | None:
    if turn.computed >= _COMPUTED_IN_A_TURN and turn.queues.activatable and not (turn.state.paused or turn.state.ended):
        return turn.now
    return turn.queues.timers[0][0] if turn.queues.timers and not _is_on_hold(turn) else None


def _advance(turn: TurnContext, *, may_dispatch: bool = True) -> None:
    """Draws every conclusion that needs no new observation."""
    while _advance_once(turn, may_dispatch):
        pass


def _advance_once(turn: TurnContext, may_dispatch: bool) -> bool:
    """Returns whether more may follow."""
    state, events_before = turn.state, len(turn.events)
    if state.ended and state.started.plan_only:
        return False
    if turn.queues_dirty:
        scheduler.rebuild(turn)
    if state.paused:
        return False
    if state.calls.unknown and not state.retried_as:
        unknown_outcomes.investigate(turn)
    if state.undo.queue and may_dispatch and not turn.on_hold:
        compensation.advance(turn)
    if state.ended:
        return len(turn.events) > events_before

    queues, planning = turn.queues, state.planning
    if queues.deadlines:
        waits.time_out(turn)
    while queues.activatable and not turn.queues_dirty and turn.computed < _COMPUTED_IN_A_TURN:
        steps.activate(turn, queues.activatable.popleft())
    if turn.queues_dirty:
        return True
    if queues.activatable:
        _keep_the_time_limit(turn)
        return turn.queues_dirty
    if state.stopping:
        completion.finish_stopping(turn)
    elif planning.planners or planning.delegations or planning.proposal or queues.failed or not queues.blockers:
        triggers.advance(turn)
    _keep_the_time_limit(turn)

    calls_before = len(state.calls.all)
    if may_dispatch:
        _dispatch_ready(turn)
    starts = len(state.calls.all) - calls_before  # nothing follows from a call's start
    return len(turn.events) - starts > events_before or turn.queues_dirty or bool(queues.activatable)


def _keep_the_time_limit(turn: TurnContext) -> None:
    if (left := seconds_left(turn)) is not None and left <= 0 and not turn.queues_dirty:
        on_limit_reached(turn, "max_seconds")


def _dispatch_ready(turn: TurnContext) -> None:
    state, queues = turn.state, turn.queues
    while queues.timers and queues.timers[0][0] <= turn.now and not turn.queues_dirty:
        turn.make_ready(state.plan.tasks[heapq.heappop(queues.timers)[1]])
    slots, failures = turn.config.budget.max_parallel, len(queues.failed)
    while queues.ready and len(state.calls.running) + len(turn.outstanding.tickets) < slots:
        if turn.queues_dirty or queues.activatable or len(queues.failed) > failures or _is_on_hold(turn):
            return
        dispatch(turn, state.plan.tasks[heapq.heappop(queues.ready)[-1]])
