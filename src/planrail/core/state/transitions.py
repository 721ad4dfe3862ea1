"""The states that a run, a task, a call and a request can be in, and how each may change.

A task is a step, or one item of a step. Each attempt at a task is a call, which has two states: its `status` says what
it reported, and its `effect` says what it did to the world. A request is a question to a person.

A revision or an outside change moves no task backwards: it puts a new task in its place. `core.fold` notes any change
that these tables lack, and `core.invariants` reports it. It is no error, since an old journal must still open.
"""

from typing import Literal

RunPhase = Literal["pending", "executing", "waiting_human"]  # until the run has ended
RUN_PHASES: dict[RunPhase, set[RunPhase]] = {
    "pending": {"executing", "waiting_human"},  # a driver takes it; or an answer has led straight to a new request
    "executing": {"pending", "waiting_human"},  # the driver leaves; only a person can move it on
    "waiting_human": {"pending", "executing"},  # its last request is answered; a driver looks again
}

TaskState = Literal[
    "pending", "waiting_human", "running", "succeeded", "failed", "skipped", "unknown", "cancelled", "compensated"
]
TASK_STATES: dict[TaskState, set[TaskState]] = {
    "pending": {"waiting_human", "running", "succeeded", "failed", "skipped", "cancelled"},
    "waiting_human": {"pending"},  # whatever follows, the request is closed first
    "running": {"pending", "waiting_human", "unknown", "succeeded", "failed", "cancelled"},
    "unknown": {"pending", "waiting_human", "succeeded", "failed", "cancelled"},
    "succeeded": {"compensated"},
    "failed": {"compensated"},
    "cancelled": {"compensated"},
    "skipped": set(),
    "compensated": set(),
}
ENDED: frozenset[TaskState] = frozenset(["succeeded", "failed", "skipped", "cancelled", "compensated"])
NOT_BEGUN: frozenset[TaskState] = frozenset(["pending", "waiting_human"])

CallStatus = Literal["running", "returned", "failed", "unknown"]
CALL_STATUSES: dict[CallStatus, set[CallStatus]] = {
    "running": {"returned", "failed", "unknown"},
    "unknown": {"returned", "failed"},  # by a late report, `reconcile` or a person
    "failed": {"unknown"},  # it may have taken effect, and another call now depends on whether it did
    "returned": set(),
}

# Reuse, `once` keys, totals, undo and open risks all go by this and by nothing else.
Effect = Literal["no", "maybe", "yes", "undone"]
EFFECTS: dict[Effect, set[Effect]] = {
    # It starts; or reports late, after the attempt that it was counted in was undone; or did so during its undo.
    "no": {"maybe", "yes", "undone"},
    "maybe": {"no", "yes", "undone"},
    "yes": {"undone"},
    "undone": {"maybe", "yes"},  # it was still running, and may have acted after its undo
}

RequestStatus = Literal["open", "granted", "edited", "used", "answered", "rejected", "settled", "withdrawn", "void"]
REQUEST_STATUSES: dict[RequestStatus, set[RequestStatus]] = {
    "open": {"granted", "edited", "answered", "rejected", "settled", "withdrawn", "void"},
    "granted": {"used", "void"},
    "edited": {"void"},  # a second approver must see the new arguments, under a new request
    "used": set(),
    "answered": set(),
    "rejected": set(),
    "settled": set(),  # the call's outcome became known some other way
    "withdrawn": set(),
    "void": set(),
}
