"""The calls that a turn's plan will make later in a loop, so that a person sees them beside the one that waits."""

from collections.abc import Iterator

from planrail import values
from planrail.checks.arguments import argument_faults
from planrail.core.events import Json
from planrail.core.execution.arguments import as_planned
from planrail.core.state import Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.references import MissingValue, NoAlternative


def like(turn: TurnContext, call: Call) -> Iterator[tuple[Task, Json]]:
    """The same step for each later item, with its arguments, if those owe nothing to the steps beside it."""
    task, spec = call.task, turn.config.specs[call.intent.tool]
    node, seen = turn.node_of(task), {values.digest(call.intent.arguments)}
    item = task if task.index is not None else None if node.sources or node.when else task.scope
    for later in turn.queues.items_due.get(item.step, ()) if item else ():
        same = later if item is task else (later.body or {})[node.id]
        try:
            arguments = spec.defaults | as_planned(turn, same, spec)
        except (MissingValue, NoAlternative):
            continue
        # Whether to repeat an equal call is a question of its own, which is asked in its turn.
        if (mark := values.digest(arguments)) not in seen and not (same.attempts or argument_faults(arguments, spec)):
            seen.add(mark)
            yield same, arguments
