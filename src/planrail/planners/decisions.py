"""Helpers that build decisions, and that read a context or a decision, shared by all built-in planners."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.plans.definitions import walk
from planrail.plans.document import Step
from planrail.plans.references import NAME

FINISH = {"decision": "finish"}
UNFINISHED = ("pending", "waiting_human", "failed")  # a new plan may take the place of these steps


def give_up(reason: str) -> dict[str, Any]:
    return {"decision": "give_up", "reason": reason}


def decline(reason: str) -> dict[str, Any]:
    """Gives up because no tool fits the goal, which tells `auto` that another planner would do no better."""
    return {**give_up(reason), "notes": {"declined": True}}


def unreadable(reason: str, notes: dict[str, Any]) -> dict[str, Any]:
    return {"decision": "unreadable", "reason": reason, "notes": notes}


def notes_of(context: PlannerContext) -> dict[str, Any]:
    return dict(context.notes) if isinstance(context.notes, dict) else {}


def for_takeover(context: PlannerContext) -> PlannerContext:
    """Returns the context for a planner that takes over, without the previous planner's notes and refusals."""
    return context._with(notes=None, refusals=())


def own_steps(context: PlannerContext) -> list[Step]:
    """Returns the steps that this planner's next plan would replace."""
    steps = context.plan.steps if context.plan else []
    return [] if any(step.id == context.open_step for step in steps) else steps


def taken_ids(context: PlannerContext) -> set[str]:
    return set(context.steps) - {step.id for step in own_steps(context) if context.steps[step.id].state in UNFINISHED}


def free_id(tool: str, taken: Collection[str]) -> str:
    stem = "_".join(re.findall(NAME, tool))[:100] or "step"
    ids = (stem if n == 1 else f"{stem}_{n}" for n in range(1, len(taken) + 4))
    return next(id for id in ids if id not in taken and id not in ("inputs", "item"))


def output_of(ids: list[str]) -> Any:
    """Returns a plan's output: one step's result, or several by their ids."""
    if not ids:
        return None
    return f"${{{ids[0]}}}" if len(ids) == 1 else {id: f"${{{id}}}" for id in ids}


def own_succeeded_steps(context: PlannerContext) -> list[Step]:
    """Returns this planner's steps that have succeeded for the present goal."""
    views = context.steps
    return [s for s in own_steps(context) if views[s.id].state == "succeeded" and not views[s.id].for_earlier_goal]


def done_tools(context: PlannerContext) -> list[str]:
    return [step.tool for step in context.steps.values() if step.state == "succeeded" and step.tool]


def is_completion(decision: dict[str, Any]) -> bool:
    return decision.get("decision") == "finish" and decision.get("status", "completed") == "completed"


def repeats_a_failure(decision: dict[str, Any], context: PlannerContext) -> bool:
    failed = [(step.tool, step.arguments) for step in own_steps(context) if step.id in context.failed_steps]
    return any((call["tool"], call.get("arguments") or {}) in failed for call in calls_in(decision))


def calls_in(decision: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the usable calls of a decision, those in bodies too, even if it is malformed."""
    plan = decision.get("plan")
    listed = plan.get("steps") if isinstance(plan, dict) else decision.get("upsert") or decision.get("calls")
    calls = walk(listed) if isinstance(listed, list) else [decision]
    usable = [call for call in calls if isinstance(call, dict) and isinstance(call.get("tool"), str)]
    return [call if isinstance(call.get("arguments", {}), dict) else {**call, "arguments": {}} for call in usable]


def dropped_actions(context: PlannerContext, before: Iterable[str], after: Iterable[str]) -> list[str]:
    """The actions of a refused draft that its repair has neither kept nor replaced with a tool that it did not have.

    An action is a tool with side effects, or one that does not exist and so may have been meant to have them.
    """
    specs = {spec.name: spec for spec in context.tools}
    done = done_tools(context)
    old = dict.fromkeys([*before, *done])
    new = dict.fromkeys([*after, *done])
    lost = [name for name in old if name not in new and (name not in specs or specs[name].has_side_effects)]
    added = [name for name in new if name not in old]
    acting = [name for name in added if name not in specs or specs[name].has_side_effects]
    replaced = len(lost) <= len(added) and sum(name in specs for name in lost) <= len(acting)
    return [] if replaced else lost


def dropped(names: list[str], notes: dict[str, Any]) -> dict[str, Any]:
    """Refuses a repair that made a plan valid by leaving out part of the goal."""
    reason = f"The repair drops {', '.join(names)}, and with it part of the goal. Keep it, or say that no tool fits."
    return unreadable(reason, notes)
