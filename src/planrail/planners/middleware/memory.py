"""Memory as middleware: advice from earlier runs, a lesson after a failure, and a guard on trying again."""

from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.journal.memories import Memories
from planrail.planners import decisions, memory
from planrail.planners.deps import PlannerDeps
from planrail.planners.middleware.base import NextStep


def with_memory(next_step: NextStep, deps: PlannerDeps, memories: Memories) -> NextStep:
    """Adds what is recalled to `context.advice`. After a failure, a model's lesson goes there and on the decision."""

    async def decide(context: PlannerContext) -> Any:
        if recalled := memory.recall(memories, context):
            context.meter._basis["recalled"] = list(recalled)
            context = context._with(advice=(*context.advice, *recalled), _recalled=tuple(recalled))
        lesson = None
        if deps.models and context.trigger == "failure":
            lesson = await memory.reflect(deps, context)
        if not lesson:
            return await next_step(context)
        decision = await next_step(context._with(advice=(*context.advice, f"Lesson: {lesson}")))
        return {**decision, "lesson": lesson} if isinstance(decision, dict) else decision

    return decide


def with_retry_guard(next_step: NextStep) -> NextStep:
    """Stops a planner that a lesson has encouraged to repeat an effect that cannot be undone."""

    async def decide(context: PlannerContext) -> Any:
        decision = await next_step(context)
        return refuse_irreversible_retry(context, decision) if isinstance(decision, dict) else decision

    return decide


def refuse_irreversible_retry(context: PlannerContext, decision: dict[str, Any]) -> dict[str, Any]:
    if tool := memory.irreversible_retry(decision, context):
        return decisions.give_up(f"{tool} took effect and cannot be undone, so it is not tried again.")
    return decision
