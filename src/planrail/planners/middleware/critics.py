"""The LLM-Modulo loop: the user's own functions test each proposal."""

from collections.abc import Callable, Sequence
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.middleware.base import NextStep
from planrail.planners.middleware.drift import without_judge_notes
from planrail.text import shorten


def with_critics(next_step: NextStep, critics: Sequence[Callable[..., Any]]) -> NextStep:
    """Refuses a proposal that a critic objects to. Critics are sound, so unlike a critique they are final."""
    from planrail.search.reasoning import objections

    async def decide(context: PlannerContext) -> Any:
        decision = await next_step(context)
        proposed = decisions.calls_in(decision) if isinstance(decision, dict) else []
        if not proposed:
            return decision
        calls = [{"arguments": {}, **call} for call in values.copy(proposed)]
        broken = await objections(critics, calls, without_judge_notes(context))
        if not broken:
            return decision
        reason = f"It breaks these constraints: {shorten('; '.join(broken), 4000)}"
        return decisions.unreadable(reason, decision.get("notes", context.notes))

    return decide
