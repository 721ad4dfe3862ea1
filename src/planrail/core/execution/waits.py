"""A step that waits: for some seconds, on a timer, or for an event, as a request that the store answers."""

import heapq

from planrail.core import scopes
from planrail.core.events import RequestClosed, Signalled
from planrail.core.execution.labels import argument_labels
from planrail.core.execution.order import comes_before
from planrail.core.execution.scheduler import fail
from planrail.core.execution.verification import defer, end_with_value
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.document import LONGEST_WAIT
from planrail.plans.graph import Node
from planrail.policy.labels import merge_labels
from planrail.text import brief
from planrail.tools.schemas import Schema
from planrail.values import as_text

MAX_EVENT_NAME = 500
_AT_ONCE = 0.001  # since 0 would mean no timer at all


def begin(turn: TurnContext, node: Node, task: Task) -> None:
    wait = node.step.wait
    assert wait
    given = turn.arguments_of(task)
    seconds = given["timeout" if wait.event else "seconds"]
    if type(seconds) not in (int, float) or not 0 <= seconds <= LONGEST_WAIT:
        error = f"a wait lasts from 0 seconds to ten years, and not {brief(seconds)}"
        fail(turn, task, "invalid", error, labels=argument_labels(turn, task) or None)
    elif wait.event:
        _wait_for_event(turn, task, as_text(given["event"]), seconds or _AT_ONCE)
    elif not task.not_before:
        defer(turn, task, "wait", seconds or _AT_ONCE)
    elif task.not_before > turn.now:
        turn.make_ready(task)
    else:
        end_with_value(turn, task, None, [])


def _wait_for_event(turn: TurnContext, task: Task, name: str, timeout: float) -> None:
    state = turn.state
    if not 0 < len(name) <= MAX_EVENT_NAME:
        error = f"an event's name has 1 to {MAX_EVENT_NAME} characters, and {brief(name)} does not"
        fail(turn, task, "invalid", error, labels=argument_labels(turn, task) or None)
        return
    takers = (it for place in scopes.places(task) for it in state.requests.events_taken.get((name, place), {}).items())
    taken = list(dict.fromkeys(id for (id, _), key in takers if _has_taken_before(turn, key, task)))
    details = {"event": name, "since": state.first_created, "taken": taken}
    turn.open_request(
        "event", f"It waits for the event {brief(name, 200)}.", task=task.key, ttl=timeout, details=details
    )
    assert task.request
    heapq.heappush(turn.queues.deadlines, (turn.now + timeout, task.request.id))


def _has_taken_before(turn: TurnContext, key: str, task: Task) -> bool:
    """A wait that follows another of the same name wants a new event. So does one that has found its event unfit."""
    other = turn.state.plan.tasks.get(key)
    if other is task:
        return task.is_reopened
    return other is not None and comes_before(turn, other, task)


def signalled(turn: TurnContext, event: Signalled) -> None:
    request = turn.state.requests.open.get(event.request)
    turn.emit(event)
    if request is None or request.status == "open":  # it came too late
        return
    task = turn.state.plan.tasks[request.opened.task or ""]
    step, labels = turn.node_of(task).step, argument_labels(turn, task)
    # A planner cannot vouch for what comes from outside.
    if not (step.wait and step.wait.trusted) or turn.state.plan.steps[task.root].proposed:
        labels = merge_labels(labels, [("untrusted", task.path)])
    if complaint := step.returns and Schema.of(step.returns).complaint(event.data):
        fail(turn, task, "result", f"its event's data breaks the schema: {complaint}", labels=labels or None)
    else:
        end_with_value(turn, task, event.data, labels)


def time_out(turn: TurnContext) -> None:
    deadlines = turn.queues.deadlines
    while deadlines and not turn.queues_dirty:
        at, id = deadlines[0]
        if (request := turn.state.requests.open.get(id)) and at > turn.now:
            return
        heapq.heappop(deadlines)
        if request:
            task, name = turn.state.plan.tasks[request.opened.task or ""], (request.opened.details or {})["event"]
            turn.emit(RequestClosed(id, "void: it has timed out"))
            error = f"the event {brief(name, 200)} did not come within {request.ttl:g} s"
            fail(turn, task, "timeout", error, labels=argument_labels(turn, task) or None)
