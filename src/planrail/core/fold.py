"""Applies events to a run's state. It decides nothing, so a journal can be read with no tools and no policy."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from planrail import values
from planrail.core import events as e
from planrail.core.state import ENDED, Call, Request, RunState, Task
from planrail.plans.facts import Atom, parse_fact

E = TypeVar("E", bound=e.Event)
_APPLY: dict[type, Callable[[RunState, Any], None]] = {}


def fold(turns: Iterable[e.Turn], waiting: Iterable[e.Event] = ()) -> RunState:
    """`waiting` holds what people have sent and no driver has taken up yet."""
    state = RunState()
    for turn in turns:
        begin_turn(state, turn.at, turn.events[0])
        for event in turn.events:
            apply(state, event)
    for event in waiting:
        apply(state, event)
    return state


def begin_turn(state: RunState, at: float, first: e.Event) -> None:
    if state.clock is not None and type(first) is not e.Resumed:  # time with no driver is not counted
        state.seconds += max(0, at - state.clock)
    state.clock = None if state.ended else at
    state.updated = at


def apply(state: RunState, event: e.Event) -> None:
    _APPLY[type(event)](state, event)


def call_digest(tool: str | None, version: str | None, arguments: Any) -> str:
    return values.digest([tool, version, arguments])


def _on(kind: type[E]) -> Callable[[Callable[[RunState, E], None]], None]:
    return lambda function: _APPLY.__setitem__(kind, function)


# The run


@_on(e.RunStarted)
def _run_started(state: RunState, event: e.RunStarted) -> None:
    state.started, state.created = event, state.updated
    state.goal, state.planner = event.goal, event.planner
    state.inputs, state.achieve = dict(event.inputs or {}), list(event.achieve or ())
    for fact in map(parse_fact, event.facts or ()):
        _set_fact(state, None, fact.atom, fact.holds)
    if event.plan is not None:
        state.proposal = e.Decided(0, {"decision": "plan", "plan": event.plan})


@_on(e.Resumed)
def _resumed(state: RunState, event: e.Resumed) -> None:
    state.setup |= event.setup or {}
    state.paused, state.phase = False, "executing"


@_on(e.Interrupted)
def _interrupted(state: RunState, event: e.Interrupted) -> None:
    state.paused, state.phase = True, "pending"


@_on(e.Waiting)
def _waiting(state: RunState, event: e.Waiting) -> None:
    state.phase, state.clock = "waiting_human", None


@_on(e.Stopping)
def _stopping(state: RunState, event: e.Stopping) -> None:
    state.stopping, state.asked, state.proposal, state.amending = event, None, None, None


@_on(e.RunEnded)
def _run_ended(state: RunState, event: e.RunEnded) -> None:
    state.ended, state.clock, state.asked, state.proposal = event, None, None, None


@_on(e.BudgetRaised)
def _budget_raised(state: RunState, event: e.BudgetRaised) -> None:
    state.raised |= event.limits


@_on(e.Amended)
def _amended(state: RunState, event: e.Amended) -> None:
    if state.ended or state.stopping:
        return
    state.raised |= event.budget or {}
    if state.planner is None:
        return
    state.asked, state.proposal, state.amending = None, None, state.amending or "amendment"
    state.refusals, state.failed_plans, state.repairs_in_a_row = [], set(), 0
    if event.constraint:
        state.constraints.append(event.constraint)
    if event.goal is not None or event.achieve is not None:
        state.amending, state.goal = "new_goal", event.goal or ", ".join(event.achieve or ())
        state.achieve, state.delegated_goal = list(event.achieve or ()), None


@_on(e.CancelRequested)
def _cancel_requested(state: RunState, event: e.CancelRequested) -> None:
    state.cancelled = not state.ended


def _only_recorded(state: RunState, event: e.Event) -> None:
    pass


for _kind in (e.Prepared, e.RollbackRequested, e.Woke):
    _APPLY[_kind] = _only_recorded


# Planning


@_on(e.PlannerAsked)
def _planner_asked(state: RunState, event: e.PlannerAsked) -> None:
    state.asked, state.proposal, state.trigger = event, None, None
    state.decisions += 1
    state.replans += event.repair
    if event.trigger == "idle":
        state.repairs_in_a_row = 0
    state.repairs_in_a_row += event.repair and event.trigger != "refused"
    state.planner_labels = event.labels or []
    if event.failed_plan:
        state.failed_plans.add(event.failed_plan)


@_on(e.Decided)
def _decided(state: RunState, event: e.Decided) -> None:
    for name, amount in (event.usage or {}).items():
        state.usage[name] = state.usage.get(name, 0) + amount
    state.cost += (event.usage or {}).get("cost", 0)
    if state.asked and state.asked.turn == event.turn:
        state.proposal = event
        if isinstance(event.decision, dict):
            state.notes = event.decision.get("notes", state.notes)
            if event.decision.get("status") == "insufficient_evidence":
                state.findings = event.decision.get("output")
            state.candidates += event.decision.get("decision") in ("plan", "patch", "unreadable")


@_on(e.ProposalRefused)
def _proposal_refused(state: RunState, event: e.ProposalRefused) -> None:
    state.refusals.append({"decision": state.proposal and state.proposal.decision, "diagnostics": event.diagnostics})
    state.trigger, state.asked, state.proposal = "refused", None, None


@_on(e.ProposalTaken)
def _proposal_taken(state: RunState, event: e.ProposalTaken) -> None:
    state.asked = state.proposal = None
    if event.planner:
        state.planner, state.delegated_goal, state.trigger = event.planner, event.goal, "handoff"
        state.notes, state.refusals = None, []


@_on(e.PlanAccepted)
def _plan_accepted(state: RunState, event: e.PlanAccepted) -> None:
    proposed = state.asked is not None
    state.plan_version, state.header, state.warnings = event.version, event.header, event.warnings or []
    state.asked, state.proposal, state.refusals, state.amending = None, None, [], None
    state.goal = state.goal or event.header.get("goal", "")
    _reset(state, event.reset or [], forget=True)
    _reset(state, event.retry or [], forget=False)
    for id, ancestors in (event.left_behind or {}).items():
        for call in state.steps[id].calls:
            call.rested_on = ancestors
    for id in event.remove or ():
        _drop_step(state, state.steps.pop(id))
        del state.definitions[id]
    for definition in event.upsert:
        id = definition["id"]
        state.definitions[id] = definition
        if id not in state.steps:
            state.steps[id] = state.tasks[id] = Task(id, id, event.version, event.version, appended=event.appended)
        if proposed:
            state.steps[id].proposed, state.steps[id].taint = True, state.planner_labels


def _reset(state: RunState, ids: list[str], *, forget: bool) -> None:
    """Puts fresh tasks in the steps' place. `forget` also withdraws their facts, and their results from reuse."""
    if forget:
        _withdraw_facts(state, {task for id in ids for task in (state.steps[id], *state.steps[id].units())})
    for id in ids:
        old = state.steps[id]
        _drop_step(state, old)
        fresh = Task(id, id, state.plan_version, old.generation + 1, taint=old.taint, proposed=old.proposed)
        fresh.appended, fresh.calls = old.appended, old.calls
        fresh.has_twin = old.has_twin or any(task.step != id for call in old.calls for task in call.holders)
        state.steps[id] = state.tasks[id] = fresh
        for call in old.calls if forget else ():
            call.reusable = not call.intent.idempotent and call.intent.side_effects


