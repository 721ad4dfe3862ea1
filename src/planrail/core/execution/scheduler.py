"""Which steps may start. A step opens when the last one that it waits for ends; there are no rounds."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from planrail.checks.arguments import A_LIST, convert
from planrail.core.commands import Release, StopCall
from planrail.core.events import ItemsListed, TaskEnded
from planrail.core.execution.probes import unmet_now
from planrail.core.state import ENDED, NOT_BEGUN, Call, Task
from planrail.core.turn import Indexes, NoAlternative, Queues, TurnContext
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.graph import Node
from planrail.plans.references import MissingValue, build, references
from planrail.policy.rules import Label, merge_labels
from planrail.text import brief

_NOTHING: frozenset[str] = frozenset()


def rebuild(turn: TurnContext) -> None:
    state = turn.state
    turn.queues_dirty = False
    turn.commands += map(Release, turn.outstanding.tickets)
    turn.outstanding.tickets.clear()
    turn.queues, turn.indexes = Queues(), Indexes()
    if state.plan.version:
        turn.queues.priority = _priorities(turn)
        for node in turn.graph.order:
            _place(turn, node)
    for call in (*state.calls.running.values(), *state.calls.unknown.values(), *state.calls.doubtful.values()):
        note_pending_effects(turn, call)
    for call in state.calls.running.values():
        left_behind = call.intent.undoes is None and not state.plan.is_current(call)
        # A call that went stale in flight may finish: stopping it would only make its outcome unknown.
        worth_finishing = not call.intent.idempotent and call.task.step in state.plan.steps
        aborting = state.paused or (state.stopping and state.stopping.mode == "abort" and call.intent.undoes is None)
        if (aborting or (left_behind and not worth_finishing)) and call.id not in turn.outstanding.stopped_calls:
            turn.outstanding.stopped_calls.add(call.id)
            turn.commands.append(StopCall(call.id))


def note_pending_effects(turn: TurnContext, call: Call) -> None:
    spec = turn.config.specs.get(call.intent.tool)
    if spec and spec.effects and call.intent.undoes is None:
        for fact in {*spec.makes(call.intent.arguments), *spec.makes(call.intent.arguments | call.requested_arguments)}:
            turn.indexes.pending_effects.setdefault(fact, []).append(call)


def _priorities(turn: TurnContext) -> dict[str, float]:
    """Tests of assumptions first, the cheapest and most relied on ahead; then the longest remaining chain."""

    def duration(node: Node) -> float:
        spec = turn.config.specs.get(node.step.tool or "")
        return (spec.duration if spec else 0) + 1e-6

    priority = turn.graph.remaining_work(duration)
    top = max(priority.values(), default=0)
    for node in turn.graph.order:
        if node.assumptions:
            spec = turn.config.specs.get(node.step.tool or "")
            relying = len(turn.graph.downstream([node.id]))
            priority[node.id] = top + relying / (1 + duration(node) + (spec.cost if spec else 0))
    return priority


def _place(turn: TurnContext, node: Node) -> None:
    """Puts one step in the queue that its state calls for. Its dependencies have been placed."""
    state = turn.state
    step = state.plan.steps[node.id]
    if step.state not in ENDED and turn.abandons(node.id):
        _abandon(turn, node, step)
    for task in step.units() if step.calls else ():
        call = task.call
        is_recent = call and (call.is_open or call.plan_version == state.plan.version)
        if call and is_recent and (spec := turn.config.specs.get(call.intent.tool)):
            turn.indexes.touches.add(node, spec, call.intent.reads or [], call.intent.writes or [])
    _note_reads(turn, node, step)  # a step that is cancelled passes on what those before it read, ended or not
    if step.state in ENDED:
        if _is_held(turn, node, step):
            turn.queues.failed.append(step)
        return
    blockers = 0
    for id in node.follows:
        blockers += id in turn.queues.blockers or _is_held(turn, turn.graph.nodes[id], state.plan.steps[id])
    turn.queues.blockers[node.id] = blockers
    if step.items is not None:
        _queue_items(turn, node, step)
    elif not blockers and _is_due(step):
        turn.queues.activatable.append(node)


def _abandon(turn: TurnContext, node: Node, step: Task) -> None:
    for task in step.items or ():
        if task.state in NOT_BEGUN:
            turn.emit(TaskEnded(task.key, "cancelled"))
    if step.state in NOT_BEGUN:
        doomed = any(turn.state.plan.steps[id].state in ("failed", "skipped") for id in node.needs)
        turn.emit(TaskEnded(step.key, "skipped" if doomed else "cancelled"))


def _is_due(task: Task) -> bool:
    """An open approval is looked at again, since the call or the world may have changed. An open review is not."""
    reviewing = task.request and task.request.status == "open" and task.request.opened.topic != "call"
    return task.state in NOT_BEGUN and not reviewing


def _is_held(turn: TurnContext, node: Node, step: Task) -> bool:
    """A required step's failure reaches the steps after it only once nothing is going to repair it."""
    return step.state == "failed" and not node.step.optional and not turn.state.stopping


