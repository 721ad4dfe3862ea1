"""What a call's end means for its task: verify it, try again, or find out whether it happened."""

from itertools import takewhile
from typing import Any

from planrail.core.commands import Reconcile
from planrail.core.events import CallEnded, Json, Reconciled, TaskDeferred, TaskEnded
from planrail.core.execution import compensation, once
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.scheduler import argument_labels, end_task, fail, first_unmet
from planrail.core.limits import stop, stop_if_looping
from planrail.core.state import Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.facts import Fact, net_effects
from planrail.policy.rules import merge_labels, result_labels
from planrail.tools.resources import first_overlap
from planrail.tools.spec import ToolSpec

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 30.0
MAX_REDOS = 2  # of a call that keeps ending in doubt and turning out not to have happened


def call_ended(turn: TurnContext, event: CallEnded) -> None:
    call = turn.state.calls.all[event.call]
    was_open = call.is_open
    turn.emit(event)
    turn.outstanding.fresh_facts.clear()
    once.mark(turn, call.intent.once)
    if not was_open:
        compensation.hear_late_report(turn, call)
        return
    if call.status == "unknown":
        turn.outstanding.reconciled.discard(call.id)  # a late word means that the original has stopped, so look again
    elif call.intent.undoes is not None:
        compensation.undo_ended(turn, call, event.outcome)
    elif not turn.state.plan.waits_for(call):
        return
    elif event.outcome == "returned":
        _returned(turn, call, event)
    elif event.outcome == "unstorable":
        _end(turn, call.task, call, "error", event.error)
    else:
        _failed(turn, call, event)


def _returned(turn: TurnContext, call: Call, event: CallEnded) -> None:
    if call.task.is_optimistic(turn.config.specs.get(call.intent.tool)) and _lost_race(turn, call, event):
        return defer(turn, call.task, "redo", error="another call wrote to its resource meanwhile")
    return verify(turn, call.task, call)


def _lost_race(turn: TurnContext, call: Call, event: CallEnded) -> bool:
    intent, state = call.intent, turn.state
    mine = [*(intent.reads or ()), *(intent.writes or ())]
    rivals = list(takewhile(lambda other: other.ended_before > call.id, reversed(state.calls.writers)))
    if not intent.writes:
        rivals += state.calls.running.values()
    changed_meanwhile = bool(event.changes) and not intent.side_effects
    return changed_meanwhile or any(
        other is not call and first_overlap(mine, other.intent.writes or ()) for other in rivals
    )


def _failed(turn: TurnContext, call: Call, event: CallEnded) -> None:
    task, spec = call.task, turn.config.specs.get(call.intent.tool)
    if event.outcome in ("unstarted", "interrupted", "lost"):
        return defer(turn, task, "resume")
    if turn.abandons(task.step) and call.id in turn.outstanding.stopped_calls:
        return end_task(turn, TaskEnded(task.key, "cancelled", error=event.error))
    may_repeat = call.intent.idempotent or event.outcome == "retryable"
    if spec and may_repeat and not turn.abandons(task.step):
        if task.retries < spec.retries:
            backoff = min(FIRST_BACKOFF * 2 ** min(task.retries, 20), LONGEST_BACKOFF)
            return defer(turn, task, "retry", max(backoff, event.retry_after or 0), event.error)
        if event.outcome == "retryable" and _poll_again(turn, task, event.error):
            return None
    return _end(turn, task, call, "timeout" if event.outcome == "timeout" else "error", event.error)


def defer(turn: TurnContext, task: Task, why: Any, seconds: float = 0, error: str | None = None) -> None:
    if turn.abandons(task.step):
        return end_task(turn, TaskEnded(task.key, "cancelled", error=error))
    turn.emit(TaskDeferred(task.key, why, turn.now + seconds if seconds else 0, error))
    return None if turn.queues_dirty else turn.make_ready(task)


