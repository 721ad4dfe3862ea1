"""Events that ask for a plan, change it, or make its steps stale."""

from planrail.core import events as e
from planrail.core.fold.shared import on, withdraw_request
from planrail.core.state import Delegation, RunState, StaleResult, Task

_WHAT_IS_CALLED = ("tool", "arguments", "for_each")


@on(e.PlannerAsked)
def _planner_asked(state: RunState, event: e.PlannerAsked) -> None:
    state.planning.asked, state.planning.proposal, state.planning.trigger = event, None, None
    state.usage.decisions += 1
    state.usage.replans += event.repair
    state.charge(event.step, "max_decisions", 1)
    state.charge(event.step, "max_replans", event.repair)
    if event.step != state.planning.subject:
        state.planning.subject, state.planning.refusals = event.step, []
    if event.trigger == "idle":
        state.planning.repairs_in_a_row = 0
    state.planning.repairs_in_a_row += event.repair and event.trigger != "refused"
    state.planning.labels_seen = event.labels or []
    if event.failed_plan:
        state.planning.failed_plans.add(event.failed_plan)


@on(e.Decided)
def _decided(state: RunState, event: e.Decided) -> None:
    state.usage.add(usage := event.usage or {})
    if state.planning.asked and state.planning.asked.turn == event.turn:
        state.planning.proposal = event
        state.charge(state.planning.subject, "max_tokens", usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
        if isinstance(event.decision, dict):
            author = state.planning.delegations.get(state.planning.subject or "", state.planning)
            author.notes = event.decision.get("notes", author.notes)
            if event.decision.get("status") == "insufficient_evidence" and author is state.planning:
                state.planning.findings = event.decision.get("output")
            state.usage.candidates += event.decision.get("decision") in ("plan", "patch", "unreadable")


@on(e.ProposalRefused)
def _proposal_refused(state: RunState, event: e.ProposalRefused) -> None:
    state.planning.refusals.append(
        {"decision": state.planning.proposal and state.planning.proposal.decision, "diagnostics": event.diagnostics}
    )
    state.planning.trigger, state.planning.asked, state.planning.proposal = "refused", None, None


@on(e.ProposalTaken)
def _proposal_taken(state: RunState, event: e.ProposalTaken) -> None:
    state.planning.asked = state.planning.asked if event.observed else None
    state.planning.proposal = state.planning.trigger = None
    if event.planner:
        state.planning.trigger, state.planning.refusals = "handoff", []
        if delegation := state.planning.delegations.get(state.planning.subject or ""):
            delegation.planners.append(event.planner)
            delegation.goal, delegation.notes = event.goal, None
        else:
            state.planning.planners.append(event.planner)
            state.planning.delegated_goal, state.planning.notes = event.goal, None


@on(e.PlanAccepted)
def _plan_accepted(state: RunState, event: e.PlanAccepted) -> None:
    proposed = state.planning.asked is not None
    state.plan.version, state.plan.header, state.plan.warnings = event.version, event.header, event.warnings or []
    state.planning.asked, state.planning.proposal, state.planning.refusals, state.planning.amending = (
        None,
        None,
        [],
        None,
    )
    state.objective.goal = state.objective.goal or event.header.get("goal", "")
    if proposed:
        for name in event.header.get("inputs", {}).keys() - state.plan.callers_declarations.keys():
            state.plan.planners_declarations.setdefault(name, state.planning.labels_seen)
    else:
        state.plan.callers_declarations = event.header.get("inputs", {})
    for step in (state.plan.steps[id] for id in event.reset or ()):
        if step.state == "succeeded" and not step.proposed:
            state.plan.callers_results.setdefault(step.key, step.result)
    _reset(state, event.reset or [], forget=True)
    _reset(state, event.retry or [], forget=False)
    for id, ancestors in (event.left_behind or {}).items():
        for call in state.plan.steps[id].calls:
            call.rested_on = ancestors
    for id in event.remove or ():
        _drop_step(state, state.plan.steps.pop(id))
        del state.plan.definitions[id]
        state.planning.delegations.pop(id, None)
        state.plan.whole_of.pop(id, None)
    for definition in event.upsert:
        id = definition["id"]
        before = state.plan.definitions.get(id)
        state.plan.definitions[id] = definition
        if "goal" in definition or id in state.planning.delegations:
            _define_open_step(state, id, definition)
        if id not in state.plan.steps:
            state.plan.steps[id] = state.plan.tasks[id] = Task(
                id, id, event.version, event.version, appended=event.appended
            )
            state.plan.steps[id].on_change = "redo" if event.again else None
        if before is None or any(before.get(name) != definition.get(name) for name in _WHAT_IS_CALLED):
            state.plan.steps[id].written_in = event.version
        if proposed:
            state.plan.steps[id].proposed, state.plan.steps[id].taint = True, state.planning.labels_seen


def _define_open_step(state: RunState, id: str, definition: e.Json) -> None:
    """One that is put in with no parts starts afresh: new notes, and a full budget."""
    if "parts" not in definition or "planner" not in definition:
        state.planning.delegations.pop(id, None)
    state.plan.whole_of = {part: whole for part, whole in state.plan.whole_of.items() if whole != id}
    state.plan.whole_of |= dict.fromkeys(definition.get("parts", ()), id)
    if "planner" in definition:
        state.planning.delegations.setdefault(id, Delegation(id, [definition["planner"]]))


def _reset(state: RunState, ids: list[str], *, forget: bool) -> None:
    """Puts fresh tasks in the steps' place. `forget` also withdraws their facts, and their results from reuse."""
    if forget:
        state.facts.withdraw({task for id in ids for task in (state.plan.steps[id], *state.plan.steps[id].units())})
    for id in ids:
        old = state.plan.steps[id]
        _drop_step(state, old)
        fresh = Task(id, id, state.plan.version, old.generation + 1, taint=old.taint, proposed=old.proposed)
        fresh.appended, fresh.calls, fresh.went_stale = old.appended, old.calls, old.went_stale
        fresh.shares_call = old.shares_call or any(task.step != id for call in old.calls for task in call.holders)
        fresh.written_in = old.written_in
        state.plan.steps[id] = state.plan.tasks[id] = fresh
        for call in old.calls if forget else ():
            call.reusable = not call.intent.idempotent and call.intent.side_effects


def _drop_step(state: RunState, step: Task) -> None:
    for task in (step, *(step.items or ())):
        withdraw_request(state, task)
        del state.plan.tasks[task.key]
    for resource in step.reads:
        for readers in state.resources.readers[resource].values():
            readers.discard(step.key)


@on(e.WentStale)
def _went_stale(state: RunState, event: e.WentStale) -> None:
    for step in (state.plan.steps[id] for id in event.steps):
        if step.state == "succeeded" and (since := range(step.ended_in + 1, state.plan.version + 1)):
            state.resources.stale_results.setdefault(step.key, []).append(StaleResult(since, step.result))
    _reset(state, event.steps, forget=True)
    state.resources.refreshes += 1
    for id in event.steps:
        state.plan.steps[id].went_stale = True
