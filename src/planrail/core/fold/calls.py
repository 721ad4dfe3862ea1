"""Events about tasks, their calls and their undoing."""

from planrail import values
from planrail.core import events as e
from planrail.core.call_equality import keys_of
from planrail.core.chat.progress import is_handled
from planrail.core.fold import bodies, conversation, effects
from planrail.core.fold.shared import (
    close_request,
    on,
    set_call_effect,
    set_call_status,
    set_request_status,
    set_task_state,
    settle,
    watch_path,
    why_not_called,
    withdraw_request,
)
from planrail.core.state import ENDED, NO_LABELS, Call, RunState, Task


@on(e.ArgumentsFixed)
def _arguments_fixed(state: RunState, event: e.ArgumentsFixed) -> None:
    task = state.plan.tasks[event.task]
    task.fixed = event
    if task.unedited is None:
        task.unedited = event.requested
    if task.index is not None and event.arguments is not None:
        step = state.plan.step_of(task)
        step.item_by_arguments = step.item_by_arguments or {}
        step.item_by_arguments[values.digest(event.arguments)] = task.key


@on(e.CallStarted)
def _call_started(state: RunState, event: e.CallStarted) -> None:
    task = state.plan.tasks[event.task] if event.undoes is None else state.calls.all[event.undoes].task
    call = Call(event.call, event, task, plan_version=state.plan.version, undo_was_shown=state.plan.undoes_on_failure)
    call.folder, call.at, call.run = state.setup.get("folder"), state.updated, state.started.run
    state.calls.all.append(call)
    state.calls.running[call.id] = call
    if state.conversation:
        conversation.note_start(state, call)
    if event.counts:
        state.calls.to_recount.append(call)
    if event.side_effects:
        state.calls.last_effect = call.id
    if event.approval:
        (approval := state.requests.all[event.approval]).calls.append(call)
        if approval.opened.kind == "approval":
            set_request_status(state, approval, "used")
    if event.undoes is not None:
        state.calls.all[event.undoes].request = None
        return
    call.definition, call.unedited = state.plan.definition_of(task), task.unedited
    if event.resolved and task.fixed:
        call.requested = task.fixed.requested
    if task.is_reopened:
        call.repeats = _attempt_it_repeats(state, task, event.digest)
    if earlier := task.call or call.repeats:
        call.follows_doubt = earlier.follows_doubt or earlier.may_be_in_effect
    if event.side_effects:
        set_call_effect(state, call, "maybe")
    if event.once is not None:
        state.calls.by_once_key.setdefault(event.once, []).append(call)
    state.usage.steps += 1
    if state.planning.delegations:
        state.charge(task.root, "max_steps", 1)
    state.usage.cost += event.cost
    set_task_state(state, task, "running")
    task.call, task.attempts = call, task.attempts + 1
    task.first_started = task.first_started or state.updated
    call.holders.append(task)
    for holder in state.plan.holding(task):
        holder.calls.append(call)


def _attempt_it_repeats(state: RunState, task: Task, digest: str) -> Call | None:
    """The other side may tell a repeat only by its idempotency key."""
    if task.call and task.call.intent.digest == digest:
        return task.call.repeats
    in_doubt = state.calls.doubtful_by_digest.get(digest, {}).values()
    return next((other.repeats or other for other in in_doubt if other.task.key == task.key), None)


@on(e.CallEnded)
def _call_ended(state: RunState, event: e.CallEnded) -> None:
    call = state.calls.all[event.call]
    if event.usage:
        state.usage.add(event.usage)
        state.charge(call.task.root, "max_tokens", event.usage["input_tokens"] + event.usage["output_tokens"])
    if event.changes and call.intent.side_effects:
        effects.note_own_writes(state, call, event.changes)
    call.diff, call.envelope = event.diff or call.diff, event.envelope or call.envelope
    if call.is_open:
        _end_open_call(state, call, event)
    else:
        effects.take_late_report(state, call, event)
    call.may_be_running = event.outcome in e.CUT_OFF and not event.late
    if call.may_be_running:
        state.calls.stragglers.setdefault(call.intent.digest, set()).add(call.id)
    elif state.calls.stragglers:
        state.calls.stragglers.get(call.intent.digest, set()).discard(call.id)


def _end_open_call(state: RunState, call: Call, event: e.CallEnded) -> None:
    intent, returned = call.intent, event.outcome in ("returned", "unstorable")
    call.outcome, call.error, call.raised = event.outcome, event.error, event.raised
    call.was_cut_off |= event.late or event.outcome in e.CUT_OFF
    state.calls.running.pop(call.id, None)
    can_be_repeated = intent.undoes is None and (intent.idempotent or not intent.side_effects)
    # A conversation that is only watched waits for nobody, so its call in doubt has simply failed.
    can_be_repeated |= intent.undoes is None and state.conversation is not None and state.watch_only
    is_reported = event.outcome in e.CLEAN or (event.outcome == "failed_in_doubt" and intent.undoes is None)
    if returned or can_be_repeated or is_reported:
        settle(state, call, returned, event.result)
        effect = effects.effect_of(call, event)
        effects.set_effect(state, call, "maybe" if effect == "no" and call.counts_others else effect)
        if state.calls.doubtful and intent.idempotent and call.may_be_in_effect:
            effects.count_attempts_as_one(state, call)
    else:
        set_call_status(state, call, "unknown")
        state.calls.unknown[call.id] = call
        if state.plan.waits_for(call):
            set_task_state(state, call.task, "unknown")
            call.task.error = event.error
            if state.conversation:
                conversation.note_unknown(state, call)


