"""Wraps a planner in the middleware that its settings turn on."""

from typing import Any

from planrail.core.planner_api import PlannerContext, Role, as_document
from planrail.errors import ModelError
from planrail.models.base import Message
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.middleware.base import NextStep
from planrail.planners.middleware.critics import with_critics
from planrail.planners.middleware.critique import with_critique
from planrail.planners.middleware.drift import with_drift_judge
from planrail.planners.middleware.memory import with_memory, with_retry_guard
from planrail.planners.middleware.retrieval import with_tool_retrieval
from planrail.text import listed

__all__ = ["Equipped", "NextStep", "refuse_false_success", "with_middleware"]


class Equipped:
    """A planner inside its middleware, and the dependencies that both were built with."""

    def __init__(self, next_step: NextStep, deps: PlannerDeps) -> None:
        self.next_step = with_middleware(next_step, deps)
        self.deps = deps


def with_middleware(next_step: NextStep, deps: PlannerDeps) -> NextStep:
    """Composes the wrappers from the inside out: the last sees the context first, and the decision last."""
    settings = deps.settings
    planner = _with_plain_decisions(next_step)
    wrapped = planner
    if settings.critique:
        wrapped = with_critique(wrapped, deps)
    if deps.memories:
        wrapped = with_retry_guard(wrapped)
    # Always present, since a run that began with the judge on may be resumed with it off.
    wrapped = with_drift_judge(wrapped, deps, reviser=planner)
    if settings.critics:
        wrapped = with_critics(wrapped, settings.critics)
    if deps.memories:
        wrapped = with_memory(wrapped, deps, deps.memories)
    wrapped = with_tool_retrieval(wrapped, settings.max_tools)
    return _with_model_and_instructions(wrapped, deps)


def refuse_false_success(next_step: NextStep) -> NextStep:
    """Refuses to finish after a failed action: a model may go on to something harmless, and call the job done."""

    async def decide(context: PlannerContext) -> Any:
        decision = await next_step(context)
        if decisions.is_completion(decision) and context.failed_actions and not context.achieve:
            return decisions.give_up(f"{listed(context.failed_actions)} failed, and nothing was done in its place.")
        return decision

    return decide


def _with_plain_decisions(next_step: NextStep) -> NextStep:
    async def decide(context: PlannerContext) -> Any:
        return as_document(await next_step(context))

    return decide


def _with_model_and_instructions(next_step: NextStep, deps: PlannerDeps) -> NextStep:
    """Gives the planner `context.ask`, and the project's instructions as its first advice."""
    instructions = deps.settings.instructions.strip()
    advice = (instructions,) if instructions else ()

    async def decide(context: PlannerContext) -> Any:
        async def ask(prompt: str, schema: dict[str, Any] | None = None, role: Role = "planning") -> str:
            reply = await deps.ask(context, role, [Message("user", prompt)], schema)
            if reply.cut_off:
                raise ModelError("The reply was cut off by the model's length limit or filter.", "Raise max_tokens.")
            return reply.text

        return await next_step(context._with(advice=advice, ask=ask, _result_size=deps.result_size))

    return decide
