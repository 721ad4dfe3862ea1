"""Keeps each unfinished step in the queue that its state calls for.

A step becomes activatable when the last one that it waits for ends; there are no rounds.
"""

import heapq
from collections import deque
from collections.abc import Sequence
from typing import Any

from planrail.checks.conflicts import Touches
from planrail.core.commands import Release, StopCall
from planrail.core.events import TaskEnded
from planrail.core.execution.contention import note_pending_effects, position_of
from planrail.core.execution.staleness import note_reads
from planrail.core.queues import BusyResource, Indexes, Queues
from planrail.core.state import ENDED, NOT_BEGUN, Task
from planrail.core.topics import STOPS_CALLS
from planrail.core.turn import TurnContext
from planrail.plans.graph import Node, remaining_work


def rebuild(turn: TurnContext) -> None:
    """Derives the queues from the state. What was asked of the shell for the old ones is no longer wanted."""
    state, calls = turn.state, turn.state.calls
    turn.queues_dirty = False
    turn.commands += map(Release, turn.outstanding.tickets)
    turn.outstanding.tickets.clear()
    turn.queues, turn.indexes = Queues(), Indexes()
    if state.plan.version:
        add_steps(turn, turn.graph.order)
    for call in (*calls.running.values(), *calls.unknown.values(), *calls.doubtful.values()):
        note_pending_effects(turn, call)
    _stop_unwanted_calls(turn)
    turn.on_hold = turn.waits_on(STOPS_CALLS)


def add_steps(turn: TurnContext, nodes: Sequence[Node]) -> None:
    """Queues the steps, which are in the graph's order. Every other step has ended."""
    turn.queues.priority |= _priorities(turn, nodes)
    turn.indexes.touches = Touches()
    for node in nodes:
        _place(turn, node, turn.state.plan.steps[node.id])


def _stop_unwanted_calls(turn: TurnContext) -> None:
    state, stopped = turn.state, turn.outstanding.stopped_calls
    is_aborting = state.stopping is not None and state.stopping.mode == "abort"
    for call in state.calls.running.values():
        if call.intent.undoes is not None:
            is_unwanted = False
        elif state.plan.is_current(call):
            is_unwanted = is_aborting
        else:  # one that went stale in flight may finish: stopping it would only make its outcome unknown
            is_unwanted = is_aborting or call.intent.idempotent or call.task.root not in state.plan.steps
        if (is_unwanted or state.paused) and call.id not in stopped:
            stopped.add(call.id)
            turn.commands.append(StopCall(call.id))


def _priorities(turn: TurnContext, nodes: Sequence[Node]) -> dict[str, float]:
    """Tests of assumptions first, the cheapest and most relied on ahead; then the longest remaining chain."""
    specs = turn.config.specs

    def duration(node: Node) -> float:
        spec = specs.get(node.step.tool or "")
        return (spec.duration if spec else sum(map(duration, node.body.order)) if node.body else 0) + 1e-6

    priority = remaining_work(nodes, duration)
    top = max(priority.values(), default=0)
    for node in nodes:
        if node.assumptions:
            spec = specs.get(node.step.tool or "")
            relying = len(turn.graph.downstream([node.id]))
            priority[node.id] = top + relying / (1 + duration(node) + (spec.cost if spec else 0))
    return priority


def _place(turn: TurnContext, node: Node, step: Task) -> None:
    """The step's dependencies have been placed."""
    steps, queues = turn.state.plan.beside(step), turn.queues
    if step.state not in ENDED and turn.abandons(step):
        _abandon(turn, node, step)
    if step.calls and step.scope is None:
        _note_touches(turn, step)
    note_reads(turn, node, step)  # a step that is cancelled passes on what those before it read, ended or not
    if step.state in ENDED:
        if _awaits_repair(turn, node, step):
            queues.failed.append(step)
        return
    blockers = 0
    for id in node.follows:
        earlier = steps[id]
        if earlier.key in queues.blockers or _awaits_repair(turn, turn.node_of(earlier), earlier):
            blockers += 1
    queues.blockers[step.key] = blockers
    if step.items is not None and step.state == "running":
        queue_items(turn, node, step)
    elif not blockers and _is_due(step):
        queues.activatable.append(step)
    else:
        _place_begun(turn, node, step)


def _place_begun(turn: TurnContext, node: Node, task: Task) -> None:
    if task.body is not None and task.state == "running":
        queue_body(turn, node, task)
    elif (request := task.request) and request.status == "open" and request.opened.topic == "event":
        heapq.heappush(turn.queues.deadlines, (request.expires_at or 0, request.id))


def queue_body(turn: TurnContext, node: Node, task: Task) -> None:
    assert node.body and task.body is not None
    for inner in node.body.order:
        _place(turn, inner, task.body[inner.id])
    left = turn.queues.steps_left[task.key] = sum(step.state not in ENDED for step in task.body.values())
    if not left:
        turn.queues.activatable.append(task)


def _note_touches(turn: TurnContext, step: Task) -> None:
    for task in (step, *step.inside()):
        call = task.call
        is_recent = call and (call.is_open or call.plan_version == turn.state.plan.version)
        if (
            call
            and is_recent
            and (call.intent.reads or call.intent.writes)
            and (spec := turn.config.spec(call.intent.tool))
        ):
            turn.indexes.touches.add(position_of(turn, task), spec, call.intent.reads or [], call.intent.writes or [])


def _abandon(turn: TurnContext, node: Node, step: Task) -> None:
    for task in step.items or ():
        if task.state in NOT_BEGUN:
            turn.emit(TaskEnded(task.key, "cancelled"))
    if step.state in NOT_BEGUN:
        beside = turn.state.plan.beside(step)
        lacks_a_result = any(beside[id].state in ("failed", "skipped") for id in node.needs)
        turn.emit(TaskEnded(step.key, "skipped" if lacks_a_result else "cancelled"))


