"""A retry takes a failed run over, and does what is left."""

from planrail.core.events import RequestClosed, RetryRequested, StepsReopened, UndoQueued, WentStale
from planrail.core.state import RunState, Task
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
    stale = _resting_on_what_is_undone(turn)
    unfinished = [
        id
        for id, step in plan.steps.items()
        if id not in stale
        and step.state != "succeeded"
        and not (step.state == "failed" and plan.definitions[id].get("optional"))
    ]
    turn.emit(StepsReopened([*dict.fromkeys([*_caught_in_vain(turn, stale), *unfinished])]))
    _redo(turn, stale)
    if owed := {call.id for call in turn.state.calls.superseded if call.may_be_in_effect}:
        turn.emit(UndoQueued(sorted(owed), "revision"))


def _caught_in_vain(turn: TurnContext, stale: set[str]) -> list[str]:
    """The calls whose failure was caught and then failed the run after all, each with the steps after it.

    Not once a handler or `finally` has acted: it may have taken away what the call needs, such as a lock.
    """
    plan, keys = turn.state.plan, list[str]()
    for task in plan.tasks.values():
        if task.state != "failed" or task.root in stale or plan.goes_on_without(task):
            continue
        if (node := turn.node_of(task)).kind != "compute":
            continue
        graph, beside, behind = turn.graph.holding(node), plan.beside(task), {node.id}
        for each in reversed(graph.order):
            if each.id not in behind:
                continue
            behind.update(each.needs, each.sources)
            if each.step.handled and each.kind != "compute" and beside[each.id].state == "failed":
                later = graph.downstream([each.id])
                if not any(_has_acted(turn, beside[id]) for id in later - {each.id}):
                    keys += [beside[it.id].key for it in graph.order if it.id in later]
    return keys


def _has_acted(turn: TurnContext, step: Task) -> bool:
    has_waited = turn.node_of(step).kind == "wait" and step.state == "succeeded"
    return has_waited or bool(step.items or step.body) or any(call.may_be_in_effect for call in step.calls)


def doubts_an_earlier_undo(state: RunState) -> bool:
    """Until that is settled, nobody knows which steps are done."""
    return bool(state.earlier_runs) and any(call.intent.undoes is not None for call in state.calls.unknown.values())


def redo_what_is_undone(turn: TurnContext) -> None:
    if not (turn.state.stopping or turn.state.ended):
        _redo(turn, _resting_on_what_is_undone(turn))


def _resting_on_what_is_undone(turn: TurnContext) -> set[str]:
    steps = turn.state.plan.steps
    return turn.graph.downstream(
        [id for id, step in steps.items() if any(it.state == "compensated" for it in (step, *step.inside()))]
    )


def _redo(turn: TurnContext, stale: set[str]) -> None:
    if stale:
        turn.emit(WentStale([node.id for node in turn.graph.order if node.id in stale], []))
        turn.queues_dirty = True
