"""What the solver planners share. A solver proves its answer to a problem, not that the problem is the user's."""

from typing import Any

from planrail.core.planner_api import OutOfBudget, PlannerContext
from planrail.errors import ModelError
from planrail.models.base import Message
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts


def confirmation(reading: list[str], doubts: list[str], notes: dict[str, Any]) -> dict[str, Any]:
    text = f"The model read the goal as: {'; '.join(reading)}. {' '.join(doubts)}".strip()
    reason = f"{text} Approve if that is what you asked, or reject to stop."
    return {"decision": "request_human", "reason": reason, "notes": {**notes, "asked": True}}


def doubts_about(unused: list[str]) -> list[str]:
    if not unused:
        return []
    return [f"It does not use {', '.join(unused)}, or not in the same unit as the rest."]


async def explanation(deps: PlannerDeps, context: PlannerContext, outcome: list[str]) -> str | None:
    """Asks the model to explain the outcome. Nothing checks its words, and the work is done, so it may fail."""
    if not (deps.settings.explain and deps.models):
        return None
    system = "A solver has dealt with the user's goal. Tell the user the outcome in a few sentences. Add nothing to it."
    request = f"{prompts.aim(context)}\nThe outcome:\n" + "\n".join(outcome[:100])
    try:
        reply = await deps.ask(context, "execution", [Message("system", system), Message("user", request)], None)
    except (ModelError, OutOfBudget):
        return None
    return None if reply.cut_off else prompts.summary(reply.text, 4000)


def seconds_for(deps: PlannerDeps, context: PlannerContext) -> float:
    return max(min(deps.settings.solver_seconds, context.remaining.get("max_seconds", 10**6)), 0.001)
