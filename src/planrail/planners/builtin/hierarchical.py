"""The `hierarchical` planner: milestones first. Each is an open step, for a saved plan or another planner to expand."""

from dataclasses import replace
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import decisions
from planrail.planners.builtin.saved import fitting_plans, next_saved
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts
from planrail.plans.rewrite import with_free_ids
from planrail.text import shorten, suggest

MAX_MILESTONES = 20
_MILESTONE_KEYS = ("goal", "needs", "worker", "id", "number", "name", "title")  # the last four only label it
_INSTRUCTIONS = """\
Split the user's goal into a few milestones. Reply with JSON: {"milestones": [{"goal": "..."}, {"goal": "..."}]}
- Each is one thing that the user asked for, in a sentence that stands alone and keeps the user's names and numbers.
- Together they cover the whole goal, and no two overlap. A simple goal is one milestone.
- Each waits for the one before it. To say otherwise, list the numbers of those that it needs: "needs": [1], or [].
- If the tools cannot reach the goal, reply {"milestones": []}.
"""


class HierarchicalPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle":
            return decisions.FINISH
        if context.trigger == "open_step":
            context = decisions.for_takeover(context)
        if decision := next_saved(self.deps, context):
            steps = [self._with_sub_planner(step, context) for step in decision["plan"]["steps"]]
            return {**decision, "plan": {**decision["plan"], "steps": steps}}
        if not self.deps.models:
            return decisions.give_up("No saved plan that fits is left, and there is no model to ask.")
        reply = await self.deps.ask(context, "planning", self._messages(context), self._reply_schema())
        notes = {**decisions.notes_of(context), "reply": shorten(reply.text, 20_000)}
        try:
            answer = extract(reply, lambda value: isinstance(value, dict) and "milestones" in value)
            steps = self._steps(answer["milestones"], context)
        except UnreadableReply as error:
            return decisions.unreadable(str(error), notes)
        if not steps:
            return decisions.decline("No tool fits: the model found no milestone.")
        return self._proposal(context, steps, notes)

    def _messages(self, context: PlannerContext) -> list[Message]:
        lines = [_INSTRUCTIONS]
        if self.deps.workers:
            lines.append('A milestone may name the "worker" that suits it:')
            lines += [f"- {name}: {prompts.summary(about)}" for name, about in self.deps.workers.items()]
        if self.deps.saved:
            lines += ["These milestones have ready plans. Use their wording where they fit:"]
            lines += dict.fromkeys(f"- {saved.plan.goal}" for saved in self.deps.saved if saved.plan.goal)
        lines += ["Tools:", *(f"- {t.name}: {prompts.summary(t.description, 120)}" for t in context.relevant_tools)]
        request = prompts.situation(context)
        if earlier := [step for step in decisions.own_steps(context) if step.goal]:
            request += "".join(
                f"\nMilestone {step.id} ({context.steps[step.id].state}): {step.goal}" for step in earlier
            )
            request += "\nGive milestones for what remains. Where one failed, take another way."
        repair = prompts.repair_exchange(context, "Reply again with all the milestones, corrected.")
        return [Message("system", "\n".join(lines)), Message("user", request), *repair]

    def _reply_schema(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"goal": {"type": "string"}, "needs": {"type": "array", "items": {"type": "integer"}}}
        if self.deps.workers:
            fields["worker"] = {"enum": list(self.deps.workers)}
        milestones = {"type": "array", "items": {"type": "object", "properties": fields, "required": ["goal"]}}
        return {"type": "object", "properties": {"milestones": milestones}, "required": ["milestones"]}

    def _steps(self, milestones: Any, context: PlannerContext) -> list[dict[str, Any]]:
        if not isinstance(milestones, list) or len(milestones) > MAX_MILESTONES:
            raise UnreadableReply(f'"milestones" must be a list of at most {MAX_MILESTONES}.')
        steps = []
        for number, entry in enumerate(milestones, 1):
            entry = {"goal": entry} if isinstance(entry, str) else entry
            if not (isinstance(entry, dict) and isinstance(entry.get("goal"), str) and entry["goal"].strip()):
                raise UnreadableReply('Each milestone must be {"goal": "a sentence"}.')
            if stray := [key for key, value in entry.items() if key not in _MILESTONE_KEYS and value is not None]:
                raise UnreadableReply(f'A milestone has no "{stray[0]}". Put all that it needs into its "goal".')
            needs = entry.get("needs")
            worker = entry.get("worker")
            others = [n for n in range(1, len(milestones) + 1) if n != number]
            if not isinstance(needs, list) or any(n not in others for n in needs):  # so keep the written order too
                needs = [number - 1, *(needs if isinstance(needs, list) else ())]
            needs = [n for n in others if n in needs]
            if worker is not None and not (isinstance(worker, str) and worker in self.deps.workers):
                name = values.as_text(worker)
                raise UnreadableReply(f'There is no worker "{name}". {suggest(name, self.deps.workers)}')
            step = {"id": f"m{number}", "goal": entry["goal"], "depends_on": [f"m{n}" for n in needs]}
            steps.append(self._with_sub_planner({**step, "planner": worker}, context))
        return steps

    def _with_sub_planner(self, step: dict[str, Any], context: PlannerContext) -> dict[str, Any]:
        """Gives an open step its planner and budget. Prompts and settings call a named sub-planner a "worker"."""
        if "goal" not in step:
            return step
        has_method = step["goal"] != context.goal and fitting_plans(self.deps, replace(context, goal=step["goal"]))
        planner = step.get("planner") or (self.deps.name if has_method else self.deps.settings.milestone_planner)
        budget = self.deps.settings.milestone_budget.model_dump(exclude_none=True)
        return {"budget": budget, **step, "planner": planner}

    def _proposal(self, context: PlannerContext, steps: list[dict[str, Any]], notes: dict[str, Any]) -> dict[str, Any]:
        outline = [[step["goal"], step["planner"]] for step in steps]
        is_all_done = {step["goal"] for step in steps} <= {step.goal for step in decisions.own_succeeded_steps(context)}
        if context.failed_steps and (is_all_done or outline in notes.get("outlines", ())):
            return decisions.give_up("The model found no other way to split the goal.")
        if context.achieve:  # the last milestone is responsible for the goal facts
            steps[-1] |= {"achieve": list(context.achieve), "depends_on": [step["id"] for step in steps[:-1]]}
        plan = {"goal": context.goal, "steps": steps, "output": decisions.output_of([step["id"] for step in steps])}
        notes = {**notes, "outlines": [*notes.get("outlines", ()), outline]}
        return {"decision": "plan", "plan": with_free_ids(plan, context.steps), "notes": notes}
