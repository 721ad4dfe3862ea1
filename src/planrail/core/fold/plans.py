"""Events that ask for a plan, change it, or make its steps stale."""

from planrail.core import events as e
from planrail.core.fold import bodies, chat
from planrail.core.fold.shared import on
from planrail.core.state import Delegation, RunState, StaleResult, Task
from planrail.core.state.planning import LastDecision, Transcript
from planrail.text import listed
from planrail.tools.resources import display

_WHAT_IS_CALLED = ("tool", "arguments", "for_each", "ask", "steps", "plan", "repeat")


@on(e.PlannerAsked)
def _planner_asked(state: RunState, event: e.PlannerAsked) -> None:
    planning = state.planning
    planning.asked, planning.proposal, planning.trigger = event, None, None
    planning.labels_seen = event.labels or []
    state.usage.decisions += 1
    state.charge(event.step, "max_decisions", 1)
    if event.step != planning.subject:
        planning.subject, planning.refusals = event.step, []
    if event.trigger == "idle":
        planning.repairs_in_a_row = 0
    if event.repair:
        state.usage.replans += 1
        state.charge(event.step, "max_replans", 1)
        if event.trigger != "refused":
            planning.repairs_in_a_row += 1
    if event.failed_plan:
        planning.failed_plans.add(event.failed_plan)
    if state.conversation:
        chat.note_question(state)


def _note_verdict(state: RunState, last: LastDecision) -> None:
    if transcript := state.planning.transcript_for(state.planning.subject):
        transcript.last = last


@on(e.Decided)
def _decided(state: RunState, event: e.Decided) -> None:
    planning, usage = state.planning, event.usage or {}
    state.usage.add(usage)
    if planning.asked is None or planning.asked.turn != event.turn:
        return
    planning.proposal = event
    state.charge(planning.subject, "max_tokens", usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
    if event.messages and (transcript := planning.transcript_for(planning.subject)):
        transcript.entries += event.messages
        transcript.last = None
        if state.conversation:
            chat.note_told(state)
    if isinstance(event.decision, dict):
        author = planning.delegations.get(planning.subject or "", planning)
        author.notes = event.decision.get("notes", author.notes)
        if event.decision.get("status") == "insufficient_evidence" and author is planning:
            planning.findings = event.decision.get("output")
        if event.decision.get("decision") in ("plan", "patch", "unreadable"):
            state.usage.candidates += 1


@on(e.ProposalRefused)
def _proposal_refused(state: RunState, event: e.ProposalRefused) -> None:
    planning = state.planning
    decision = planning.proposal and planning.proposal.decision
    planning.refusals.append({"decision": decision, "diagnostics": event.diagnostics})
    planning.trigger, planning.asked, planning.proposal = "refused", None, None
    _note_verdict(state, LastDecision("refused"))


@on(e.ProposalTaken)
def _proposal_taken(state: RunState, event: e.ProposalTaken) -> None:
    planning = state.planning
    planning.proposal = planning.trigger = None
    if event.observed:
        _note_verdict(state, LastDecision("observed"))
    else:
        planning.asked = None
    if event.planner:
        planning.trigger, planning.refusals = "handoff", []
        if delegation := planning.delegations.get(planning.subject or ""):
            delegation.planners.append(event.planner)
            delegation.goal, delegation.notes, delegation.transcript = event.goal, None, Transcript()
        else:
            planning.planners.append(event.planner)
            planning.delegated_goal, planning.notes, planning.transcript = event.goal, None, Transcript()


@on(e.PlanAccepted)
def _plan_accepted(state: RunState, event: e.PlanAccepted) -> None:
    plan, planning = state.plan, state.planning
    is_proposed = planning.asked is not None  # by a planner, and not by the caller
    plan.version, plan.header, plan.warnings = event.version, event.header, event.warnings or []
    planning.asked = planning.proposal = planning.amending = None
    planning.refusals = []
    state.objective.goal = state.objective.goal or event.header.get("goal", "")
    if is_proposed:
        for name in event.header.get("inputs", {}).keys() - plan.callers_declarations.keys():
            plan.planners_declarations.setdefault(name, planning.labels_seen)
    else:
        plan.callers_declarations = event.header.get("inputs", {})
    for step in (plan.steps[id] for id in event.reset or ()):
        if step.state == "succeeded" and not step.proposed:
            plan.callers_results.setdefault(step.key, step.result)
    bodies.reset(state, event.reset or [], "the plan was revised")
    for id in event.retry or ():
        bodies.reopen(state, plan.steps[id], is_retry=False)
    for id, ancestors in (event.left_behind or {}).items():
        for call in plan.steps[id].calls:
            call.rested_on = ancestors
    for id in event.remove or ():
        bodies.drop_step(state, plan.steps.pop(id), "its step was removed from the plan")
        del plan.definitions[id]
        planning.delegations.pop(id, None)
        plan.whole_of.pop(id, None)
    if is_proposed:
        added = tuple(definition["id"] for definition in event.upsert if definition["id"] not in plan.steps)
        _note_verdict(state, LastDecision("calls" if event.appended else "plan", added))
    for definition in event.upsert:
        step = _define_step(state, definition, event)
        if is_proposed:
            step.proposed, step.taint = True, planning.labels_seen


def _define_step(state: RunState, definition: e.Json, event: e.PlanAccepted) -> Task:
    plan, id = state.plan, definition["id"]
    before = plan.definitions.get(id)
    plan.definitions[id] = definition
    if "goal" in definition or id in state.planning.delegations:
        _define_open_step(state, id, definition)
    if (step := plan.steps.get(id)) is None:
        step = plan.steps[id] = plan.tasks[id] = Task(id, id, event.version, generation=event.version)
        step.appended, step.on_change = event.appended, "redo" if event.again else None
    if before is None or any(before.get(name) != definition.get(name) for name in _WHAT_IS_CALLED):
        step.written_in = event.version
    return step


def _define_open_step(state: RunState, id: str, definition: e.Json) -> None:
    """One that is put in with no parts starts afresh: new notes, and a full budget."""
    if "parts" not in definition or "planner" not in definition:
        state.planning.delegations.pop(id, None)
    state.plan.whole_of = {part: whole for part, whole in state.plan.whole_of.items() if whole != id}
    state.plan.whole_of |= dict.fromkeys(definition.get("parts", ()), id)
    if "planner" in definition:
        state.planning.delegations.setdefault(id, Delegation(id, [definition["planner"]]))


@on(e.WentStale)
def _went_stale(state: RunState, event: e.WentStale) -> None:
    for step in (state.plan.steps[id] for id in event.steps if id in state.plan.steps):
        if step.state == "succeeded" and (since := range(step.ended_in + 1, state.plan.version + 1)):
            state.resources.stale_results.setdefault(step.key, []).append(StaleResult(since, step.result))
    changed = listed(display(name, state.setup.get("folder", "/")) for name in event.resources)
    bodies.note_stale(state, event.steps, f"{changed} changed" if changed else "what it rests on was undone or changed")
    if event.steps[0] in state.plan.steps:
        state.resources.refreshes += 1
    else:  # each item may go stale on its own
        scope = event.steps[0].rpartition("/")[0]
        state.resources.refreshes_inside[scope] = state.resources.refreshes_inside.get(scope, 0) + 1


@on(e.StepsReopened)
def _steps_reopened(state: RunState, event: e.StepsReopened) -> None:
    state.plan.version += 1
    for key in event.steps:
        bodies.reopen(state, state.plan.tasks[key], is_retry=True)
