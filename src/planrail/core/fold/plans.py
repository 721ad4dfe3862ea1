"""Events that ask for a plan, change it, or make its steps stale."""

from planrail.core import events as e
from planrail.core.fold.shared import on, withdraw_facts, withdraw_request
from planrail.core.state import Delegation, RunState, StaleResult, Task

_WHAT_IS_CALLED = ("tool", "arguments", "for_each")


@on(e.PlannerAsked)
def _planner_asked(state: RunState, event: e.PlannerAsked) -> None:
    state.asked, state.proposal, state.trigger = event, None, None
    state.decisions += 1
    state.replans += event.repair
    state.charge(event.step, "max_decisions", 1)
    state.charge(event.step, "max_replans", event.repair)
    if event.step != state.subject:
        state.subject, state.refusals = event.step, []
    if event.trigger == "idle":
        state.repairs_in_a_row = 0
    state.repairs_in_a_row += event.repair and event.trigger != "refused"
    state.planner_labels = event.labels or []
    if event.failed_plan:
        state.failed_plans.add(event.failed_plan)


@on(e.Decided)
def _decided(state: RunState, event: e.Decided) -> None:
    state.add_usage(usage := event.usage or {})
    if state.asked and state.asked.turn == event.turn:
        state.proposal = event
        state.charge(state.subject, "max_tokens", usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
        if isinstance(event.decision, dict):
            author = state.delegations.get(state.subject or "", state)
            author.notes = event.decision.get("notes", author.notes)
            if event.decision.get("status") == "insufficient_evidence" and author is state:
                state.findings = event.decision.get("output")
            state.candidates += event.decision.get("decision") in ("plan", "patch", "unreadable")


@on(e.ProposalRefused)
def _proposal_refused(state: RunState, event: e.ProposalRefused) -> None:
    state.refusals.append({"decision": state.proposal and state.proposal.decision, "diagnostics": event.diagnostics})
    state.trigger, state.asked, state.proposal = "refused", None, None


@on(e.ProposalTaken)
def _proposal_taken(state: RunState, event: e.ProposalTaken) -> None:
    state.asked = state.asked if event.observed else None
    state.proposal = state.trigger = None
    if event.planner:
        state.trigger, state.refusals = "handoff", []
        if delegation := state.delegations.get(state.subject or ""):
            delegation.planners.append(event.planner)
            delegation.goal, delegation.notes = event.goal, None
        else:
            state.planners.append(event.planner)
            state.delegated_goal, state.notes = event.goal, None


@on(e.PlanAccepted)
def _plan_accepted(state: RunState, event: e.PlanAccepted) -> None:
    proposed = state.asked is not None
    state.plan_version, state.header, state.warnings = event.version, event.header, event.warnings or []
    state.asked, state.proposal, state.refusals, state.amending = None, None, [], None
    state.goal = state.goal or event.header.get("goal", "")
    if proposed:
        for name in event.header.get("inputs", {}).keys() - state.callers_declarations.keys():
            state.planners_declarations.setdefault(name, state.planner_labels)
    else:
        state.callers_declarations = event.header.get("inputs", {})
    for step in (state.steps[id] for id in event.reset or ()):
        if step.state == "succeeded" and not step.proposed:
            state.callers_results.setdefault(step.key, step.result)
    _reset(state, event.reset or [], forget=True)
    _reset(state, event.retry or [], forget=False)
    for id, ancestors in (event.left_behind or {}).items():
        for call in state.steps[id].calls:
            call.rested_on = ancestors
    for id in event.remove or ():
        _drop_step(state, state.steps.pop(id))
        del state.definitions[id]
        state.delegations.pop(id, None)
        state.whole_of.pop(id, None)
    for definition in event.upsert:
        id = definition["id"]
        before = state.definitions.get(id)
        state.definitions[id] = definition
        if "goal" in definition or id in state.delegations:
            _define_open_step(state, id, definition)
        if id not in state.steps:
            state.steps[id] = state.tasks[id] = Task(id, id, event.version, event.version, appended=event.appended)
            state.steps[id].on_change = "redo" if event.again else None
        if before is None or any(before.get(name) != definition.get(name) for name in _WHAT_IS_CALLED):
            state.steps[id].written_in = event.version
        if proposed:
            state.steps[id].proposed, state.steps[id].taint = True, state.planner_labels


def _define_open_step(state: RunState, id: str, definition: e.Json) -> None:
    """One that is put in with no parts starts afresh: new notes, and a full budget."""
    if "parts" not in definition or "planner" not in definition:
        state.delegations.pop(id, None)
    state.whole_of = {part: whole for part, whole in state.whole_of.items() if whole != id}
    state.whole_of |= dict.fromkeys(definition.get("parts", ()), id)
    if "planner" in definition:
        state.delegations.setdefault(id, Delegation(id, [definition["planner"]]))


def _reset(state: RunState, ids: list[str], *, forget: bool) -> None:
    """Puts fresh tasks in the steps' place. `forget` also withdraws their facts, and their results from reuse."""
    if forget:
        withdraw_facts(state, {task for id in ids for task in (state.steps[id], *state.steps[id].units())})
    for id in ids:
        old = state.steps[id]
        _drop_step(state, old)
        fresh = Task(id, id, state.plan_version, old.generation + 1, taint=old.taint, proposed=old.proposed)
        fresh.appended, fresh.calls, fresh.went_stale = old.appended, old.calls, old.went_stale
        fresh.has_twin = old.has_twin or any(task.step != id for call in old.calls for task in call.holders)
        fresh.written_in = old.written_in
        state.steps[id] = state.tasks[id] = fresh
        for call in old.calls if forget else ():
            call.reusable = not call.intent.idempotent and call.intent.side_effects


def _drop_step(state: RunState, step: Task) -> None:
    for task in (step, *(step.items or ())):
        withdraw_request(state, task)
        del state.tasks[task.key]
    for resource in step.reads:
        for readers in state.readers[resource].values():
            readers.discard(step.key)


@on(e.WentStale)
def _went_stale(state: RunState, event: e.WentStale) -> None:
    for step in (state.steps[id] for id in event.steps):
        if step.state == "succeeded" and (since := range(step.ended_in + 1, state.plan_version + 1)):
            state.stale_results.setdefault(step.key, []).append(StaleResult(since, step.result))
    _reset(state, event.steps, forget=True)
    state.refreshes += 1
    for id in event.steps:
        state.steps[id].went_stale = True
