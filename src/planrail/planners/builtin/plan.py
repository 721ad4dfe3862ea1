"""The `plan` planner: the model writes the whole graph, reads the check's diagnostics, and repairs it."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm.plan_generation import running_source, write_plan

_SCOPES = {
    "step": "Change only the failed step, or put other steps in its place.",
    "rest": "Plan the rest again, from where things now stand.",
    "plan": "Think the whole plan over.",
}


class PlanPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle" and not (context.plan and context.plan.partial):
            return decisions.FINISH
        decision = await write_plan(
            self.deps, context, task_in(context, self.deps.settings.plan_language), is_whole=True
        )
        if decision["decision"] == "plan" and not decision["plan"]["steps"]:
            # With no step, any output would be the model's own claim about tools that never ran.
            return decisions.decline("No tool fits: the model planned no step")
        return decision


def task_in(context: PlannerContext, language: str | None = None) -> str:
    """Returns the request to revise the current plan, or "" if there is none yet."""
    if not (context.plan and decisions.own_steps(context)):
        return ""
    if source := running_source(context):
        lines = [(id, line) for id, line in context.plan.source_lines.items() if id in context.failed_steps]
        failed = "".join(f"{id} is at {line.at}: {line.text}\n" for id, line in lines)
        return (
            f"The plan so far:\n```python\n{source.rstrip()}\n```\n{failed}{_SCOPES[context.scope]} Reply with the "
            "whole new function. Leave the statements that have finished as they are: they are not run again."
        )
    if language == "python":
        return (
            f"The plan so far: {values.dumps(context.plan.to_dict())}\n{_SCOPES[context.scope]} "
            "Reply with a function that does what is left. Finished steps stay."
        )
    return (
        f"The plan so far: {values.dumps(context.plan.to_dict())}\n{_SCOPES[context.scope]} "
        "Reply with the whole new plan. Finished steps stay, and can be referred to by their ids."
    )
