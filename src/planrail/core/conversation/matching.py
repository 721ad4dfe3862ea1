"""Whether a call repeats one that the conversation has: by its key, or by the content of one that waits."""

from planrail import values
from planrail.core.events import Json
from planrail.core.state import ENDED, RunState, Task
from planrail.core.state.conversation import content_of, was_settled_by_a_person


def by_key(state: RunState, tool: str, arguments: Json, key: str | None) -> Task | None:
    """A call that was turned away before it started is not one: the gate is asked afresh."""
    assert state.conversation
    for earlier in reversed(state.conversation.by_key.get(key, ())) if key is not None else ():
        if earlier.tool == tool and earlier.arguments == arguments:  # noqa: SIM102
            if values.digest(earlier.arguments) == values.digest(arguments):  # to Python, True is 1
                return earlier.task if _stands(state, earlier.task) else None
    return None


def _stands(state: RunState, task: Task) -> bool:
    if task.state not in ENDED or task.state == "succeeded":
        return True
    return task.attempts > 0 and task.state != "cancelled" and not state.watch_only


def by_content(state: RunState, tool: str, arguments: Json, key: str | None) -> Task | None:
    assert state.conversation
    task = state.conversation.waiting.get(content_of(tool, arguments)) if state.conversation.waiting else None
    if task and task.state in ENDED:  # its outcome was unknown, and its caller has yet to hear how it ended
        return task if task.state == "succeeded" and (key is None or was_settled_by_a_person(task)) else None
    return task
