"""What each observation means for a conversation."""

from collections.abc import Sequence
from dataclasses import fields, replace

from planrail.core import answers, interventions
from planrail.core import events as e
from planrail.core.chat import machine as chat
from planrail.core.conversation import calls, plans
from planrail.core.execution import call_results, compensation, unknown_outcomes
from planrail.core.execution.scheduler import fail
from planrail.core.queues import Outstanding
from planrail.core.state import NOT_BEGUN
from planrail.core.turn import TurnContext


def handle(turn: TurnContext, observations: Sequence[e.Observation]) -> None:
    """An answer from the shell comes just before the observation that it is for."""
    turn.outstanding, turn.indexes.pending_effects = Outstanding(), {}
    turn.queues_dirty = True  # there are no queues to keep
    answer: e.Resolved | e.Prepared | None = None
    for event in observations:
        if type(event) is e.CallRequested:
            calls.requested(turn, event, answer)
        elif type(event) is e.CallEnded:
            call_results.call_ended(turn, event)
        elif isinstance(event, e.Resolved | e.Prepared):
            turn.emit(answer := event)
        elif isinstance(event, chat.CHAT_EVENTS):
            chat.react(turn, event)
        else:
            _react(turn, event, answer)
    if turn.state.calls.unknown:
        _ask_about_unknown_outcomes(turn)
    chat.wind_down(turn)
    if turn.state.stopping and not turn.state.ended:
        _wind_down(turn)


def _react(turn: TurnContext, event: e.Observation, answer: e.Resolved | e.Prepared | None) -> None:
    match event:
        case e.Configured():
            turn.emit(event)
            turn.invalidate("config")
        case e.Answered():
            answers.answered(turn, event)
        case e.Reconciled():
            unknown_outcomes.reconciled(turn, event)
        case e.PlanSubmitted():
            plans.submitted(turn, event)
        case e.CallAbandoned():
            turn.emit(event)
            if turn.state.plan.tasks[event.task].state == "pending":
                turn.emit(e.TaskEnded(event.task, "cancelled"))
        case e.CancelRequested():
            interventions.cancel_requested(turn, event)
        case e.RollbackRequested():
            turn.emit(event)
            if not turn.state.undo.queue:
                _end_retries(turn)
                compensation.queue_everything(turn, "rollback")
        case e.RollbackContinued():
            turn.emit(event)
            _undo_next(turn, answer if isinstance(answer, e.Prepared) else None)
        case e.Woke():
            turn.emit(event)
            _renew_expired_requests(turn)
        case _:
            turn.emit(event)


def _end_retries(turn: TurnContext) -> None:
    """A call that waits to be tried again must not come back after its earlier attempts have been undone."""
    for call in turn.state.calls.possibly_in_effect():
        if call.task.state in NOT_BEGUN:
            fail(turn, call.task, "invalid", "the conversation is being rolled back")


def _undo_next(turn: TurnContext, prepared: e.Prepared | None) -> None:
    """The ticket says how many calls had been made when the locks were asked for."""
    made = turn.outstanding.last_ticket = len(turn.state.calls.all)
    compensation.advance(turn, prepared if prepared and prepared.ticket == made + 1 else None)


def _ask_about_unknown_outcomes(turn: TurnContext) -> None:
    """One whose tool can reconcile is left for the next process that has the tool."""
    for call in turn.state.calls.unknown.values():
        if call.request is None and not unknown_outcomes.can_reconcile(turn, call):
            unknown_outcomes.ask_whether_it_happened(turn, call)


def _renew_expired_requests(turn: TurnContext) -> None:
    """The caller may be waiting to hear of an answer, and so not repeat its call until there is one."""
    for request in [request for request in turn.state.requests.open.values() if request.expired(turn.now)]:
        old = replace(request.opened, ttl=turn.config.policy.approval_ttl, carried=None)
        turn.emit(e.RequestClosed(old.id, "void: it has expired"))
        if old.topic != "undo_gate" and _would_ask_the_same(request.setup, turn.state.setup):
            same = {field.name: getattr(old, field.name) for field in fields(old) if field.name not in ("id", "kind")}
            turn.open_request(**same)


def _would_ask_the_same(then: e.Json, now: e.Json) -> bool:
    """If not, only the gate can ask again."""
    is_same = all(then.get(name) == now.get(name) for name in ("policy", "folder"))
    return is_same and all(data in now["tools"] for data in then["tools"])


def _wind_down(turn: TurnContext) -> None:
    for task in turn.state.plan.tasks.values():
        if task.state in NOT_BEGUN:
            turn.emit(e.TaskEnded(task.key, "cancelled"))
    if not turn.state.calls.running:
        turn.emit(e.RunEnded("failed"))