def _note_reads(turn: TurnContext, node: Node, step: Task) -> None:
    if turn.state.resources.readers:
        inherited = upstream_reads(turn, node)
        turn.indexes.watched[node.id] = inherited if inherited.issuperset(step.reads) else inherited.union(step.reads)


def upstream_reads(turn: TurnContext, node: Node) -> frozenset[str]:
    found = _NOTHING
    for id in node.follows if turn.indexes.watched else ():
        more = turn.indexes.watched.get(id, _NOTHING)
        if more is not found:
            found = found | more if found else more
    return found


def end_task(turn: TurnContext, event: TaskEnded) -> None:
    turn.emit(event)
    task = turn.state.plan.tasks[event.task]
    if turn.queues.parked and task.attempts and event.call is None:  # no call's end will free what waited for its retry
        turn.queues_dirty = True
    if turn.queues_dirty:
        return
    node = turn.graph.nodes[task.step]
    if task.index is not None:
        turn.queues.items_left[node.id] -= 1
        if turn.queues.items_due[node.id]:
            turn.make_ready(turn.queues.items_due[node.id].popleft())
        elif not turn.queues.items_left[node.id]:
            turn.queues.activatable.append(node)
        return
    turn.queues.blockers.pop(node.id, None)
    _note_reads(turn, node, task)
    if _is_held(turn, node, task):
        turn.queues.failed.append(task)
        return
    for follower in node.followers:
        if follower.id in turn.queues.blockers:
            turn.queues.blockers[follower.id] -= 1
            if not turn.queues.blockers[follower.id]:
                turn.queues.activatable.append(follower)


def fail(turn: TurnContext, task: Task, failure: str, error: str, **fields: Any) -> None:
    end_task(turn, TaskEnded(task.key, "failed", error=error, failure=failure, **fields))


def activate_step(turn: TurnContext, node: Node) -> None:
    """Everything that the step waits for has ended: skip it, list its items, or send it to the gate."""
    step = turn.state.plan.steps[node.id]
    if step.items is not None:
        return _close_items(turn, step, step.items)
    lacking = None
    for id in node.needs:
        if turn.state.plan.steps[id].state != "succeeded":
            lacking = lacking or id
    if step.went_stale and not (lacking and turn.state.stopping) and _must_review(turn, node, step):
        return None
    if step.stale_answer == "keep" and node.step.for_each is None and step.lasting_calls():
        return turn.make_ready(step)
    if lacking:
        return _skip(turn, step, f'"{lacking}" did not succeed')
    try:
        for when in _conditions_on(turn, node) if node.when or turn.state.plan.whole_of else ():
            if not when.holds(turn.variables()):
                return _skip(turn, step, f"`{when.text}` is false")
        if node.step.for_each is not None:
            return _list_items(turn, node, step)
        if node.step.parts is not None and not node.step.partial:
            return _close_milestone(turn, node, step)
    except NoAlternative as error:
        return _skip(turn, step, str(error))
    except ConditionError as error:
        return fail(turn, step, "invalid", f"`{when.text}` cannot be evaluated: {error}")
    except MissingValue as error:
        return fail(turn, step, "invalid", str(error))
    if node.step.tool is not None:
        turn.make_ready(step)
    elif turn.state.stopping:
        end_task(turn, TaskEnded(step.key, "cancelled"))
    else:
        turn.queues.open_steps.append(node)
    return None


def _conditions_on(turn: TurnContext, node: Node) -> list[Condition]:
    """Its own, after those of the open steps that it is part of: what they read may have been redone since."""
    wholes = [turn.graph.nodes[id] for id in reversed(turn.state.plan.enclosing(node.id)[1:])]
    inherited = [whole.when for whole in wholes if whole.when and _follows_all_it_reads(node, whole.when)]
    return [*inherited, node.when] if node.when else inherited


def _follows_all_it_reads(node: Node, when: Condition) -> bool:
    return all(id in node.follows for variable in ("steps", "states") for id in when.names(variable) or ())


def _skip(turn: TurnContext, step: Task, why: str) -> None:
    if step.stale_answer != "keep" or not (calls := step.lasting_calls()):
        return end_task(turn, TaskEnded(step.key, "skipped", error=why))
    labels = merge_labels(*(task.labels for call in calls for task in call.holders)) or None
    results = [call.result for call in calls]
    return end_task(turn, TaskEnded(step.key, "succeeded", result=results, labels=labels, reused=True))


