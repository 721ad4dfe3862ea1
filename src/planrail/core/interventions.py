"""What follows when a person amends a run, cancels it or orders it rolled back."""

from planrail.core.events import Amended, CancelRequested, RequestClosed, RollbackRequested, UndoEnded
from planrail.core.execution import compensation
from planrail.core.limits import cancel_planner, stop
from planrail.core.turn import TurnContext


def amended(turn: TurnContext, event: Amended) -> None:
    state = turn.state
    turn.emit(event)
    for request in list(state.requests.open_about_the_run.values()):
        if request.opened.topic == "budget" and (event.budget or {}).keys() & (request.arguments or {}).keys():
            turn.emit(RequestClosed(request.id, "void: the limit was amended"))
    if state.planning.asked is None:
        cancel_planner(turn)
    turn.invalidate("config")
    for request in list(state.requests.open_about_the_run.values()):
        if request.opened.topic == "planner" and state.planning.amending:
            turn.emit(RequestClosed(request.id, "withdrawn: the run was amended"))


def cancel_requested(turn: TurnContext, event: CancelRequested) -> None:
    turn.emit(event)
    if turn.state.undo.queue and not turn.state.ended:
        turn.emit(UndoEnded(turn.state.undo.queue[-1], done=False))
    stop(turn, "cancelled", f"Cancelled by {event.by}.", "abort")


def rollback_requested(turn: TurnContext, event: RollbackRequested) -> None:
    turn.emit(event)
    if turn.state.ended and not turn.state.undo.queue:
        compensation.queue_everything(turn, "rollback")
