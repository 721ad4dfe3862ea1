"""A step that is done for each item of a list, or in rounds."""

from collections import deque
from functools import partial

from planrail.core.events import ItemsListed, RoundAdded, TaskEnded, WentStale
from planrail.core.execution.labels import argument_labels
from planrail.core.execution.scheduler import end_task, fail, queue_items, start
from planrail.core.fold.bodies import item_key
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.conditions import ConditionError
from planrail.plans.graph import Node
from planrail.plans.references import build
from planrail.policy.labels import merge_labels
from planrail.text import brief, count

MAX_TASKS = 1_000_000  # a loop that makes no call uses none of the budget


def begin(turn: TurnContext, node: Node, step: Task) -> None:
    if node.step.repeat:
        _begin_rounds(turn, node, step)
        return
    items, most = turn.items_of(step), node.step.max_items
    if type(items) is not list:
        _fail(turn, step, f"for_each needs a list, and got {brief(items)}")
    elif most is not None and len(items) > most:
        _fail(turn, step, f"its list has {count(len(items), 'item')}, and max_items is {most:,}")
    elif step.items is not None or _has_room(turn, node, step, len(items)):
        keys = [*map(item_key, items)] if step.scope or node.step.tool is None else None
        if step.items is not None and keys != step.item_keys:
            _list_again(turn, step)
            return
        turn.emit(ItemsListed(step.key, len(items), keys))
        queue_items(turn, node, step)


def _list_again(turn: TurnContext, step: Task) -> None:
    """It has been reopened, and its list is no longer the one that it worked on."""
    turn.emit(WentStale([step.key], []))
    turn.queues_dirty = True


def _has_room(turn: TurnContext, node: Node, step: Task, items: int) -> bool:
    tasks = items * (1 + len(node.body.nodes) if node.body else 1)
    if has_room := len(turn.state.plan.tasks) + tasks <= MAX_TASKS:
        return has_room
    _fail(turn, step, f"the run would have more than {MAX_TASKS:,} steps and items")
    return False


def _fail(turn: TurnContext, step: Task, error: str, failure: str = "invalid") -> None:
    labels = merge_labels(argument_labels(turn, step), *(item.labels for item in step.items or ()))
    fail(turn, step, failure, error, labels=labels or None)


def _begin_rounds(turn: TurnContext, node: Node, step: Task) -> None:
    first = build(node.start, partial(turn.lookup, at=step))
    if step.items and step.item_keys and step.item_keys[0] != item_key(first):
        _list_again(turn, step)
    elif step.items:
        turn.emit(ItemsListed(step.key, len(step.items)))
        queue_items(turn, node, step)
    elif _has_room(turn, node, step, 1):
        turn.emit(ItemsListed(step.key, 0, []))
        _add_round(turn, step, first)


def _add_round(turn: TurnContext, step: Task, item: object) -> None:
    turn.emit(RoundAdded(step.key, item))
    turn.queues.items_due[step.key], turn.queues.items_left[step.key] = deque(), 1
    start(turn, step.units()[-1])


def go_on(turn: TurnContext, node: Node, step: Task) -> None:
    """All its items have ended."""
    items = step.units()
    if node.step.repeat and items[-1].state == "succeeded" and not _is_last_round(turn, node, step):
        return
    labels = merge_labels(*(item.labels for item in items))
    if node.step.tool is None or node.step.on_item_failure == "continue":  # even an empty result tells of its list
        labels = merge_labels(labels, argument_labels(turn, step))
    failed = [item for item in items if item.state == "failed"]
    worst = next((item for item in failed if item.failure in ("denied", "rejected")), failed[0] if failed else None)
    error = None if worst is None else f"{len(failed)} of {len(items)} items failed; {worst.key}: {worst.error}"
    if worst and node.step.repeat:
        fail(turn, step, worst.failure or "error", f"{worst.key}: {worst.error}", labels=labels or None)
    elif worst and node.step.on_item_failure != "continue":
        fail(turn, step, worst.failure or "error", error or "", labels=labels or None)
    elif any(item.state == "cancelled" for item in items):
        end_task(turn, TaskEnded(step.key, "cancelled", labels=labels or None))
    else:
        end_task(turn, TaskEnded(step.key, "succeeded", labels=labels or None, note=error))


def _is_last_round(turn: TurnContext, node: Node, step: Task) -> bool:
    """If not, the step has gone on to the next, or has ended."""
    assert node.next and node.step.repeat
    rounds = step.units()
    try:
        item = node.next.json(turn.variables(rounds[-1], result=rounds[-1].result))
    except ConditionError as error:
        _fail(turn, step, f"`{node.next.text}` cannot be evaluated: {error}")
        return False
    if item is None:
        return True
    if turn.abandons(step):
        end_task(turn, TaskEnded(step.key, "cancelled"))
    elif len(rounds) >= node.step.repeat.max:
        _fail(turn, step, f"it needs more than its max of {count(len(rounds), 'round')}", "error")
    elif _has_room(turn, node, step, 1):
        _add_round(turn, step, item)
    return False
