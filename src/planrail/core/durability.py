"""Which turns must be on disk before their commands are carried out."""

from planrail.core import events as e
from planrail.core.state import RunState

# Losing one of these in a crash costs at most a read, which can be made again.
_CAN_WAIT = frozenset(
    [
        e.TaskEnded,
        e.TaskDeferred,
        e.ItemsListed,
        e.RoundAdded,
        e.BodyBegun,
        e.Prepared,
        e.Woke,
        e.Resolved,
        e.ArgumentsFixed,
    ]
)


def must_commit(turn: e.Turn, state: RunState) -> bool:
    for event in turn.events:
        if type(event) is e.CallStarted or type(event) is e.CallEnded:
            intent = state.calls.all[event.call].intent
            if intent.side_effects or intent.approval is not None:
                return True
        elif type(event) not in _CAN_WAIT:
            return True
    return False
