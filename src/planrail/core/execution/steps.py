"""What each kind of step does once all that it waits for has ended."""

from collections.abc import Callable
from typing import Any

from planrail.checks.arguments import A_LIST, convert
from planrail.core.events import ItemsListed, TaskEnded
from planrail.core.execution.criteria import first_unmet
from planrail.core.execution.labels import argument_labels
from planrail.core.execution.probes import unmet_now
from planrail.core.execution.scheduler import end_task, fail, park, queue_items
from planrail.core.state import Call, Task
from planrail.core.turn import NoAlternative, TurnContext
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.graph import Node, NodeKind
from planrail.plans.references import MissingValue, build
from planrail.policy.labels import merge_labels
from planrail.text import brief


def activate_step(turn: TurnContext, node: Node) -> None:
    steps = turn.state.plan.steps
    step = steps[node.id]
    if step.items is not None:
        _end_list(turn, step, step.items)
        return
    lacking = None
    for id in node.needs:
        if steps[id].state != "succeeded":
            lacking = id
            break
    if step.went_stale and not (lacking and turn.state.stopping) and _held_for_review(turn, node, step):
        return
    if step.stale_answer == "keep" and node.kind != "for_each" and step.lasting_calls():
        turn.make_ready(step)
    elif lacking:
        _skip(turn, step, f'"{lacking}" did not succeed')
    else:
        _begin(turn, node, step)


def _begin(turn: TurnContext, node: Node, step: Task) -> None:
    try:
        if (node.when or turn.state.plan.whole_of) and _ended_by_a_condition(turn, node, step):
            return
        _BEGIN[node.kind](turn, node, step)
    except NoAlternative as error:
        _skip(turn, step, str(error))
    except MissingValue as error:
        fail(turn, step, "invalid", str(error))


def _ended_by_a_condition(turn: TurnContext, node: Node, step: Task) -> bool:
    for when in _conditions_on(turn, node):
        try:
            holds = when.holds(turn.variables())
        except ConditionError as error:
            fail(turn, step, "invalid", f"`{when.text}` cannot be evaluated: {error}")
            return True
        if not holds:
            _skip(turn, step, f"`{when.text}` is false")
            return True
    return False


def _conditions_on(turn: TurnContext, node: Node) -> list[Condition]:
    """The step's own, after those of the open steps that it is part of: what they read may have been redone since."""
    wholes = [turn.graph.nodes[id] for id in reversed(turn.state.plan.enclosing(node.id)[1:])]
    inherited = [whole.when for whole in wholes if whole.when and _follows_all_it_reads(node, whole.when)]
    return [*inherited, node.when] if node.when else inherited


def _follows_all_it_reads(node: Node, when: Condition) -> bool:
    return all(id in node.follows for variable in ("steps", "states") for id in when.names(variable) or ())


def _skip(turn: TurnContext, step: Task, why: str) -> None:
    """A stale list whose calls a person has kept succeeds with their results instead."""
    if step.stale_answer == "keep" and (calls := step.lasting_calls()):
        labels = merge_labels(*(task.labels for call in calls for task in call.holders)) or None
        results = [call.result for call in calls]
        end_task(turn, TaskEnded(step.key, "succeeded", result=results, labels=labels, reused=True))
    else:
        end_task(turn, TaskEnded(step.key, "skipped", error=why))


def _held_for_review(turn: TurnContext, node: Node, step: Task) -> bool:
    """A stale step whose call took effect, and cannot safely be repeated, goes to a person."""
    plan = turn.state.plan
    if any(call.is_open and not call.intent.idempotent and not plan.is_current(call) for call in step.calls):
        park(turn, step)
        return True
    done = step.lasting_calls()
    if not done or step.stale_answer or step.attempts:
        return False
    _ask_whether_to_keep(turn, node, step, done)
    return True


def _ask_whether_to_keep(turn: TurnContext, node: Node, step: Task, done: list[Call]) -> None:
    last = done[-1].intent
    shown: dict[str, Any]
    if node.kind == "for_each":
        keep = "Approve to keep those calls and make any others that the new list needs"
        redo = 'answer "redo" to make them all'
        calls = [{"step": c.intent.task, "tool": c.intent.tool, "arguments": c.intent.arguments} for c in done]
        shown = {"details": {"calls": calls}}
    else:
        keep, redo = "Approve to keep its result", 'answer "redo" to run it again'
        shown = {"arguments": last.arguments}
    message = f'Step "{step.key}" has already called {last.tool}, and what it was based on has since changed. '
    message += f"{keep}, {redo}, or reject to stop."
    if last.once:
        message += " Its once key still allows only one call."
    turn.open_request("stale", message, task=step.key, tool=last.tool, **shown)


def _begin_call(turn: TurnContext, node: Node, step: Task) -> None:
    turn.make_ready(step)


def _begin_list(turn: TurnContext, node: Node, step: Task) -> None:
    items = listed_items(turn, node)
    if type(items) is list:
        turn.emit(ItemsListed(step.key, len(items)))
        queue_items(turn, node, step)
    else:
        fail(turn, step, "invalid", f"for_each needs a list, and got {brief(items)}")


def listed_items(turn: TurnContext, node: Node) -> Any:
    if node.id not in turn.queues.lists:
        turn.queues.lists[node.id] = convert(node.for_each, build(node.for_each, turn.lookup), A_LIST)
    return turn.queues.lists[node.id]


def _end_list(turn: TurnContext, step: Task, items: list[Task]) -> None:
    labels = merge_labels(*(item.labels for item in items)) or None
    if failed := [item for item in items if item.state == "failed"]:
        worst = next((item for item in failed if item.failure in ("denied", "rejected")), failed[0])
        error = f"{len(failed)} of {len(items)} items failed; {worst.key}: {worst.error}"
        fail(turn, step, worst.failure or "error", error, labels=labels)
    elif any(item.state == "cancelled" for item in items):
        end_task(turn, TaskEnded(step.key, "cancelled", labels=labels))
    else:
        end_task(turn, TaskEnded(step.key, "succeeded", labels=labels))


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
    result = build(node.output, turn.lookup_or_null)
    unmet = unmet_now(turn, node.promises)
    if unmet is None:
        park(turn, step)
    elif unmet:
        fail(turn, step, "criteria", f"it promised {unmet[0]}, which does not hold")
    elif broken := first_unmet(node.criteria, turn.variables(result=result, arguments={})):
        fail(turn, step, "criteria", broken)
    else:
        end_task(turn, TaskEnded(step.key, "succeeded", result=result, labels=argument_labels(turn, node) or None))


_BEGIN: dict[NodeKind, Callable[[TurnContext, Node, Task], None]] = {
    "call": _begin_call,
    "for_each": _begin_list,
    "open": _wait_for_a_planner,
    "expanded": _end_expanded,
}