def _drop_step(state: RunState, step: Task) -> None:
    for task in (step, *(step.items or ())):
        _withdraw_request(state, task)
        del state.tasks[task.key]
    for resource in step.reads:
        for readers in state.readers[resource].values():
            readers.discard(step.key)


@_on(e.WentStale)
def _went_stale(state: RunState, event: e.WentStale) -> None:
    _reset(state, event.steps, forget=True)
    state.refreshes += 1
    for id in event.steps:
        state.steps[id].went_stale = True


# Facts


def _set_fact(state: RunState, source: Task | None, atom: Atom, holds: bool) -> None:
    state.fact_log.append((source, atom, holds))
    state.fact_sources[atom] = source
    (state.facts.add if holds else state.facts.discard)(atom)


def _withdraw_facts(state: RunState, tasks: set[Task]) -> None:
    if tasks and any(entry[0] in tasks for entry in state.fact_log):
        state.facts = state.facts_without(tasks)
        state.fact_log = [entry for entry in state.fact_log if entry[0] not in tasks]
        state.fact_sources = {atom: source for source, atom, _ in state.fact_log}


@_on(e.FactsObserved)
def _facts_observed(state: RunState, event: e.FactsObserved) -> None:
    for fact in map(parse_fact, event.facts):
        _set_fact(state, None, fact.atom, fact.holds)


# Tasks and calls


@_on(e.ItemsListed)
def _items_listed(state: RunState, event: e.ItemsListed) -> None:
    step = state.steps[event.step]
    step.items = [Task(f"{step.key}[{n}]", step.key, step.version, step.generation, n) for n in range(event.count)]
    for item in step.items:
        item.has_twin = step.has_twin
    step.state = "running"
    state.tasks |= {item.key: item for item in step.items}