def _is_due(task: Task) -> bool:
    """An open approval is looked at again, since the call or the world may have changed. An open review is not."""
    is_in_review = task.request and task.request.status == "open" and task.request.opened.topic != "call"
    return task.state in NOT_BEGUN and not is_in_review


def _awaits_repair(turn: TurnContext, node: Node, step: Task) -> bool:
    """A required step's failure reaches the steps after it only once nothing is going to repair it.

    No planner works inside a body. A failure there becomes that of the step that has the body.
    """
    return step.state == "failed" and not node.step.optional and not turn.state.stopping and step.scope is None


def queue_items(turn: TurnContext, node: Node, step: Task) -> None:
    """Starts as many as the step's max_parallel has room for."""
    if node.step.on_item_failure == "stop" and any(item.state == "failed" for item in step.units()):
        _cancel_items_not_started(turn, step)
    left = [item for item in step.units() if item.state not in ENDED]
    due = deque(item for item in left if _is_due(item))
    turn.queues.items_due[step.key], turn.queues.items_left[step.key] = due, len(left)
    if len(due) < len(left):
        for item in left:
            _place_begun(turn, node, item)
    room = (node.step.max_parallel or len(left)) - (len(left) - len(due))
    for _ in range(min(len(due), room)):
        start(turn, due.popleft())
    if not left:
        turn.queues.activatable.append(step)


def _cancel_items_not_started(turn: TurnContext, step: Task) -> None:
    for item in step.units():
        has_started = item.attempts or (item.state == "running" and item.calls)
        if item.state not in ENDED and not has_started:
            turn.emit(TaskEnded(item.key, "cancelled", error="another item had failed"))


def start(turn: TurnContext, task: Task) -> None:
    """Its turn has come. One that was queued early, to ask for its approval, now goes all the way."""
    if task.key in turn.queues.asking_ahead:
        turn.queues.asking_ahead.remove(task.key)
    else:
        turn.make_ready(task)


def fail(turn: TurnContext, task: Task, failure: str, error: str, **fields: Any) -> None:
    """A call that was rejected ahead of its turn fails in its turn, if that comes: the rejection sticks to it."""
    if not (failure == "rejected" and _is_ahead_of_its_turn(turn, task)):
        end_task(turn, TaskEnded(task.key, "failed", error=error, failure=failure, **fields))


def _is_ahead_of_its_turn(turn: TurnContext, task: Task) -> bool:
    if task.scope is None or task.index is not None:
        return False
    beside = turn.state.plan.beside(task)
    return task.scope.state in NOT_BEGUN or any(beside[id].state not in ENDED for id in turn.node_of(task).follows)


def end_task(turn: TurnContext, event: TaskEnded) -> None:
    turn.emit(event)
    task, queues = turn.state.plan.tasks[event.task], turn.queues
    if queues.parked and task.attempts and event.call is None:  # no call's end will wake what waited for its retry
        turn.queues_dirty = True
    if turn.queues_dirty:
        return
    node = turn.node_of(task)
    if task.index is None:
        _step_ended(turn, node, task)
        return
    queues.items_left[task.step] -= 1
    if task.state == "failed" and node.step.on_item_failure == "stop":
        turn.queues_dirty = True
    elif queues.items_due[task.step]:
        start(turn, queues.items_due[task.step].popleft())
    elif not queues.items_left[task.step]:
        queues.activatable.append(turn.state.plan.step_of(task))


def _step_ended(turn: TurnContext, node: Node, step: Task) -> None:
    queues, beside = turn.queues, turn.state.plan.beside(step)
    queues.blockers.pop(step.key, None)
    note_reads(turn, node, step)
    if _awaits_repair(turn, node, step):
        queues.failed.append(step)
        return
    for follower in node.followers:
        later = beside[follower.id]
        if later.key in queues.blockers:
            queues.blockers[later.key] -= 1
            if not queues.blockers[later.key]:
                queues.activatable.append(later)
    if scope := step.scope:
        queues.steps_left[scope.key] -= 1
        if not queues.steps_left[scope.key]:
            queues.activatable.append(scope)


def park(turn: TurnContext, task: Task, resource: BusyResource | None = None) -> None:
    """Sets the task aside until a call ends. Those that wait for one resource form a line, and go one by one."""
    if resource is None:
        turn.queues.parked.append(task)
    else:
        heapq.heappush(turn.queues.lines.setdefault(resource, []), turn.ready_entry(task))


def unpark(turn: TurnContext) -> None:
    queues = turn.queues
    if turn.queues_dirty or not (queues.parked or queues.lines):
        return
    parked, queues.parked = queues.parked, []
    for task in parked:
        if task.index is None:
            queues.activatable.append(task)
        else:
            turn.make_ready(task)
    for resource in list(queues.lines):
        _release_first(queues, resource)


def advance_line(turn: TurnContext, task: Task, blocked_on: BusyResource | None) -> None:
    """If the task was first in a line, and no longer waits for that resource, the next may not have to either."""
    resource = turn.queues.next_in_line.pop(task.key, None)
    if resource is not None and resource != blocked_on and resource in turn.queues.lines:
        _release_first(turn.queues, resource)


def _release_first(queues: Queues, resource: BusyResource) -> None:
    entry = heapq.heappop(queues.lines[resource])
    if not queues.lines[resource]:
        del queues.lines[resource]
    queues.next_in_line[entry[-1]] = resource
    heapq.heappush(queues.ready, entry)
