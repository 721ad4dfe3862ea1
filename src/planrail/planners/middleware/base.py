"""What every middleware shares. Each takes a planner's `next_step`, and returns another."""

from collections.abc import Awaitable, Callable
from typing import Any

from planrail.checks.report import Diagnostic
from planrail.core.planner_api import PlannerContext, Refusal

# It returns a decision as a dict. Anything else passes through unchanged, for the core to refuse.
NextStep = Callable[[PlannerContext], Awaitable[Any]]
Finding = tuple[str, str]  # a diagnostic's code, and its message


async def ask_to_revise(
    planner: NextStep, context: PlannerContext, decision: dict[str, Any], findings: list[Finding], hint: str = ""
) -> dict[str, Any]:
    """Asks the planner again, as if the check had refused its decision for these findings."""
    refusal = Refusal(decision, tuple(Diagnostic(code, message, hint) for code, message in findings))
    notes = decision.get("notes", context.notes)
    revised = await planner(context._with(trigger="refused", refusals=(refusal,), notes=notes))
    return {"notes": notes, **revised} if isinstance(revised, dict) else {}
