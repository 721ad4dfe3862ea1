"""The `rolling` planner: plans a few steps, runs them, and plans the next few from what they gave."""

from typing import Any

from planrail.checks.fields import read_leniently
from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm.plan_generation import last_result, write_plan
from planrail.plans.document import Step
from planrail.plans.graph import Graph
from planrail.plans.rewrite import with_free_ids
from planrail.text import count

_WORK = {"tool", "arguments", "for_each", "repeat", "compute", "ask", "steps", "plan", "wait"}


class RollingPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        window = self.deps.settings.window
        task = (
            f"Write only the next steps, at most {window}. You will see their results and be asked again. "
            'Finished steps can be referred to by their ids. If the goal has been reached, reply {"steps": []}.'
        )
        decision = await write_plan(self.deps, context, task, is_whole=False)
        if decision["decision"] != "plan":
            return decision
        plan = decision["plan"]
        # A model that writes finished steps again means those steps. Under a finished id, another call is a new step.
        done = [step for step in decisions.own_steps(context) if context.steps[step.id].state == "succeeded"]
        work = {step.id: _work_of(step) for step in done}
        steps = [step for step in plan["steps"] if not _is_among(step, work)]
        if not steps and not decisions.own_succeeded_steps(context):
            return decisions.decline("No tool fits: the model planned no step")
        if not steps:
            return decisions.give_up("The model found no other way.") if context.failed_steps else decisions.FINISH
        plan = with_free_ids({**plan, "steps": steps, "partial": True}, decisions.taken_ids(context))
        first = _first_window(plan, window)
        if later := len(plan["steps"]) - len(first["steps"]):
            decision = {**decision, "reason_summary": f"left {count(later, 'step')} to be planned in a later window"}
        return {**decision, "plan": first}


def _work_of(step: Step) -> dict[str, Any]:
    return step.model_dump(include=_WORK)


def _is_among(step: Any, work: dict[str, dict[str, Any]]) -> bool:
    if not isinstance(step, dict) or (id := str(step.get("id"))) not in work:
        return False
    try:
        return _work_of(Step.model_validate({"id": id} | {key: step[key] for key in _WORK & step.keys()})) == work[id]
    except ValueError:
        return False


def _first_window(plan: dict[str, Any], window: int) -> dict[str, Any]:
    """Cuts the plan to its first `window` steps in dependency order, which need none of the others."""
    parsed, faults = read_leniently(plan)
    if len(plan["steps"]) <= window or parsed is None or faults:
        return plan
    order = [node.id for node in Graph(parsed).order]
    if len(order) < len(plan["steps"]):  # a cycle, or an id used twice
        return plan
    steps = [step for step in plan["steps"] if str(step["id"]) in order[:window]]
    return {**plan, "steps": steps, "output": last_result(steps)}
