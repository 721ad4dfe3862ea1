"""Finds out whether a call took effect: from the tool's `reconcile` if it has one, and otherwise from a person."""

from planrail.core.commands import Reconcile
from planrail.core.events import Reconciled
from planrail.core.execution import compensation, once
from planrail.core.execution.call_results import FIRST_BACKOFF
from planrail.core.execution.verification import Shortfall, defer, end_with_call, verify
from planrail.core.limits import stop
from planrail.core.state import Call
from planrail.core.turn import TurnContext

MAX_REDOS = 2  # of a call that keeps ending in doubt and turning out not to have happened


def investigate(turn: TurnContext) -> None:
    state, outstanding = turn.state, turn.outstanding
    is_cancelling = state.stopping is not None and state.stopping.reason == "cancelled" and not state.ended
    for call in state.calls.unknown.values():
        if call.id in outstanding.reconciling:
            continue
        if can_reconcile(turn, call) and call.id not in outstanding.reconciled:
            outstanding.reconciled.add(call.id)
            if not is_cancelling:
                outstanding.reconciling.add(call.id)
                turn.commands.append(Reconcile(call))
                continue
        if call.request is None:
            ask_whether_it_happened(turn, call)


def can_reconcile(turn: TurnContext, call: Call) -> bool:
    spec = turn.config.spec(call.intent.tool)
    return bool(spec and spec.can_reconcile and call.intent.undoes is None)


def ask_whether_it_happened(turn: TurnContext, call: Call, more: str = "") -> None:
    intent, spec = call.intent, turn.config.spec(call.intent.tool)
    what = intent.tool if intent.undoes is None else f"Undoing {intent.tool}"
    turn.open_request(
        "unknown",
        f"{what} may or may not have taken effect: {call.error}.{more} Find out, then say which.",
        task=intent.task,
        call=call.id,
        tool=intent.tool,
        arguments=intent.arguments,
        roles=compensation.roles_of(turn, call) or None,
        risk=spec.risk if spec else None,
        details=None if intent.undoes is None else {"undo": True},
    )


def reconciled(turn: TurnContext, event: Reconciled) -> None:
    call = turn.state.calls.all[event.call]
    was_unknown = call.status == "unknown"
    turn.emit(event)
    turn.outstanding.reconciling.discard(call.id)
    if was_unknown and event.happened is not None:
        settled(turn, call, by_person=False)
    elif was_unknown and call.request is None:
        ask_whether_it_happened(turn, call, f" Its reconcile could not tell: {event.error}.")


def settled(turn: TurnContext, call: Call, *, by_person: bool) -> None:
    """The call is now known to have happened, or not."""
    once.mark(turn, call.intent.once)
    task = call.task
    if call.intent.undoes is not None:
        compensation.undo_ended(turn, call, "returned" if call.status == "returned" else "unstarted")
    elif not turn.state.plan.waits_for(call):
        return
    elif call.status == "returned":
        verify(turn, task, call)
    elif by_person or call.outcome in ("lost", "interrupted"):
        defer(turn, task, "resume")
    elif task.redone < MAX_REDOS:
        defer(turn, task, "redo", FIRST_BACKOFF * 2**task.redone, call.error)
    else:
        end_with_call(turn, task, call, Shortfall("error", call.error))
        detail = f'Step "{task.key}" failed three times, and never took effect: {call.error}'
        if not turn.state.conversation:
            stop(turn, "loop_detected", detail, "cleanup")
