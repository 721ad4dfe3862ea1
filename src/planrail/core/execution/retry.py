"""A retry takes a failed run over, and does what is left."""

from planrail.core.events import RequestClosed, RetryRequested, StepsReopened, WentStale
from planrail.core.turn import TurnContext


def hand_over(turn: TurnContext, event: RetryRequested) -> None:
    """The retry asks again whatever this run still asks."""
    turn.emit(event)
    for id in list(turn.state.requests.open):
        turn.emit(RequestClosed(id, f"withdrawn: run {event.run} has taken over"))


def reopen_unfinished(turn: TurnContext) -> None:
    """A step that succeeded stays, unless it was undone or rests on one that was. So does an optional failure."""
    plan = turn.state.plan
    if not plan.version:
        return
    undone = [id for id, step in plan.steps.items() if any(it.state == "compensated" for it in (step, *step.inside()))]
    stale = turn.graph.downstream(undone)
    unfinished = [
        id
        for id, step in plan.steps.items()
        if id not in stale
        and step.state != "succeeded"
        and not (step.state == "failed" and plan.definitions[id].get("optional"))
    ]
    turn.emit(StepsReopened(unfinished))
    if stale:
        turn.emit(WentStale([node.id for node in turn.graph.order if node.id in stale], []))
