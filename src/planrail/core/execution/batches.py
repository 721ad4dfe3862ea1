"""When one item of a list needs approval, those that wait their turn ask for theirs too, so all are seen together.

They still run in their turn, and pass the whole gate then.
"""

from planrail.checks.arguments import argument_faults
from planrail.core import scopes
from planrail.core.events import Prepared, Resolved
from planrail.core.execution import arguments, gate, plan_origin, reuse, scheduler
from planrail.core.execution.gate_outcomes import Blocked, GateOutcome
from planrail.core.execution.look_ahead import LookAhead
from planrail.core.execution.rejections import rejection_of
from planrail.core.queues import BusyResource
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.references import MissingValue, NoAlternative

_MOST_COMPUTED = 2_000_000  # operations in one turn. The items beyond that ask in a later batch


def ask_for_the_rest(turn: TurnContext, task: Task) -> None:
    """The task waits for approval. In a body, a later one asks only if its condition and arguments are known."""
    queues, node = turn.queues, turn.node_of(task)
    item = task if task.index is not None else task.scope
    if item is None or not queues.items_due.get(item.step) or (item.step, task.path) in queues.asked_ahead:
        return
    queues.asked_ahead.add((item.step, task.path))
    for later in queues.items_due[item.step]:
        same = later if item is task else (later.body or {})[node.id]
        if same.state != "pending" or same.request or same.attempts or same.calls:
            continue
        ahead = None if item is task else LookAhead(turn, same)
        if ahead is None or ahead.is_reached:
            queues.asking_ahead.add(same.key)
            turn.make_ready(same)
        is_last = ahead and ahead.item_fails and turn.node_of(item).step.on_item_failure == "stop"
        if is_last or (ahead and turn.computed > _MOST_COMPUTED):
            return


def ask_ahead(
    turn: TurnContext, task: Task, resolved: Resolved | None, prepared: Prepared | None
) -> BusyResource | None:
    """Whatever else would become of the call is left for its turn. Returns the resource that it waits for, if any."""
    outcome, last_ticket = None, turn.outstanding.last_ticket
    if task.scope is None or task.index is not None:
        outcome = _check(turn, task, resolved, prepared)
    elif (ahead := LookAhead(turn, task)).is_reached:
        with scopes.seeing(task.scope, ahead.steps):
            outcome = _check(turn, task, resolved, prepared)
    if type(outcome) is Blocked and outcome.resource:
        scheduler.park(turn, task, outcome.resource)
        return outcome.resource
    if turn.outstanding.last_ticket == last_ticket:  # no answer from the shell will bring it back
        turn.queues.asking_ahead.discard(task.key)
    return None


def _check(turn: TurnContext, task: Task, resolved: Resolved | None, prepared: Prepared | None) -> GateOutcome | None:
    if (resolved and resolved.error) or not _is_well_formed(turn, task):
        return None
    call = arguments.resolve(turn, task, resolved)
    if call is None or rejection_of(turn, call) or (task.version > 1 and reuse.equal_calls(turn, call)):
        return None
    return gate.check(turn, call, plan_origin, prepared, may_start=False)


def _is_well_formed(turn: TurnContext, task: Task) -> bool:
    spec = turn.config.spec(turn.node_of(task).tool)
    try:
        return spec is not None and not argument_faults(arguments.as_planned(turn, task, spec), spec)
    except (MissingValue, NoAlternative):
        return False
