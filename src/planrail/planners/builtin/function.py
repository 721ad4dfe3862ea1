"""A policy: a function from the state of the run to the next call. It needs no model."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.plans.references import escape
from planrail.values import to_json


class PolicyPlanner:
    """Plans with `choose(context)`, which returns a tool's name and its arguments, any decision, or None to finish."""

    def __init__(self, choose: Callable[[PlannerContext], Any]) -> None:
        self._choose = choose

    def next_step(self, context: PlannerContext) -> Any:
        chosen = self._choose(context)
        return _awaited(chosen, context) if inspect.isawaitable(chosen) else _decision(chosen, context)


async def _awaited(chosen: Awaitable[Any], context: PlannerContext) -> Any:
    return _decision(await chosen, context)


def _decision(chosen: Any, context: PlannerContext) -> Any:
    if chosen is None and context.trigger in ("amendment", "new_goal"):
        return decisions.give_up("The policy has no call for the new goal or constraint.")
    if chosen is None and (context.failed_steps or context.refusals):
        cause = f" {context.diagnostics[0].message}" if context.refusals else ""
        return decisions.give_up(f"The policy has no further call.{cause}")
    if chosen is None:
        own = decisions.own_steps(context)
        return {"decision": "finish", "output": f"${{{own[-1].id}}}" if own else None}
    if isinstance(chosen, tuple | list) and len(chosen) == 2:
        arguments = escape(to_json(chosen[1], "The arguments"))
        return {"decision": "tool_call", "tool": chosen[0], "arguments": arguments, "again": True}
    return chosen
