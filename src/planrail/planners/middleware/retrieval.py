"""Tool retrieval: narrows a large catalog to the tools that a prompt should show."""

from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.planners.llm.tool_retrieval import relevant_tools
from planrail.planners.middleware.base import NextStep


def with_tool_retrieval(next_step: NextStep, max_tools: int) -> NextStep:
    """Fills `context.relevant_tools`, and records the selection if it leaves any tool out."""

    async def decide(context: PlannerContext) -> Any:
        relevant = relevant_tools(context, max_tools)
        if len(relevant) < len(context.tools):
            context.meter._basis["shown"] = [spec.name for spec in relevant]
        return await next_step(context._with(relevant_tools=relevant))

    return decide
