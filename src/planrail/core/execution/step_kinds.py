"""What each kind of step does, once or for one item."""

from collections.abc import Callable
from functools import partial
from typing import Any

from planrail.checks.arguments import bind_inputs
from planrail.core import scopes
from planrail.core.events import BodyBegun, TaskEnded
from planrail.core.execution import waits
from planrail.core.execution.criteria import first_unmet
from planrail.core.execution.labels import argument_labels, labels_in
from planrail.core.execution.probes import unmet_now
from planrail.core.execution.scheduler import end_task, fail, park, queue_body, start
from planrail.core.execution.verification import end_with_value
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.cel.functions import Work
from planrail.plans.conditions import ConditionError
from planrail.plans.graph import Node, NodeKind, paths_in
from planrail.plans.python.failures import raised_by
from planrail.plans.references import build
from planrail.policy.labels import merge_labels
from planrail.text import shorten


def begin(turn: TurnContext, node: Node, task: Task) -> None:
    _BEGIN[node.kind](turn, node, task)


def _begin_call(turn: TurnContext, node: Node, task: Task) -> None:
    start(turn, task)


def _compute(turn: TurnContext, node: Node, task: Task) -> None:
    assert node.expression
    labels, work = argument_labels(turn, task), Work()
    try:
        value = node.expression.json(turn.variables(task), work)
    except ConditionError as error:
        # A Python expression has its source line beside the error.
        about = "" if node.expression.is_python else f"`{shorten(node.expression.text)}` cannot be evaluated: "
        fail(turn, task, "invalid", f"{about}{error}", labels=labels or None, raised=raised_by(error))
    else:
        end_with_value(turn, task, value, labels)
    turn.computed += work.spent


def _begin_body(turn: TurnContext, node: Node, task: Task) -> None:
    assert node.body
    if node.step.plan is not None and (faults := bind_inputs(node.body.plan.inputs, turn.arguments_of(task))[1]):
        fail(turn, task, "invalid", faults[0].message.rstrip("."), labels=argument_labels(turn, task) or None)
        return
    turn.emit(BodyBegun(task.key))
    queue_body(turn, node, task)


def end_body(turn: TurnContext, node: Node, task: Task) -> None:
    """Its steps have ended. A sub-plan is held to its goals and criteria, as a run is."""
    body, steps, within = node.body, task.body, scopes.inside(task)
    assert body and steps is not None
    failed = [it for it in body.order if steps[it.id].state == "failed" and not it.step.optional]
    if failed:
        final = (it for it in failed if steps[it.id].failure in ("denied", "rejected", "assumption:stop"))
        worst = steps[(first := next(final, failed[0])).id]
        fail(turn, task, worst.failure or "error", f"{first.id}: {worst.error}", labels=worst.labels or None)
    elif any(step.state == "cancelled" for step in steps.values()):
        end_task(turn, TaskEnded(task.key, "cancelled"))
    elif (unmet := unmet_now(turn, body.goals, within) if body.goals else []) is None:
        park(turn, task)
    else:
        labels = merge_labels(turn.state.plan.steps[task.root].taint, labels_in(turn, within, paths_in(body.output)))
        if unmet:
            fail(turn, task, "criteria", f"its plan needs {unmet[0]}, which does not hold", labels=labels or None)
        elif broken := body.criteria and first_unmet(body.criteria, turn.variables(within)):
            fail(turn, task, "criteria", broken, labels=labels_in(turn, within, paths_in(body.criteria)) or None)
        else:
            end_with_value(turn, task, build(body.output, partial(turn.lookup_or_null, at=within)), labels)


def _wait_for_a_planner(turn: TurnContext, node: Node, step: Task) -> None:
    if turn.state.stopping:
        end_task(turn, TaskEnded(step.key, "cancelled"))
    else:
        turn.queues.open_steps.append(node)


def _end_expanded(turn: TurnContext, node: Node, step: Task) -> None:
    """Its parts have ended, so it is held to what it promised."""
    for id in node.step.parts or ():
        part = turn.state.plan.steps[id]
        if part.state == "cancelled" or (part.state == "failed" and (node.step.optional or turn.state.stopping)):
            fail(turn, step, part.failure or "error", f'its part "{id}" did not succeed')
            return
    result: Any = build(node.output, turn.lookup_or_null)
    unmet = unmet_now(turn, node.promises)
    if unmet is None:
        park(turn, step)
    elif unmet:
        fail(turn, step, "criteria", f"it promised {unmet[0]}, which does not hold")
    elif broken := first_unmet(node.criteria, turn.variables(result=result, arguments={})):
        fail(turn, step, "criteria", broken)
    else:
        end_task(turn, TaskEnded(step.key, "succeeded", result=result, labels=argument_labels(turn, step) or None))


_BEGIN: dict[NodeKind, Callable[[TurnContext, Node, Task], None]] = {
    "call": _begin_call,
    "compute": _compute,
    "wait": waits.begin,
    "body": _begin_body,
    "open": _wait_for_a_planner,
    "expanded": _end_expanded,
}