def _poll_again(turn: TurnContext, task: Task, error: str | None) -> bool:
    poll = turn.graph.nodes[task.step].step.poll
    left = task.first_started + poll.for_ - turn.now if poll else 0
    if poll and left > 0:
        defer(turn, task, "poll", min(poll.every, left), error)
    return left > 0


def verify(turn: TurnContext, task: Task, call: Call, *, reused: bool = False) -> None:
    """Holds a result to its schema and criteria."""
    spec, node = turn.config.specs.get(call.intent.tool), turn.graph.nodes[task.step]
    if spec is None:
        return _end(turn, task, call, "invalid", f"the tool {call.intent.tool} is gone", reused)
    if not (call.has_no_result or call.passed) and (complaint := spec.gives.complaint(call.result)):
        return _end(turn, task, call, "result", f"its result breaks the tool's schema: {complaint}", reused)
    if spec.success_criteria or node.criteria or node.assumptions:
        arguments = turn.config.for_conditions(spec.name, call.requested, call.intent.arguments)
        variables = turn.variables(result=call.result, arguments=arguments)
        if broken := first_unmet([*spec.criteria, *node.criteria], variables):
            if not reused and _poll_again(turn, task, broken):
                return None
            waited = f" after {node.step.poll.for_:g} s" if node.step.poll else ""
            return _end(turn, task, call, "criteria", broken + waited, reused)
        for assumption, holds in node.assumptions:
            if holds and (broken := first_unmet([holds], variables)):
                error = f'the assumption "{assumption.claim}" is broken: {broken}'
                if assumption.if_false == "ask" and not turn.abandons(task.step):
                    message = f'In step "{task.key}", {error}. Approve to go on regardless, or reject to stop.'
                    return turn.open_request(
                        "assumption", message, task=task.key, call=call.id, details={"reused": reused}
                    )
                return _end(turn, task, call, f"assumption:{assumption.if_false}", error, reused)
    return _end(turn, task, call, None, None, reused)


def succeed(turn: TurnContext, task: Task, call: Call, reused: bool) -> None:
    _end(turn, task, call, None, None, reused)


def _end(
    turn: TurnContext, task: Task, call: Call, failure: str | None, error: str | None, reused: bool = False
) -> None:
    spec, intent = turn.config.specs.get(call.intent.tool), call.intent
    labels = result_labels(spec, task.step, intent.labels or []) if spec else intent.labels
    if reused:  # this step's own arguments may have come from labelled data
        labels = merge_labels(labels or [], argument_labels(turn, turn.graph.nodes[task.step]))
    effects = _effects(spec, call.requested, intent.arguments) if spec and spec.effects and not failure else None
    seen = len(turn.state.loops.trail)
    state: Any = "failed" if failure else "succeeded"
    end_task(turn, TaskEnded(task.key, state, call.id, None, error, failure, effects, labels or None, reused))
    if len(turn.state.loops.trail) > seen:
        stop_if_looping(turn, intent.tool)


def facts_made(spec: ToolSpec, requested: Json | None, arguments: Json) -> list[Fact]:
    """Where a validator has respelt a term, the fact is recorded in the plan's spelling too."""
    facts = spec.makes(arguments)
    if requested is None or requested is arguments:
        return facts
    return net_effects([*facts, *(fact for fact in spec.makes(arguments | requested) if fact not in facts)])


def _effects(spec: ToolSpec, requested: Json | None, arguments: Json) -> list[Any]:
    return [[fact.holds, *fact.atom] for fact in facts_made(spec, requested, arguments)]


