"""A judge that holds the run's progress against what the user first asked for."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts
from planrail.plans.facts import parse_fact
from planrail.text import brief

_INSTRUCTIONS = """\
You watch an agent work on the user's goal. Judge by the calls and their results, never by what the agent claims.
Reply with JSON: {"why": "one sentence", "on_track": true or false}"""
_SCHEMA = {
    "type": "object",
    "properties": {"why": {"type": "string"}, "on_track": {"type": "boolean"}},
    "required": ["why", "on_track"],
}


def ended_calls(context: PlannerContext) -> int:
    return sum(step.tool is not None and step.state in ("succeeded", "failed") for step in context.steps.values())


def is_due(context: PlannerContext, decision: dict[str, Any], unjudged: int, every: int) -> bool:
    """The rules come first: a finish that the runtime is going to refuse needs no judge."""
    if decision.get("decision") != "finish":
        return unjudged >= every and bool(decisions.calls_in(decision))
    unmet = [
        fact
        for fact in map(parse_fact, context.achieve)
        if (str(fact if fact.holds else fact.negated()) in context.facts) != fact.holds
    ]
    return not (unmet or context.failed_steps) and decision.get("status", "completed") == "completed"


async def drift(deps: PlannerDeps, context: PlannerContext, decision: dict[str, Any]) -> str | None:
    """Why the run is off course, if it is. A judge that cannot be understood has not passed it."""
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
    return (
        None if verdict["on_track"] else prompts.summary(values.as_text(verdict.get("why") or "No reason given."), 300)
    )