@_on(e.CallStarted)
def _call_started(state: RunState, event: e.CallStarted) -> None:
    task = state.tasks[event.task] if event.undoes is None else state.calls[event.undoes].task
    call = Call(event, task, state.plan_version, state.header.get("on_failure") == "compensate")
    state.calls.append(call)
    state.running[call.id] = call
    if event.side_effects:
        state.last_effect = call.id
    if event.approval and state.requests[event.approval].opened.kind == "approval":
        state.requests[event.approval].status = "used"
    if event.undoes is not None:
        state.calls[event.undoes].request = None
        return
    state.steps_used += 1
    state.cost += event.cost
    task.call, task.state, task.attempts = call, "running", task.attempts + 1
    task.first_started = task.first_started or state.updated
    call.holders.append(task)
    state.steps[task.step].calls.append(call)


@_on(e.CallEnded)
def _call_ended(state: RunState, event: e.CallEnded) -> None:
    call = state.calls[event.call]
    returned = event.outcome in ("returned", "unstorable")
    _note_own_writes(state, call, event.changes)
    call.diff = event.diff or call.diff
    if not call.is_open:  # late: it changes nothing newer, but what took effect can still be undone
        if returned and call.intent.side_effects and not call.took_effect:
            call.took_effect, call.result = True, event.result
        return
    call.outcome, call.error = event.outcome, event.error
    call.was_cut_off |= event.outcome in ("lost", "timeout", "interrupted")
    state.running.pop(call.id, None)
    harmless = call.intent.undoes is None and (call.intent.idempotent or not call.intent.side_effects)
    if returned or harmless or event.outcome in e.CLEAN:
        _settle(state, call, returned, event.result)
        call.took_effect |= bool(call.intent.snapshots and event.changes)
    else:
        call.status = "unknown"
        state.unknown[call.id] = call
        if state.is_current(call):
            call.task.state, call.task.error = "unknown", event.error


@_on(e.Reconciled)
def _reconciled(state: RunState, event: e.Reconciled) -> None:
    if event.happened is not None and event.call in state.unknown:
        _settle(state, state.calls[event.call], event.happened, event.result)


def _settle(state: RunState, call: Call, returned: bool, result: Any) -> None:
    state.unknown.pop(call.id, None)
    if call.request and call.request.status == "open":
        _close(state, call.request, "settled: the call's outcome is known")
    call.status, call.ended_before = "returned" if returned else "failed", len(state.calls)
    if call.intent.writes:
        state.writers.append(call)
    if returned and call.intent.undoes is None:
        call.result, call.took_effect = result, call.intent.side_effects
        state.returned.setdefault(call.intent.digest, []).append(call)


def _note_own_writes(state: RunState, call: Call, changes: dict[str, list[str]] | None) -> None:
    """A step that read what the run then wrote itself is not stale."""
    if changes and call.intent.side_effects:
        call.changes = changes
        for resource, (before, after) in changes.items():
            seen = state.readers.get(resource, {})
            if before in seen:
                smaller, larger = sorted([seen.pop(before), seen.pop(after, set())], key=len)
                larger |= smaller
                seen[after] = larger


@_on(e.TaskDeferred)
def _task_deferred(state: RunState, event: e.TaskDeferred) -> None:
    task = state.tasks[event.task]
    task.state, task.not_before, task.error = "pending", event.until, event.error
    task.retries += event.why == "retry"
    task.redone += event.why == "redo"


@_on(e.TaskEnded)
def _task_ended(state: RunState, event: e.TaskEnded) -> None:
    task = state.tasks[event.task]
    _withdraw_request(state, task)
    task.state, task.error, task.failure, task.result = event.state, event.error, event.failure, event.result
    task.labels = event.labels or []
    for holds, *atom in event.effects or ():
        _set_fact(state, task, tuple(atom), holds)
    if task.items is not None and event.state == "succeeded":
        task.result = [item.result for item in task.items]
    if event.call is not None:
        _take_call(state, task, state.calls[event.call], event)


def _take_call(state: RunState, task: Task, call: Call, event: e.TaskEnded) -> None:
    step, intent = state.steps[task.step], call.intent
    task.call, task.result = call, call.result
    call.passed = call.passed or event.state == "succeeded"
    if event.reused:
        call.reused_in = state.plan_version
        call.holders.append(task)
        if call not in step.calls:
            step.calls.append(call)
    elif event.state != "cancelled":
        state.failures[intent.tool] = 0 if event.state == "succeeded" else state.failures.get(intent.tool, 0) + 1
    for resource, version in (intent.versions or {}).items() if step.stale_answer != "keep" else ():
        before, after = (call.changes or {}).get(resource, (None, None))
        seen_as = after if after and before == version else version
        state.readers.setdefault(resource, {}).setdefault(seen_as, set()).add(step.key)
        step.reads[resource] = None
    # A loop is a planner asking again for the same thing: equal calls within one plan are not one.
    if state.planner and "poll" not in state.definitions[step.key] and (step.appended or not event.reused):
        seen = state.outcomes.setdefault(intent.digest, [])
        if not seen or seen[-1][0] != task.version:
            seen.append((task.version, outcome := [event.state, call.result, event.error]))
            state.trail.append((intent.digest, outcome))


