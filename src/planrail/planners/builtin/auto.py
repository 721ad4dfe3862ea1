"""The `auto` planner: takes the cheapest planner that fits, and goes on to a stronger one when that is stuck."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from planrail.core.planner_api import PlannerContext, without_remarks
from planrail.planners import decisions
from planrail.planners.builtin.routing import choose_planners
from planrail.planners.builtin.saved import fitting
from planrail.planners.deps import PlannerDeps

_PATIENCE = 2  # refusals in a row


class AutoPlanner:
    def __init__(self, deps: PlannerDeps, create: Callable[[str, PlannerDeps], Any]) -> None:
        self.deps, self._create = deps, create

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        notes, said = decisions.notes_of(context), None
        if "ladder" not in notes or context.trigger in ("new_goal", "open_step"):
            if context.trigger == "idle":  # of a plan that the caller gave
                return decisions.FINISH
            rungs, why = self._choose(context)
            notes, said = {"ladder": rungs, "own": None}, f"chose {rungs[0]}: {why}"
        rungs, context = notes["ladder"], replace(context, notes=notes["own"])
        reasons: list[str] = []
        while True:
            can_escalate = len(rungs) > 1 and not _has_spoilt_effect(context)
            if can_escalate and len(context.refusals) >= _PATIENCE:
                stuck = f"was refused {len(context.refusals)} times"
            else:
                decision: dict[str, Any] = await self._create(rungs[0], self.deps).next_step(context)
                if not (can_escalate and (stuck := _why_stuck(rungs[0], decision, context))):
                    break
                reasons += [decision["reason"]] if decision["decision"] == "give_up" else []
            said = "; ".join(filter(None, [said, f"{rungs[0]} {stuck}, so on to {rungs[1]}"]))
            rungs = rungs[1:]
            context = replace(decisions.afresh(context), trigger="failure" if context.failed_steps else "handoff")
        if decision["decision"] == "give_up":
            decision = {**decision, "reason": " ".join([*reasons[:1], decision["reason"]])}
        summary = "; ".join(filter(None, [said, decision.get("reason_summary")])) or None
        notes = {"ladder": rungs, "own": decision.get("notes", context.notes)}
        return {**decision, "reason_summary": summary, "notes": notes}

    def _choose(self, context: PlannerContext) -> tuple[list[str], str]:
        rungs, why = choose_planners(
            context, has_model=bool(self.deps.models), has_simulator=bool(self.deps.settings.simulator)
        )
        if context.plan and context.plan.steps and context.trigger == "failure" and self.deps.models:
            return ["plan", "react"], "a plan that was given has failed"
        if fitting(self.deps, context):
            more = rungs if self.deps.models or context.achieve else []
            return ["saved", *more], "a saved plan fits, and costs no model call"
        return rungs, why


def _has_spoilt_effect(context: PlannerContext) -> bool:
    """A freer planner is no answer to an act that went wrong."""
    return any(context.steps[id].took_effect for id in context.failed_steps)


def _why_stuck(name: str, decision: dict[str, Any], context: PlannerContext) -> str:
    if decision["decision"] == "observe":
        return ""
    if decision["decision"] == "give_up" and not decision.get("notes", {}).get("declined"):
        return f"gave up ({decision['reason'].rstrip('.')})"
    if any(without_remarks(refusal.decision) == without_remarks(decision) for refusal in context.refusals):
        return "repeated a refused proposal"
    if (
        decision["decision"] == "plan"
        and context.trigger == "failure"
        and decisions.repeats_a_failure(decision, context)
    ):
        return "repeated the call that failed"
    if name == "direct" and decision["decision"] == "clarify":
        named = {call["tool"] for call in decision["notes"]["calls"]}
        if any(not spec.has_side_effects and spec.name not in named for spec in context.relevant_tools):
            return "lacks a value that a look-up may give"
    return ""
