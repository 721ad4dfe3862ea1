"""The `hybrid` planner: gathers missing values with read-only tools, and then plans backward as `goal` does."""

from dataclasses import replace
from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.builtin.goal import GoalPlanner
from planrail.planners.builtin.react import next_calls
from planrail.planners.deps import PlannerDeps
from planrail.text import listed

MAX_GATHERING_TURNS = 5


class HybridPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps
        self.backward = GoalPlanner(deps)

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        notes = decisions.notes_of(context) if context.trigger != "new_goal" else {}
        if "missing" not in notes:
            decision = await self.backward.next_step(replace(context, notes=notes.get("backward")))
            notes["backward"] = decision.get("notes", notes.get("backward"))
            is_blocked = decision["decision"] in ("clarify", "give_up") and not context.failed_steps
            if not is_blocked or "looks" in notes or all(spec.has_side_effects for spec in context.tools):
                return {**decision, "notes": notes}
            notes = {"missing": decision.get("question") or decision["reason"], "looks": 0}
            context = decisions.for_takeover(context)
        if gathering := await self._gather(context, notes):
            return gathering
        decision = await self.backward.from_words(decisions.for_takeover(context), {})
        return {**decision, "notes": {"looks": notes["looks"], "backward": decision.get("notes")}}

    async def _gather(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any] | None:
        if notes["looks"] >= MAX_GATHERING_TURNS or context.refusals:
            return None
        task = f"Only gather information, and finish once you have it. What is missing: {notes['missing']}"
        read_only = context._with(
            tools=tuple(spec for spec in context.tools if not spec.has_side_effects),
            relevant_tools=tuple(spec for spec in context.relevant_tools if not spec.has_side_effects),
        )
        decision = await next_calls(self.deps, read_only, task)
        made = [(step.tool, step.arguments) for step in context.steps.values()]
        allowed = {spec.name for spec in read_only.tools}  # a model can name a tool that it was not shown
        calls = [
            c for c in decision.get("calls", ()) if c["tool"] in allowed and (c["tool"], c["arguments"]) not in made
        ]
        if not calls:
            return None
        summary = f"gathering: {notes['missing']}"
        if refused := [call["tool"] for call in decision["calls"] if call["tool"] not in allowed]:
            summary += f" Not called, since only reads are made meanwhile: {listed(refused)}."
        return {**decision, "calls": calls, "reason_summary": summary, "notes": {**notes, "looks": notes["looks"] + 1}}
