"""Takes a ready task through to its call: resolve its arguments, reuse an earlier result, or else pass the gate.

A task comes here again with each answer from the shell, and starts from the top.
"""

from typing import assert_never

from planrail.core.events import Prepared, Resolved
from planrail.core.execution import arguments, batches, gate, plan_origin, reuse, scheduler, verification
from planrail.core.execution import gate_outcomes as g
from planrail.core.execution.contention import position_of
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.limits import on_limit_reached, stop
from planrail.core.state import ENDED, Task
from planrail.core.turn import TurnContext


def dispatch(
    turn: TurnContext,
    task: Task,
    *,
    resolved: Resolved | None = None,
    compared: Prepared | None = None,
    prepared: Prepared | None = None,
) -> bool:
    """Returns whether a call started, and so took over the locks of `prepared`."""
    outcome: g.GateOutcome | None = None
    blocked_on = None
    if task.state in ENDED:  # while it was queued early
        pass
    elif task.key in turn.queues.asking_ahead:
        blocked_on = batches.ask_ahead(turn, task, resolved, prepared)
    elif task.stale_answer == "keep" and (kept := task.lasting_calls()):
        verification.verify(turn, task, kept[-1], reused=True)
    elif (call := arguments.resolve(turn, task, resolved)) and not reuse.try_reuse(turn, call, compared):
        outcome = gate.check(turn, call, plan_origin, prepared)
        _act_on(turn, call, outcome)
    if turn.queues.next_in_line:
        scheduler.advance_line(turn, task, outcome.resource if type(outcome) is g.Blocked else blocked_on)
    return type(outcome) is g.Started


def _act_on(turn: TurnContext, call: ResolvedCall, outcome: g.GateOutcome) -> None:
    task, tool = call.task, call.spec.name
    match outcome:
        case g.Started():
            if (call.reads or call.writes) and task.attempts == 1:
                turn.indexes.touches.add(position_of(turn, task), call.spec, call.reads, call.writes)
        case g.Pending() if task.state == "waiting_human" and turn.state.started.asks_ahead and not turn.queues_dirty:
            if task.request and task.request.opened.topic == "call":
                batches.ask_for_the_rest(turn, task)
        case g.Pending() | g.MayStart():
            pass
        case g.Blocked(resource):
            scheduler.park(turn, task, resource)
        case g.CheckAgain():
            turn.make_ready(task)
        case g.AlreadyDone(record, note):
            verification.adopt(turn, call, record, note)
        case g.Refused(failure, error):
            scheduler.fail(turn, task, failure, error)
        case g.OverBudget(limit):
            on_limit_reached(turn, limit, f'Step "{task.key}" would call {tool}.')
        case g.Denied(reason):
            scheduler.fail(turn, task, "denied", f"{tool} is denied: {reason}")
            step = turn.node_of(task).step
            if step.optional or task.scope or step.on_item_failure == "continue":  # its failure might not stop the run
                stop(turn, "denied", f'Step "{task.key}": {task.error}.', "cleanup")
        case _:
            assert_never(outcome)
