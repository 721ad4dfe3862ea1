"""What a call's end means for its task: verify the result, try again, or fail."""

from itertools import takewhile

from planrail.core.events import CallEnded, TaskEnded
from planrail.core.execution import compensation, once
from planrail.core.execution.scheduler import end_task
from planrail.core.execution.verification import Shortfall, defer, end_with_call, poll_again, verify
from planrail.core.state import Call
from planrail.core.turn import TurnContext
from planrail.tools.resources import first_overlap

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 30.0


def call_ended(turn: TurnContext, event: CallEnded) -> None:
    call = turn.state.calls.all[event.call]
    was_open = call.is_open
    turn.emit(event)
    turn.outstanding.fresh_facts.clear()
    once.mark(turn, call.intent.once)
    if not was_open:
        compensation.on_late_report(turn, call)
    elif call.status == "unknown":
        turn.outstanding.reconciled.discard(call.id)  # a late report means that the call has stopped, so look again
    elif call.intent.undoes is not None:
        compensation.undo_ended(turn, call, event.outcome)
    elif turn.state.plan.waits_for(call):
        if event.outcome == "returned":
            _returned(turn, call, event)
        else:
            _failed(turn, call, event)


def _returned(turn: TurnContext, call: Call, event: CallEnded) -> None:
    if call.task.is_optimistic(turn.config.spec(call.intent.tool)) and _lost_race(turn, call, event):
        defer(turn, call.task, "redo", error="another call wrote to its resource meanwhile")
    else:
        verify(turn, call.task, call)


def _lost_race(turn: TurnContext, call: Call, event: CallEnded) -> bool:
    intent, calls = call.intent, turn.state.calls
    if event.changes and not intent.side_effects:
        return True
    mine = [*(intent.reads or ()), *(intent.writes or ())]
    rivals = list(takewhile(lambda other: other.ended_before > call.id, reversed(calls.writers)))
    if not intent.writes:
        rivals += calls.running.values()
    return any(other is not call and first_overlap(mine, other.intent.writes or ()) for other in rivals)


def _failed(turn: TurnContext, call: Call, event: CallEnded) -> None:
    task = call.task
    if event.outcome == "unstorable":
        end_with_call(turn, task, call, Shortfall("error", event.error))
    elif event.outcome in ("unstarted", "interrupted", "lost"):
        defer(turn, task, "resume")
    elif turn.abandons(task) and call.id in turn.outstanding.stopped_calls:
        end_task(turn, TaskEnded(task.key, "cancelled", error=event.error))
    elif not _try_again(turn, call, event):
        end_with_call(turn, task, call, Shortfall("timeout" if event.outcome == "timeout" else "error", event.error))


def _try_again(turn: TurnContext, call: Call, event: CallEnded) -> bool:
    task, spec = call.task, turn.config.spec(call.intent.tool)
    is_safe = call.intent.idempotent or event.outcome == "retryable"
    if spec is None or not is_safe or turn.abandons(task):
        return False
    if task.retries < spec.retries:
        backoff = min(FIRST_BACKOFF * 2 ** min(task.retries, 20), LONGEST_BACKOFF)
        defer(turn, task, "retry", max(backoff, event.retry_after or 0), event.error)
        return True
    return event.outcome == "retryable" and poll_again(turn, task, event.error)
