"""What a call's end means for its task: verify it, try again, or find out whether it happened."""

from itertools import takewhile
from typing import Any

from planrail.core.commands import Reconcile
from planrail.core.events import CallEnded, Json, Reconciled, TaskDeferred, TaskEnded
from planrail.core.execution import compensation, once
from planrail.core.execution.resolved_call import Candidate
from planrail.core.execution.scheduler import argument_labels, end_task, fail, first_unmet
from planrail.core.limits import stop, stop_if_looping
from planrail.core.state import Call, Task
from planrail.core.turn import Work
from planrail.plans.facts import Fact, net_effects
from planrail.policy.rules import merge_labels, result_labels
from planrail.tools.resources import first_overlap
from planrail.tools.spec import ToolSpec

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 30.0
MAX_REDOS = 2  # of a call that keeps ending in doubt and turning out not to have happened


def call_ended(work: Work, event: CallEnded) -> None:
    call = work.state.calls[event.call]
    was_open = call.is_open
    work.emit(event)
    work.fresh_facts.clear()
    once.mark(work, call.intent.once)
    if not was_open:
        compensation.hear_late_report(work, call)
        return
    if call.status == "unknown":
        work.reconciled.discard(call.id)  # a late word means that the original has stopped, so look again
    elif call.intent.undoes is not None:
        compensation.undo_ended(work, call, event.outcome)
    elif not work.state.waits_for(call):
        return
    elif event.outcome == "returned":
        _returned(work, call, event)
    elif event.outcome == "unstorable":
        _end(work, call.task, call, "error", event.error)
    else:
        _failed(work, call, event)


def _returned(work: Work, call: Call, event: CallEnded) -> None:
    if call.task.is_optimistic(work.setup.specs.get(call.intent.tool)) and _lost_race(work, call, event):
        return defer(work, call.task, "redo", error="another call wrote to its resource meanwhile")
    return verify(work, call.task, call)


def _lost_race(work: Work, call: Call, event: CallEnded) -> bool:
    intent, state = call.intent, work.state
    mine = [*(intent.reads or ()), *(intent.writes or ())]
    rivals = list(takewhile(lambda other: other.ended_before > call.id, reversed(state.writers)))
    if not intent.writes:
        rivals += state.running.values()
    changed_meanwhile = bool(event.changes) and not intent.side_effects
    return changed_meanwhile or any(
        other is not call and first_overlap(mine, other.intent.writes or ()) for other in rivals
    )


def _failed(work: Work, call: Call, event: CallEnded) -> None:
    task, spec = call.task, work.setup.specs.get(call.intent.tool)
    if event.outcome in ("unstarted", "interrupted", "lost"):
        return defer(work, task, "resume")
    if work.abandons(task.step) and call.id in work.stopped_calls:
        return end_task(work, TaskEnded(task.key, "cancelled", error=event.error))
    may_repeat = call.intent.idempotent or event.outcome == "retryable"
    if spec and may_repeat and not work.abandons(task.step):
        if task.retries < spec.retries:
            backoff = min(FIRST_BACKOFF * 2 ** min(task.retries, 20), LONGEST_BACKOFF)
            return defer(work, task, "retry", max(backoff, event.retry_after or 0), event.error)
        if event.outcome == "retryable" and _poll_again(work, task, event.error):
            return None
    return _end(work, task, call, "timeout" if event.outcome == "timeout" else "error", event.error)


def defer(work: Work, task: Task, why: Any, seconds: float = 0, error: str | None = None) -> None:
    if work.abandons(task.step):
        return end_task(work, TaskEnded(task.key, "cancelled", error=error))
    work.emit(TaskDeferred(task.key, why, work.now + seconds if seconds else 0, error))
    return None if work.outdated else work.make_ready(task)


def _poll_again(work: Work, task: Task, error: str | None) -> bool:
    poll = work.graph.nodes[task.step].step.poll
    left = task.first_started + poll.for_ - work.now if poll else 0
    if poll and left > 0:
        defer(work, task, "poll", min(poll.every, left), error)
    return left > 0


def verify(work: Work, task: Task, call: Call, *, reused: bool = False) -> None:
    """Holds a result to its schema and criteria."""
    spec, node = work.setup.specs.get(call.intent.tool), work.graph.nodes[task.step]
    if spec is None:
        return _end(work, task, call, "invalid", f"the tool {call.intent.tool} is gone", reused)
    if not (call.has_no_result or call.passed) and (complaint := spec.gives.complaint(call.result)):
        return _end(work, task, call, "result", f"its result breaks the tool's schema: {complaint}", reused)
    if spec.success_criteria or node.criteria or node.assumptions:
        arguments = work.setup.for_conditions(spec.name, call.requested, call.intent.arguments)
        variables = work.variables(result=call.result, arguments=arguments)
        if broken := first_unmet([*spec.criteria, *node.criteria], variables):
            if not reused and _poll_again(work, task, broken):
                return None
            waited = f" after {node.step.poll.for_:g} s" if node.step.poll else ""
            return _end(work, task, call, "criteria", broken + waited, reused)
        for assumption, holds in node.assumptions:
            if holds and (broken := first_unmet([holds], variables)):
                error = f'the assumption "{assumption.claim}" is broken: {broken}'
                if assumption.if_false == "ask" and not work.abandons(task.step):
                    message = f'In step "{task.key}", {error}. Approve to go on regardless, or reject to stop.'
                    return work.ask(
                        "review", "assumption", message, task=task.key, call=call.id, details={"reused": reused}
                    )
                return _end(work, task, call, f"assumption:{assumption.if_false}", error, reused)
    return _end(work, task, call, None, None, reused)


