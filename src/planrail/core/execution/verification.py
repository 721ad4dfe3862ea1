"""Holds a result to its schema, criteria and assumptions, and ends its task or has it tried again."""

from typing import Any, Literal, NamedTuple

from planrail.core.events import DeferralReason, Json, TaskDeferred, TaskEnded
from planrail.core.execution import once
from planrail.core.execution.criteria import first_unmet
from planrail.core.execution.labels import labels_of
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.scheduler import end_task, fail
from planrail.core.limits import stop_if_looping
from planrail.core.state import Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.facts import net_effects
from planrail.plans.graph import Node
from planrail.policy.labels import merge_labels, result_labels
from planrail.tools.spec import ToolSpec


class Shortfall(NamedTuple):
    failure: str
    error: str | None


def verify(turn: TurnContext, task: Task, call: Call, *, reused: bool = False) -> None:
    spec, node = turn.config.specs.get(call.intent.tool), turn.node_of(task)
    if spec is None:
        shortfall: Shortfall | None = Shortfall("invalid", f"the tool {call.intent.tool} is gone")
    elif not (call.has_no_result or call.passed) and (complaint := spec.gives.complaint(call.result)):
        shortfall = Shortfall("result", f"its result breaks the tool's schema: {complaint}")
    else:
        shortfall = _unmet_condition(turn, spec, node, call.result, call.requested, call.intent.arguments)

    if shortfall and shortfall.failure == "criteria":
        if not reused and poll_again(turn, task, shortfall.error):
            return
        if node.step.poll:
            shortfall = Shortfall("criteria", f"{shortfall.error} after {node.step.poll.for_:g} s")
    elif shortfall and shortfall.failure == "assumption:ask" and not turn.abandons(task.step):
        message = f'In step "{task.key}", {shortfall.error}. Approve to go on regardless, or reject to stop.'
        turn.open_request("assumption", message, task=task.key, call=call.id, details={"reused": reused})
        return
    end_with_call(turn, task, call, shortfall, reused=reused)


def _unmet_condition(
    turn: TurnContext, spec: ToolSpec, node: Node, result: Any, requested: Json | None, arguments: Json
) -> Shortfall | None:
    if not (spec.success_criteria or node.criteria or node.assumptions):
        return None
    variables = turn.variables(result=result, arguments=turn.config.for_conditions(spec.name, requested, arguments))
    if broken := first_unmet([*spec.criteria, *node.criteria], variables):
        return Shortfall("criteria", broken)
    for assumption, holds in node.assumptions:
        if holds and (broken := first_unmet([holds], variables)):
            error = f'the assumption "{assumption.claim}" is broken: {broken}'
            return Shortfall(f"assumption:{assumption.if_false}", error)
    return None


def end_with_call(
    turn: TurnContext, task: Task, call: Call, shortfall: Shortfall | None = None, *, reused: bool = False
) -> None:
    """The task takes the call's result. It succeeds, unless there is a shortfall."""
    spec, intent = turn.config.specs.get(call.intent.tool), call.intent
    labels = result_labels(spec, task.step, intent.labels or []) if spec else intent.labels
    if reused:  # this step's own arguments may have come from labelled data
        labels = merge_labels(labels or [], labels_of(turn, task))
    state: Literal["failed", "succeeded"] = "failed" if shortfall else "succeeded"
    ended = TaskEnded(task.key, state, call=call.id, labels=labels or None, reused=reused)
    if shortfall:
        ended.failure, ended.error = shortfall
    elif spec and spec.effects:
        ended.effects = _effects(spec, call.requested, intent.arguments)
    seen = len(turn.state.loops.trail)
    end_task(turn, ended)
    if len(turn.state.loops.trail) > seen:
        stop_if_looping(turn, intent.tool)


def adopt(turn: TurnContext, call: ResolvedCall, record: Json) -> None:
    """The same call has been made under its `once` key. The task takes that result, held to the same tests."""
    task, spec, result = call.task, call.spec, record["result"]
    labels = result_labels(spec, task.step, call.labels) or None
    if error := record.get("error"):
        shortfall: Shortfall | None = Shortfall("result", error)
    elif result is not None and (complaint := spec.gives.complaint(result)):  # a person may have given no result
        shortfall = Shortfall("result", f"its result breaks the tool's schema: {complaint}")
    else:
        shortfall = _unmet_condition(turn, spec, turn.node_of(task), result, call.requested, call.arguments)
    if shortfall:
        fail(turn, task, shortfall.failure, shortfall.error or "", result=result, labels=labels)
        return
    effects = _effects(spec, call.requested, call.arguments) or None
    ended = TaskEnded(task.key, "succeeded", result=result, effects=effects, labels=labels, reused=True)
    if (own := once.own_call(turn, record)) and own.is_in_effect:  # so that undoing it accounts for this step too
        ended.call, ended.result, ended.adopted = own.id, None, True
    end_task(turn, ended)


def _effects(spec: ToolSpec, requested: Json | None, arguments: Json) -> list[Any]:
    """Where a validator has respelt a term, the fact is recorded in the plan's spelling too."""
    facts = spec.makes(arguments)
    if requested is not None and requested is not arguments:
        facts = net_effects([*facts, *(fact for fact in spec.makes(arguments | requested) if fact not in facts)])
    return [[fact.holds, *fact.atom] for fact in facts]


def defer(turn: TurnContext, task: Task, why: DeferralReason, seconds: float = 0, error: str | None = None) -> None:
    """Has the task pass the gate again, after that many seconds."""
    if turn.abandons(task.step):
        end_task(turn, TaskEnded(task.key, "cancelled", error=error))
        return
    turn.emit(TaskDeferred(task.key, why, until=turn.now + seconds if seconds else 0, error=error))
    if not turn.queues_dirty:
        turn.make_ready(task)


def poll_again(turn: TurnContext, task: Task, error: str | None) -> bool:
    """Returns whether the step polls, and has time left to."""
    poll = turn.node_of(task).step.poll
    if poll is None or (left := task.first_started + poll.for_ - turn.now) <= 0:
        return False
    defer(turn, task, "poll", min(poll.every, left), error)
    return True