@on(e.CallReopened)
def _call_reopened(state: RunState, event: e.CallReopened) -> None:
    call = state.calls.unknown[event.call] = state.calls.all[event.call]
    effects.end_doubt(state, call)
    set_call_status(state, call, "unknown")
    call.request = None


@on(e.Reconciled)
def _reconciled(state: RunState, event: e.Reconciled) -> None:
    if event.happened is not None and event.call in state.calls.unknown:
        effects.settle_unknown(state, state.calls.all[event.call], event.happened, event.result)


@on(e.TaskDeferred)
def _task_deferred(state: RunState, event: e.TaskDeferred) -> None:
    task = state.plan.tasks[event.task]
    set_task_state(state, task, "pending")
    task.not_before, task.error = event.until, event.error
    if event.why == "retry":
        task.retries += 1
    elif event.why == "redo":
        task.redone += 1
    elif event.why == "changed":
        task.on_change = "redo"


@on(e.TaskEnded)
def _task_ended(state: RunState, event: e.TaskEnded) -> None:
    task = state.plan.tasks[event.task]
    if task.request:
        withdraw_request(state, task, _why_it_ended(state, event))
    set_task_state(state, task, event.state)
    task.error, task.failure, task.result, task.note = event.error, event.failure, event.result, event.note
    task.labels, task.ended_in, task.raised = event.labels or NO_LABELS, state.plan.version, event.raised
    for holds, *atom in event.effects or ():
        state.facts.report(task, tuple(atom), holds)
    if task.items is not None and event.state == "succeeded":
        task.result = [item.result for item in task.items if item.state != "failed"]
    elif task.items or task.body:
        bodies.close_what_is_inside(state, task)
    if event.call is not None:
        _take_call(state, task, state.calls.all[event.call], event)
    if state.conversation:
        conversation.note_end(state, task, event)


def _why_it_ended(state: RunState, event: e.TaskEnded) -> str:
    if event.state == "succeeded":
        return event.note or "an equal call had been made already, and its step took that result"
    if event.state == "failed":
        return event.error or "its step failed"
    return why_not_called(state, event.error or f"its step was {event.state}")


def _take_call(state: RunState, task: Task, call: Call, event: e.TaskEnded) -> None:
    step, tool, failures = state.plan.step_of(task), call.intent.tool, state.usage.failures
    task.call, task.result, task.raised = call, call.result, call.raised
    call.passed = call.passed or event.state == "succeeded"
    if event.reused:
        call.reused_by += (task.written_in,)
        call.holders.append(task)
        for holder in state.plan.holding(task):
            if call not in holder.calls:
                holder.calls.append(call)
    elif event.state == "succeeded":
        failures[tool] = 0
    elif event.state != "cancelled" and not (state.plan.goes_on_without(task) or is_handled(state, task)):
        failures[tool] = failures.get(tool, 0) + 1
    is_kept = step.stale_answer == "keep" or task.on_change == "keep" or event.adopted
    if call.intent.versions and not is_kept:
        _note_reads(state, step, call, call.intent.versions)
    if state.planning.planners and "poll" not in state.plan.definition_of(step):  # noqa: SIM102
        if step.appended or not event.reused:
            _note_for_loops(state, task, call, event)


def _note_reads(state: RunState, step: Task, call: Call, versions: dict[str, str]) -> None:
    readers = state.resources.readers
    for resource, version in versions.items():
        before, after = (call.changes or {}).get(resource, (None, None))
        seen_as = after if after and before == version else version
        if resource not in readers:
            watch_path(state, resource)
        readers.setdefault(resource, {}).setdefault(seen_as, set()).add(step.key)
        for holder in state.plan.holding(step):
            holder.reads[resource] = None


def _note_for_loops(state: RunState, task: Task, call: Call, event: e.TaskEnded) -> None:
    """A loop is a planner asking again for the same thing: equal calls within one plan are not one."""
    content = keys_of(call)[0] if call.intent.resolved else call.intent.digest  # whatever ids were generated
    seen = state.loops.outcomes.setdefault(content, [])
    if not seen or seen[-1][0] != task.version:
        outcome = [event.state, call.result, event.error]
        seen.append((task.version, outcome))
        state.loops.trail.append((content, outcome))


@on(e.UndoQueued)
def _undo_queued(state: RunState, event: e.UndoQueued) -> None:
    state.undo.queue, state.undo.cause = sorted(event.calls), event.cause
    for call in (state.calls.all[id] for id in event.calls):
        if event.cause == "revision":
            state.calls.superseded.append(call)
        elif call.reusable:
            state.calls.set_aside.append(call)
        call.reusable = False


@on(e.UndoEnded)
def _undo_ended(state: RunState, event: e.UndoEnded) -> None:
    call = state.calls.all[event.call]
    if call.request and call.request.status == "open":
        close_request(state, call.request, "withdrawn")
    call.request = None
    if not event.done:
        state.undo.queue = []
        return
    if state.undo.queue[-1:] == [call.id]:
        state.undo.queue.pop()
    if state.undo.cause == "rollback" and call.may_be_in_effect:
        state.undo.rollbacks[-1].undone.append(call)
    effects.set_effect(state, call, "undone")
    holders = state.plan.holders_of(call)
    state.facts.withdraw(holders)
    if state.conversation:
        state.conversation.chat.untold.append(call.task)
    for task in holders:
        set_task_state(state, task, "compensated")
        for holder in state.plan.holding(task):
            if holder.state in ENDED and holder is not task and not any(it.is_in_effect for it in holder.calls):
                set_task_state(state, holder, "compensated")
