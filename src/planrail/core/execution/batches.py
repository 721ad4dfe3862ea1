"""When one item of a list needs approval, those that wait their turn ask for theirs too, so all are seen together.

They still run in their turn, and pass the whole gate then.
"""

from planrail.checks.arguments import argument_faults
from planrail.core.events import Prepared, Resolved
from planrail.core.execution import arguments, gate, plan_origin, reuse, scheduler
from planrail.core.execution.gate_outcomes import Blocked
from planrail.core.execution.rejections import rejection_of
from planrail.core.queues import BusyResource
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.references import MissingValue, NoAlternative


def ask_for_the_rest(turn: TurnContext, task: Task) -> None:
    """The task waits for approval. In a body, its arguments must owe nothing to the steps beside it."""
    queues, node = turn.queues, turn.node_of(task)
    item = task if task.index is not None else None if node.sources or node.when else task.scope
    if item is None or not queues.items_due.get(item.step) or (item.step, task.path) in queues.asked_ahead:
        return
    queues.asked_ahead.add((item.step, task.path))
    for later in queues.items_due[item.step]:
        same = later if item is task else (later.body or {})[node.id]
        if same.state == "pending" and same.request is None and not (same.attempts or same.calls):
            queues.asking_ahead.add(same.key)
            turn.make_ready(same)


def ask_ahead(
    turn: TurnContext, task: Task, resolved: Resolved | None, prepared: Prepared | None
) -> BusyResource | None:
    """Whatever else would become of the call is left for its turn. Returns the resource that it waits for, if any."""
    outcome, last_ticket = None, turn.outstanding.last_ticket
    call = (
        None
        if (resolved and resolved.error) or not _is_well_formed(turn, task)
        else arguments.resolve(turn, task, resolved)
    )
    if call and not (rejection_of(turn, call) or (task.version > 1 and reuse.equal_calls(turn, call))):
        outcome = gate.check(turn, call, plan_origin, prepared, may_start=False)
    if type(outcome) is Blocked and outcome.resource:
        scheduler.park(turn, task, outcome.resource)
        return outcome.resource
    if turn.outstanding.last_ticket == last_ticket:  # no answer from the shell will bring it back
        turn.queues.asking_ahead.discard(task.key)
    return None


def _is_well_formed(turn: TurnContext, task: Task) -> bool:
    spec = turn.config.spec(turn.node_of(task).tool)
    try:
        return spec is not None and not argument_faults(arguments.as_planned(turn, task, spec), spec)
    except (MissingValue, NoAlternative):
        return False
