"""Holds a result to its schema, criteria and assumptions, and ends its task or has it tried again."""

from dataclasses import replace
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
from planrail.plans.facts import net_effects, placeholders
from planrail.policy.labels import Label, merge_labels, result_labels
from planrail.tools.spec import ToolSpec


class Shortfall(NamedTuple):
    failure: str
    error: str | None


def verify(turn: TurnContext, task: Task, call: Call, *, reused: bool = False) -> None:
    spec, node = turn.config.spec(call.intent.tool), turn.node_of(task)
    if spec is None:
        shortfall: Shortfall | None = Shortfall("invalid", f"the tool {call.intent.tool} is gone")
    elif not (call.has_no_result or call.passed) and (complaint := spec._fault_in(call.result)):
        shortfall = Shortfall("result", f"its result breaks the tool's schema: {complaint}")
    else:
        shortfall = _unmet_condition(turn, spec, task, call.result, call.requested, call.intent.arguments)

    if shortfall and shortfall.failure == "criteria":
        if not reused and poll_again(turn, task, shortfall.error):
            return
        if node.step.poll:
            shortfall = Shortfall("criteria", f"{shortfall.error} after {node.step.poll.for_:g} s")
    elif shortfall and shortfall.failure == "assumption:ask" and not turn.abandons(task):
        message = f'In step "{task.key}", {shortfall.error}. Approve to go on regardless, or reject to stop.'
        turn.open_request("assumption", message, task=task.key, call=call.id, details={"reused": reused})
        return
    end_with_call(turn, task, call, shortfall, reused=reused)


def _unmet_condition(
    turn: TurnContext, spec: ToolSpec | None, task: Task, result: Any, requested: Json | None, arguments: Json
) -> Shortfall | None:
    node, of_the_tool = turn.node_of(task), spec.criteria if spec else ()
    if not (of_the_tool or node.criteria or node.assumptions):
        return None
    readable = turn.config.for_conditions(spec.name, requested, arguments) if spec else arguments
    variables = turn.variables(task, result=result, arguments=readable)
    if broken := first_unmet([*of_the_tool, *node.criteria], variables):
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
    spec, intent = turn.config.spec(call.intent.tool), call.intent
    labels = result_labels(spec, task.path, intent.labels or []) if spec else intent.labels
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


def end_with_value(turn: TurnContext, task: Task, value: Any, labels: list[Label]) -> None:
    """For a task that makes no call."""
    ended = TaskEnded(task.key, "succeeded", result=value, labels=labels or None)
    if shortfall := _unmet_condition(turn, None, task, value, None, {}):
        ended.state, (ended.failure, ended.error) = "failed", shortfall
    end_task(turn, ended)


def adopt(turn: TurnContext, call: ResolvedCall, record: Json, note: str | None) -> None:
    """A call has been made under its `once` key. The task takes that result, held to the same tests."""
    task, spec, result = call.task, call.spec, record["result"]
    labels = result_labels(spec, task.path, call.labels) or None
    if error := record.get("error"):
        shortfall: Shortfall | None = Shortfall("result", error)
    elif result is not None and (complaint := spec.gives.complaint(result)):  # a person may have given no result
        shortfall = Shortfall("result", f"its result breaks the tool's schema: {complaint}")
    else:
        # The tool's criteria may compare the result with the arguments, which were then other ones.
        shortfall = _unmet_condition(turn, None if note else spec, task, result, call.requested, call.arguments)
    if shortfall:
        fail(turn, task, shortfall.failure, shortfall.error or "", result=result, labels=labels)
        return
    effects = _effects(_with_effects_of_the_key(spec) if note else spec, call.requested, call.arguments) or None
    ended = TaskEnded(task.key, "succeeded", result=result, effects=effects, labels=labels, reused=True, note=note)
    if (own := once.own_call(turn, record)) and own.is_in_effect:  # so that undoing it accounts for this step too
        ended.call, ended.result, ended.adopted = own.id, None, True
    end_task(turn, ended)


def _with_effects_of_the_key(spec: ToolSpec) -> ToolSpec:
    """Only those facts are sure that name nothing but what the two calls share."""
    shared = set(placeholders(spec.once or ""))
    return replace(spec, effects=tuple(fact for fact in spec.effects if shared.issuperset(placeholders(fact))))


def _effects(spec: ToolSpec, requested: Json | None, arguments: Json) -> list[Any]:
    """Where a validator has respelt a term, the fact is recorded in the plan's spelling too."""
    facts = spec.makes(arguments)
    if requested is not None and requested is not arguments:
        facts = net_effects([*facts, *(fact for fact in spec.makes(arguments | requested) if fact not in facts)])
    return [[fact.holds, *fact.atom] for fact in facts]


def defer(turn: TurnContext, task: Task, why: DeferralReason, seconds: float = 0, error: str | None = None) -> None:
    """Has the task pass the gate again, after that many seconds."""
    if turn.abandons(task):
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