def _must_review(turn: TurnContext, node: Node, step: Task) -> bool:
    """A stale step whose call took effect, and cannot safely be repeated, goes to a person."""
    if any(call.is_open and not call.intent.idempotent and not turn.state.plan.is_current(call) for call in step.calls):
        turn.queues.parked.append(step)
        return True
    done = step.lasting_calls()
    if not done or step.stale_answer or step.attempts:
        return False
    intent = done[-1].intent
    choices = 'Approve to keep its result, answer "redo" to run it again'
    shown: dict[str, Any] = {"arguments": intent.arguments}
    if node.step.for_each is not None:
        choices = (
            'Approve to keep those calls and make any others that the new list needs, answer "redo" to make them all'
        )
        made = [call.intent for call in done]
        shown = {"details": {"calls": [{"step": i.task, "tool": i.tool, "arguments": i.arguments} for i in made]}}
    message = (
        f'Step "{step.key}" has already called {intent.tool}, and what it was based on has since changed. '
        f"{choices}, or reject to stop.{' Its once key still allows only one call.' * bool(intent.once)}"
    )
    turn.open_request("stale", message, task=step.key, tool=intent.tool, **shown)
    return True


def listed_items(turn: TurnContext, node: Node) -> Any:
    if node.id not in turn.queues.lists:
        turn.queues.lists[node.id] = convert(node.for_each, build(node.for_each, turn.lookup), A_LIST)
    return turn.queues.lists[node.id]


def _list_items(turn: TurnContext, node: Node, step: Task) -> None:
    items = listed_items(turn, node)
    if type(items) is not list:
        return fail(turn, step, "invalid", f"for_each needs a list, and got {brief(items)}")
    turn.emit(ItemsListed(step.key, len(items)))
    return _queue_items(turn, node, step)


def _queue_items(turn: TurnContext, node: Node, step: Task) -> None:
    left = [item for item in step.units() if item.state not in ENDED]
    due = turn.queues.items_due[node.id] = deque(item for item in left if _is_due(item))
    turn.queues.items_left[node.id] = len(left)
    for _ in range(min(len(due), (node.step.max_parallel or len(left)) - (len(left) - len(due)))):
        turn.make_ready(due.popleft())
    if not left:
        turn.queues.activatable.append(node)


def _close_items(turn: TurnContext, step: Task, items: list[Task]) -> None:
    labels = merge_labels(*(item.labels for item in items)) or None
    if failed := [item for item in items if item.state == "failed"]:
        worst = next((item for item in failed if item.failure in ("denied", "rejected")), failed[0])
        error = f"{len(failed)} of {len(items)} items failed; {worst.key}: {worst.error}"
        return fail(turn, step, worst.failure or "error", error, labels=labels)
    cancelled = any(item.state == "cancelled" for item in items)
    return end_task(turn, TaskEnded(step.key, "cancelled" if cancelled else "succeeded", labels=labels))


def _close_milestone(turn: TurnContext, node: Node, step: Task) -> None:
    for id in node.step.parts or ():
        part = turn.state.plan.steps[id]
        if part.state == "cancelled" or (part.state == "failed" and (node.step.optional or turn.state.stopping)):
            return fail(turn, step, part.failure or "error", f'its part "{id}" did not succeed')
    result = build(node.output, turn.lookup_or_null)
    unmet = unmet_now(turn, node.promises)
    if unmet is None:
        return turn.queues.parked.append(step)
    if unmet:
        return fail(turn, step, "criteria", f"it promised {unmet[0]}, which does not hold")
    if broken := first_unmet(node.criteria, turn.variables(result=result, arguments={})):
        return fail(turn, step, "criteria", broken)
    return end_task(turn, TaskEnded(step.key, "succeeded", result=result, labels=argument_labels(turn, node) or None))


def first_unmet(criteria: Iterable[Condition], variables: dict[str, Any]) -> str | None:
    for condition in criteria:
        try:
            if not condition.holds(variables):
                return f"`{condition.text}` is false"
        except ConditionError as error:
            return f"`{condition.text}` cannot be evaluated: {error}"
    return None


def argument_labels(turn: TurnContext, node: Node) -> list[Label]:
    steps = turn.state.plan.steps
    labels = steps[node.id].taint
    for id in node.sources:
        if steps[id].labels:
            labels = merge_labels(labels, steps[id].labels)
    declared = turn.state.plan.planners_declarations
    if declared and any(declared.values()):  # a default is its author's writing too
        for reference in references([node.arguments, node.for_each, node.output]):
            for path in (path for path in reference.paths if path.root == "inputs"):
                names = [name for name in declared if path.segments[:1] in ((), (name,))]
                labels = merge_labels(
                    labels, *(declared[name] for name in names if name not in turn.state.objective.inputs)
                )
    return labels