def adopt(turn: TurnContext, call: ResolvedCall, record: Json) -> None:
    """The same call has been made under its `once` key: its result, held to the same tests, stands for this one."""
    task, spec, node, result = call.task, call.spec, call.node, record["result"]
    labels = result_labels(spec, task.step, call.labels) or None
    complaint = None if result is None else spec.gives.complaint(result)  # a person may have given no result
    if error := record.get("error") or (complaint and f"its result breaks the tool's schema: {complaint}"):
        return fail(turn, task, "result", error, result=result, labels=labels)
    arguments = turn.config.for_conditions(spec.name, call.requested, call.arguments)
    variables = turn.variables(result=result, arguments=arguments)
    if broken := first_unmet([*spec.criteria, *node.criteria], variables):
        return fail(turn, task, "criteria", broken, result=result, labels=labels)
    for assumption, holds in node.assumptions:
        if holds and (broken := first_unmet([holds], variables)):
            error = f'the assumption "{assumption.claim}" is broken: {broken}'
            return fail(turn, task, f"assumption:{assumption.if_false}", error, result=result, labels=labels)
    effects = _effects(spec, call.requested, call.arguments) or None
    ended = TaskEnded(task.key, "succeeded", result=result, effects=effects, labels=labels, reused=True)
    if (own := once.own_call(turn, record)) and own.is_in_effect:  # so that undoing it accounts for this step too
        ended.call, ended.result, ended.adopted = own.id, None, True
    return end_task(turn, ended)


def reconcile_unknown_calls(turn: TurnContext) -> None:
    """Each call in doubt goes to the tool's `reconcile` if it has one, and otherwise to a person."""
    state = turn.state
    cancelling = state.stopping is not None and state.stopping.reason == "cancelled" and not state.ended
    for call in state.calls.unknown.values():
        if call.id in turn.outstanding.reconciling:
            continue
        spec = turn.config.specs.get(call.intent.tool)
        if spec and spec.can_reconcile and call.intent.undoes is None and call.id not in turn.outstanding.reconciled:
            turn.outstanding.reconciled.add(call.id)
            if not cancelling:
                turn.outstanding.reconciling.add(call.id)
                turn.commands.append(Reconcile(call))
                continue
        if call.request is None:
            _ask_whether_it_happened(turn, call)


def _ask_whether_it_happened(turn: TurnContext, call: Call, more: str = "") -> None:
    intent = call.intent
    what = f"Undoing {intent.tool}" if intent.undoes is not None else intent.tool
    message = f"{what} may or may not have taken effect: {call.error}.{more} Find out, then say which."
    turn.open_request(
        "unknown", message, task=intent.task, call=call.id, tool=intent.tool,
        arguments=intent.arguments, roles=compensation.roles_of(turn, call) or None,
        risk=spec.risk if (spec := turn.config.specs.get(intent.tool)) else None,
        details=None if intent.undoes is None else {"undo": True},
    )  # fmt: skip


def reconciled(turn: TurnContext, event: Reconciled) -> None:
    call = turn.state.calls.all[event.call]
    was_unknown = call.status == "unknown"
    turn.emit(event)
    turn.outstanding.reconciling.discard(call.id)
    if was_unknown and event.happened is not None:
        settled(turn, call, by_person=False)
    elif was_unknown and call.request is None:
        _ask_whether_it_happened(turn, call, f" Its reconcile could not tell: {event.error}.")


def settled(turn: TurnContext, call: Call, *, by_person: bool) -> None:
    """A call that was in doubt is now known to have happened, or not."""
    once.mark(turn, call.intent.once)
    task = call.task
    if call.intent.undoes is not None:
        compensation.undo_ended(turn, call, "returned" if call.status == "returned" else "unstarted")
    elif not turn.state.plan.waits_for(call):
        return
    elif call.status == "returned":
        verify(turn, task, call)
    elif by_person or call.outcome in ("lost", "interrupted"):
        defer(turn, task, "resume")
    elif task.redone < MAX_REDOS:
        defer(turn, task, "redo", FIRST_BACKOFF * 2**task.redone, call.error)
    else:
        _end(turn, task, call, "error", call.error)
        stop(
            turn,
            "loop_detected",
            f'Step "{task.key}" failed three times, and never took effect: {call.error}',
            "cleanup",
        )
