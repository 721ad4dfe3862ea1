"""What becomes of a turn's unfinished calls when it ends. None of them is made unless the agent asks again."""

from collections.abc import Iterable

from planrail.core import events as e
from planrail.core.chat.progress import chat_of, is_done, plan_request
from planrail.core.state import ENDED, NOT_BEGUN, Task
from planrail.core.turn import TurnContext


def end_turn(turn: TurnContext, ending: e.ChatTurnEnded) -> None:
    """A new message leaves the requests open, since the user may only be asking how things stand."""
    state = turn.state
    current, keeps_requests = chat_of(state).open, ending.reason == "superseded"
    assert current
    why = "the user wrote again first" if keeps_requests else "its turn was stopped"
    leave_or_cancel(turn, current.tasks, why, keeps_requests=keeps_requests)
    work = current.work
    request = plan_request(state, work.digest) if work and not is_done(state, work) else None
    if work and request and request.status == "open":
        turn.emit(e.ChatTaskLeftOpen(plan=work.digest) if keeps_requests else _withdrawal(request.id))
    for id, other in list(state.requests.open_about_the_run.items()):
        if other.opened.topic == "budget":
            turn.emit(_withdrawal(id))
    turn.emit(ending)


def _withdrawal(request: str) -> e.RequestClosed:
    return e.RequestClosed(request, "withdrawn: its turn has ended")


def leave_or_cancel(turn: TurnContext, tasks: Iterable[Task], why: str, *, keeps_requests: bool) -> None:
    for task in [task for task in tasks if task.state not in ENDED]:
        is_asked_about = task.request is not None and task.request.status in ("open", "granted", "edited")
        if task.state in NOT_BEGUN and not (keeps_requests and is_asked_about):
            turn.emit(e.TaskEnded(task.key, "cancelled", error=why))
        elif task not in chat_of(turn.state).left_open:
            turn.emit(e.ChatTaskLeftOpen(task.key))