@_on(e.UndoQueued)
def _undo_queued(state: RunState, event: e.UndoQueued) -> None:
    state.undo_queue, state.undo_cause = sorted(event.calls), event.cause
    for id in event.calls:
        state.calls[id].reusable = False


@_on(e.UndoEnded)
def _undo_ended(state: RunState, event: e.UndoEnded) -> None:
    call = state.calls[event.call]
    if call.request and call.request.status == "open":
        _close(state, call.request, "withdrawn")
    call.request = None
    if not event.done:
        state.undo_queue = []
        return
    if state.undo_queue[-1:] == [call.id]:
        state.undo_queue.pop()
    for same in (
        state.returned.get(call.intent.digest, ()) if call.intent.idempotent and not call.intent.snapshots else ()
    ):
        same.undone = True  # equal idempotent calls made one effect between them
    call.undone = True
    holders = {task for task in call.holders if task.call is call and state.tasks.get(task.key) is task}
    _withdraw_facts(state, holders)
    for task in holders:
        task.state = "compensated"
        step = state.steps[task.step]
        if step.state in ENDED and step is not task and not any(other.stands for other in step.calls):
            step.state = "compensated"


# Requests


@_on(e.RequestOpened)
def _request_opened(state: RunState, event: e.RequestOpened) -> None:
    request = Request(event, state.updated, event.arguments, list(event.carried or ()))
    state.requests[event.id] = state.open_requests[event.id] = request
    if event.topic in ("call", "stale", "assumption") and event.task:
        task = state.tasks[event.task]
        task.request, task.state = request, "waiting_human"
        if event.topic == "call":
            state.last_approval[task.key] = request
    elif event.call is not None:
        state.calls[event.call].request = request


@_on(e.RequestClosed)
def _request_closed(state: RunState, event: e.RequestClosed) -> None:
    _close(state, state.requests[event.id], event.why)


def _close(state: RunState, request: Request, status: str) -> None:
    request.status = status
    state.open_requests.pop(request.id, None)
    if state.phase == "waiting_human" and not state.open_requests:
        state.phase = "pending"
    task = state.tasks.get(request.opened.task or "")
    if task and task.request is request and task.state == "waiting_human":
        task.state = "pending"


def _withdraw_request(state: RunState, task: Task) -> None:
    if task.request and task.request.status in ("open", "granted", "edited"):
        _close(state, task.request, "void: its step was changed, stopped or made stale")


@_on(e.Answered)
def _answered(state: RunState, event: e.Answered) -> None:
    request = state.open_requests.get(event.request)
    if request is None:
        return
    opened = request.opened
    state.refreshes = 0
    if event.verdict == "reject":
        _close(state, request, f"rejected by {event.by}")
        if opened.topic == "call":
            why = f"{event.by} rejected it" + (f": {event.comment}" if event.comment else "")
            state.rejected[call_digest(opened.tool, opened.version, request.arguments)] = why
    elif opened.kind in ("approval", "plan_approval"):
        _approved(state, request, event)
    else:
        _close(state, request, f"answered by {event.by}")
        _take_answer(state, opened, event)


def _approved(state: RunState, request: Request, event: e.Answered) -> None:
    opened, approval = request.opened, {"by": event.by, "roles": event.roles or [], "at": event.at}
    if event.edits and opened.task:
        task = state.tasks[opened.task]
        task.edits = {**(task.edits or {}), **event.edits}
        request.arguments, request.approvals = {**(request.arguments or {}), **event.edits}, []
    request.approvals.append(approval)
    held = {role for approval in request.approvals for role in approval["roles"]}
    if len(request.approvals) >= opened.approvers and held >= set(opened.roles or ()):
        _close(state, request, "granted")
        if opened.kind == "plan_approval":
            state.plan_approval = request
            state.approved_calls |= set((opened.details or {})["shown"])
    elif event.edits:
        _close(state, request, "edited")  # a second approver must see the new arguments under a new id


def _take_answer(state: RunState, opened: e.RequestOpened, event: e.Answered) -> None:
    if opened.topic in ("question", "planner"):
        answer = event.value if event.verdict == "answer" else event.comment or "approved"
        state.answers.append({"question": opened.message, "answer": answer, "by": event.by})
        if name := (opened.details or {}).get("input"):
            state.inputs[name] = answer
        state.trigger, state.failed_plans, state.refusals = state.trigger or "answer", set(), []
    elif opened.topic == "unknown" and opened.call is not None:
        _settle(state, state.calls[opened.call], event.verdict == "happened", event.value)
    elif opened.topic == "stale" and opened.task:
        step = state.steps[opened.task]
        step.stale_answer = "redo" if event.value == "redo" else "keep"
        for call in step.calls if step.stale_answer == "redo" else ():
            call.reusable = False
