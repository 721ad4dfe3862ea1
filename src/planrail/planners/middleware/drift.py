"""The drift judge: a model that compares the run's progress with what the user first asked for."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts
from planrail.planners.middleware.base import NextStep, ask_to_revise
from planrail.planners.middleware.memory import refuse_irreversible_retry
from planrail.plans.facts import parse_fact
from planrail.text import brief, call_text, listed

# The judge's notes are stored beside the planner's: {_JUDGE: {"calls": …, "held": …}, "planner": …}. "calls" counts
# those that had ended at the last verdict, and "held" is a decision that waits for a person's approval.
_JUDGE = "drift judge"
_INSTRUCTIONS = """\
You watch an agent work on the user's goal. Judge by the calls and their results, never by what the agent claims.
Reply with JSON: {"why": "one sentence", "on_track": true or false}"""
_SCHEMA = {
    "type": "object",
    "properties": {"why": {"type": "string"}, "on_track": {"type": "boolean"}},
    "required": ["why", "on_track"],
}


def with_drift_judge(next_step: NextStep, deps: PlannerDeps, *, reviser: NextStep) -> NextStep:
    """Judges a decision every `judge_every` calls, and at the finish. `reviser` is asked to correct one."""
    every = deps.settings.judge_every

    async def decide(context: PlannerContext) -> Any:
        notes = decisions.notes_of(context).get(_JUDGE)
        context = without_judge_notes(context)
        if notes and notes.get("held") and context.trigger == "answer":
            return _with_judge_notes(notes["held"], {"calls": notes["calls"]}, context)
        decision = await next_step(context)
        if not isinstance(decision, dict):
            return decision
        if every:
            notes = {"calls": notes["calls"] if notes else 0}
            calls = _ended_calls(context)
            if _is_due(context, decision, calls - notes["calls"], every):
                decision, held = await _judge(deps, reviser, context, decision)
                notes = {"calls": calls} if held is None else {"calls": calls, "held": held}
                if deps.memories:  # a revision has not passed the guard
                    decision = refuse_irreversible_retry(context, decision)
        return _with_judge_notes(decision, notes, context) if notes else decision

    return decide


def without_judge_notes(context: PlannerContext) -> PlannerContext:
    """Returns the context with only the planner's own notes."""
    notes = decisions.notes_of(context)
    return context._with(notes=notes["planner"]) if notes.get(_JUDGE) else context


def _with_judge_notes(decision: dict[str, Any], notes: dict[str, Any], context: PlannerContext) -> dict[str, Any]:
    return {**decision, "notes": {_JUDGE: notes, "planner": decision.get("notes", context.notes)}}


async def _judge(
    deps: PlannerDeps, reviser: NextStep, context: PlannerContext, decision: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Returns the decision to propose, and any that is held for approval.

    A planner that is off course is told once. If it still is, a person decides, and that is final.
    """
    why = await _why_off_course(deps, context, decision)
    if not why:
        return decision, None
    revised = await ask_to_revise(reviser, context, decision, [("drift", why)], "Go back to the goal.")
    asks = revised.get("decision") in ("clarify", "request_human")
    acts = revised.get("decision") in ("plan", "patch", "tool_call", "finish")
    if asks or (acts and not await _why_off_course(deps, context, revised)):
        return {**revised, "reason_summary": f"put back on course: {why}"}, None
    if context._written:  # an agent's history says that its first decision was refused
        if not acts:
            return revised, None
        decision = revised
    calls = decisions.calls_in(decision)
    wanted = listed(call_text(call["tool"], call.get("arguments") or {}) for call in calls) or "finish"
    reason = f"The run may have left its goal: {why} Next: {wanted}. Approve to go on with that, or reject to stop."
    return {"decision": "request_human", "reason": reason}, decision


def _ended_calls(context: PlannerContext) -> int:
    return sum(step.tool is not None and step.state in ("succeeded", "failed") for step in context.steps.values())


def _is_due(context: PlannerContext, decision: dict[str, Any], unjudged: int, every: int) -> bool:
    """Whether to ask the judge. A finish that the runtime is going to refuse needs no verdict."""
    if decision.get("decision") != "finish":
        return unjudged >= every and bool(decisions.calls_in(decision))
    unmet = [
        fact
        for fact in map(parse_fact, context.achieve)
        if (str(fact if fact.holds else fact.negated()) in context.facts) != fact.holds
    ]
    return not (unmet or context.failed_steps) and decision.get("status", "completed") == "completed"


async def _why_off_course(deps: PlannerDeps, context: PlannerContext, decision: dict[str, Any]) -> str | None:
    """Returns why the run is off course, or None. An unreadable verdict counts as off course."""
    if decision["decision"] == "finish":
        question = "The agent wants to finish. It is on track only if all that the goal asks for has been done."
    else:
        calls = brief([[call["tool"], call.get("arguments", {})] for call in decisions.calls_in(decision)], 1500)
        question = f"The agent wants to call {calls}. It is on track if that serves the goal."
    messages = [Message("system", _INSTRUCTIONS), Message("user", f"{prompts.situation(context)}\n{question}")]
    reply = await deps.ask(context, "judging", messages, _SCHEMA)
    try:
        verdict = extract(reply, lambda value: isinstance(value, dict) and isinstance(value.get("on_track"), bool))
    except UnreadableReply as error:
        return f"The judge gave no verdict. {error}"
    if verdict["on_track"]:
        return None
    return prompts.summary(values.as_text(verdict.get("why") or "No reason given."), 300)