def succeed(work: Work, task: Task, call: Call, reused: bool) -> None:
    _end(work, task, call, None, None, reused)


def _end(work: Work, task: Task, call: Call, failure: str | None, error: str | None, reused: bool = False) -> None:
    spec, intent = work.setup.specs.get(call.intent.tool), call.intent
    labels = result_labels(spec, task.step, intent.labels or []) if spec else intent.labels
    if reused:  # this step's own arguments may have come from labelled data
        labels = merge_labels(labels or [], argument_labels(work, work.graph.nodes[task.step]))
    effects = _effects(spec, call.requested, intent.arguments) if spec and spec.effects and not failure else None
    seen = len(work.state.trail)
    state: Any = "failed" if failure else "succeeded"
    end_task(work, TaskEnded(task.key, state, call.id, None, error, failure, effects, labels or None, reused))
    if len(work.state.trail) > seen:
        stop_if_looping(work, intent.tool)


def facts_made(spec: ToolSpec, requested: Json | None, arguments: Json) -> list[Fact]:
    """Where a validator has respelt a term, the fact is recorded in the plan's spelling too."""
    facts = spec.makes(arguments)
    if requested is None or requested is arguments:
        return facts
    return net_effects([*facts, *(fact for fact in spec.makes(arguments | requested) if fact not in facts)])


def _effects(spec: ToolSpec, requested: Json | None, arguments: Json) -> list[Any]:
    return [[fact.holds, *fact.atom] for fact in facts_made(spec, requested, arguments)]


def adopt(work: Work, call: Candidate, record: Json) -> None:
    """The same call has been made under its `once` key: its result, held to the same tests, stands for this one."""
    task, spec, node, result = call.task, call.spec, call.node, record["result"]
    labels = result_labels(spec, task.step, call.labels) or None
    complaint = None if result is None else spec.gives.complaint(result)  # a person may have given no result
    if error := record.get("error") or (complaint and f"its result breaks the tool's schema: {complaint}"):
        return fail(work, task, "result", error, result=result, labels=labels)
    arguments = work.setup.for_conditions(spec.name, call.requested, call.arguments)
    variables = work.variables(result=result, arguments=arguments)
    if broken := first_unmet([*spec.criteria, *node.criteria], variables):
        return fail(work, task, "criteria", broken, result=result, labels=labels)
    for assumption, holds in node.assumptions:
        if holds and (broken := first_unmet([holds], variables)):
            error = f'the assumption "{assumption.claim}" is broken: {broken}'
            return fail(work, task, f"assumption:{assumption.if_false}", error, result=result, labels=labels)
    effects = _effects(spec, call.requested, call.arguments) or None
    ended = TaskEnded(task.key, "succeeded", result=result, effects=effects, labels=labels, reused=True)
    if (own := once.own_call(work, record)) and own.stands:  # so that undoing it accounts for this step too
        ended.call, ended.result, ended.adopted = own.id, None, True
    return end_task(work, ended)


def pursue_unknowns(work: Work) -> None:
    """Each call in doubt goes to the tool's `reconcile` if it has one, and otherwise to a person."""
    state = work.state
    cancelling = state.stopping is not None and state.stopping.reason == "cancelled" and not state.ended
    for call in state.unknown.values():
        if call.id in work.reconciling:
            continue
        spec = work.setup.specs.get(call.intent.tool)
        if spec and spec.can_reconcile and call.intent.undoes is None and call.id not in work.reconciled:
            work.reconciled.add(call.id)
            if not cancelling:
                work.reconciling.add(call.id)
                work.commands.append(Reconcile(call))
                continue
        if call.request is None:
            _ask_whether_it_happened(work, call)


def _ask_whether_it_happened(work: Work, call: Call, more: str = "") -> None:
    intent = call.intent
    what = f"Undoing {intent.tool}" if intent.undoes is not None else intent.tool
    message = f"{what} may or may not have taken effect: {call.error}.{more} Find out, then say which."
    work.ask(
        "unknown_outcome", "unknown", message, task=intent.task, call=call.id, tool=intent.tool,
        arguments=intent.arguments, roles=compensation.roles_of(work, call) or None,
        risk=spec.risk if (spec := work.setup.specs.get(intent.tool)) else None,
        details=None if intent.undoes is None else {"undo": True},
    )  # fmt: skip


def reconciled(work: Work, event: Reconciled) -> None:
    call = work.state.calls[event.call]
    was_unknown = call.status == "unknown"
    work.emit(event)
    work.reconciling.discard(call.id)
    if was_unknown and event.happened is not None:
        settled(work, call, by_person=False)
    elif was_unknown and call.request is None:
        _ask_whether_it_happened(work, call, f" Its reconcile could not tell: {event.error}.")


def settled(work: Work, call: Call, *, by_person: bool) -> None:
    """A call that was in doubt is now known to have happened, or not."""
    once.mark(work, call.intent.once)
    task = call.task
    if call.intent.undoes is not None:
        compensation.undo_ended(work, call, "returned" if call.status == "returned" else "unstarted")
    elif not work.state.waits_for(call):
        return
    elif call.status == "returned":
        verify(work, task, call)
    elif by_person or call.outcome in ("lost", "interrupted"):
        defer(work, task, "resume")
    elif task.redone < MAX_REDOS:
        defer(work, task, "redo", FIRST_BACKOFF * 2**task.redone, call.error)
    else:
        _end(work, task, call, "error", call.error)
        stop(
            work,
            "loop_detected",
            f'Step "{task.key}" failed three times, and never took effect: {call.error}',
            "cleanup",
        )
