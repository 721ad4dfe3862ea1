"""The one word for how a run stands. It tells apart what `state` does not: a cancellation, and a rollback."""

from enum import StrEnum

from planrail.core.state import RunState
from planrail.core.view import status_of


class RunLabel(StrEnum):
    WAITING_HUMAN = "waiting_human"
    EXECUTING = "executing"
    PLANNING = "planning"
    PENDING = "pending"
    IDLE = "idle"  # a conversation at rest
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ROLLING_BACK = "rolling_back"  # also while an undo waits for a person
    ROLLED_BACK = "rolled_back"
    PARTLY_ROLLED_BACK = "partly_rolled_back"


def label_of(state: RunState) -> str:
    """A rollback that undid nothing changes no label. Nor does `on_failure: compensate`: such a run has failed."""
    status = status_of(state).value
    if state.undo.rollback and (label := _rollback_label(state, status)):
        return label.value
    if state.ended and state.stopping and state.stopping.reason == "cancelled":
        return RunLabel.CANCELLED.value
    return RunLabel.IDLE.value if state.conversation and status == "pending" else status


def _rollback_label(state: RunState, status: str) -> RunLabel | None:
    undo, calls = state.undo, state.calls.all
    if undo.queue or undo.cause != "rollback":  # or no driver has seen the order yet
        return RunLabel.ROLLING_BACK
    if state.conversation:
        has_gone_on = len(calls) > undo.calls_before and calls[-1].intent.undoes is None
        if has_gone_on or not (state.ended or status == "pending"):
            return None
    if not any(rollback.undone for rollback in undo.rollbacks):
        return None
    return RunLabel.PARTLY_ROLLED_BACK if any(call.may_be_in_effect for call in calls) else RunLabel.ROLLED_BACK
