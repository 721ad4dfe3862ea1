"""The `saved` planner: runs a plan that a person saved, or that an earlier run verified. It calls no model."""

from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions, memory
from planrail.planners.deps import PlannerDeps
from planrail.plans.rewrite import with_free_ids


class SavedPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle":
            return decisions.FINISH
        if context.trigger == "open_step" and context.plan and not decisions.own_steps(context):
            context = decisions.for_takeover(context)
        cause = f" {context.diagnostics[0].message}" if context.diagnostics else ""
        return next_saved(self.deps, context) or decisions.give_up(f"No saved plan that fits is left.{cause}")


def fitting_plans(deps: PlannerDeps, context: PlannerContext) -> list[tuple[str, dict[str, Any]]]:
    """Returns each saved or remembered plan that fits the goal, with where it comes from."""
    candidates = [*deps.saved, *memory.reusable_plans(deps.memories, context)]
    return [(saved.source, plan) for saved in candidates if (plan := saved.fitted(context))]


def next_saved(deps: PlannerDeps, context: PlannerContext) -> dict[str, Any] | None:
    """Proposes the first fitting plan that has not been tried. Several plans for one goal are alternatives."""
    tried = decisions.notes_of(context).get("tried", []) if context.trigger != "new_goal" else []
    for number, (source, plan) in enumerate(fitting_plans(deps, context)):
        if [number, source] not in tried:
            return {
                "decision": "plan",
                "plan": with_free_ids(plan, context.steps),
                "reason_summary": f"the saved plan {source} fits",
                "notes": {"tried": [*tried, [number, source]]},
            }
    return None
