"""The `tree`, `lats` and `saycan` planners. They try calls in a model of the world, and propose only the best."""

from typing import Any

from planrail.core.planner_api import OutOfBudget, PlannerContext
from planrail.planners import decisions
from planrail.planners.builtin.search_problem import ToolSearchProblem
from planrail.planners.deps import PlannerDeps
from planrail.search import beam, depth_first, lats, say_can
from planrail.search.explorer import maybe_await
from planrail.search.simulation import SimulatedState
from planrail.text import call_text, count, listed

_UNLIMITED_BRANCH = 10_000  # with no model, a proposal costs nothing, so none is left out


def _cannot_start(deps: PlannerDeps, context: PlannerContext) -> dict[str, Any] | None:
    if not deps.models and (context.constraints or not context.achieve):
        return decisions.give_up("With no model, a search needs the goal as facts, and no constraint in words.")
    return None


class TreePlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    def _method(self) -> tuple[Any, dict[str, int]]:
        search = self.deps.settings.search
        return (beam, {"width": search.width}) if search.method == "beam" else (depth_first, {})

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        notes = decisions.notes_of(context)
        if (held := notes.get("held")) and context.trigger == "answer":
            return {"decision": "plan", "plan": held, "notes": {"goes_on": True}}
        if context.trigger == "idle" and not notes.get("goes_on"):
            return decisions.FINISH
        if refusal := _cannot_start(self.deps, context):
            return refusal
        problem = ToolSearchProblem(self.deps, context)
        method, options = self._method()
        search = self.deps.settings.search
        branch = search.branch if self.deps.models else _UNLIMITED_BRANCH
        if context.trigger == "idle" and await problem.is_reached():
            return decisions.FINISH
        seconds = context.remaining.get("max_seconds")
        found = await method(
            problem, branch=branch, depth=search.depth, max_calls=search.max_calls, seconds=seconds, **options
        )
        steps = problem.steps(found.state)
        notes = {"search_tree": found._rows()}
        plan = {
            "goal": context.goal,
            "steps": steps,
            "output": decisions.output_of([step["id"] for step in steps[-1:]]),
        }
        summary = f"searched {count(len(found.nodes), 'state')} in {count(found.calls, 'call')}"
        if found.status == "solved":
            if any(call.basis == "guess" for call in found.state.calls):
                summary += "; it rests on a model's guesses"
            return {"decision": "plan", "plan": plan, "reason_summary": summary, "notes": notes}
        if not problem.is_progress(found.state):
            steps = []
        if not steps and found.limit in context.remaining:
            raise OutOfBudget(found.limit)
        if found.status == "exhausted" or not steps:
            cause = "found no way" if found.status == "exhausted" else "ran out of budget"
            return {
                **decisions.give_up(f"The search {cause}, which proves nothing. {problem.dead_end}".strip()),
                "notes": notes,
            }
        best = listed((call_text(step["tool"], step["arguments"]) for step in steps), 50)
        reason = (
            f"The search ran out of budget. The best so far is: {best}. Approve to run that and search on from there."
        )
        return {"decision": "request_human", "reason": reason, "notes": {**notes, "held": {**plan, "partial": True}}}


class LatsPlanner(TreePlanner):
    def _method(self) -> tuple[Any, dict[str, int]]:
        return lats, {}


class SaycanPlanner:
    """Looks one call ahead, and makes it."""

    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if refusal := _cannot_start(self.deps, context):
            return refusal
        problem = ToolSearchProblem(self.deps, context)
        settings = self.deps.settings
        was_last = decisions.notes_of(context).get("is_last") and context.trigger == "idle"
        if was_last or (problem.done(problem.start) and not context.failed_steps):
            return _finish(context)

        async def can(state: SimulatedState) -> Any:
            call = state.calls[-1]
            return (
                await maybe_await(settings.feasibility(call.tool, call.arguments, context))
                if settings.feasibility
                else 1
            )

        options = await problem.propose(problem.start, settings.search.branch)
        if not options and context.trigger == "idle" and await problem.is_reached():
            return _finish(context)
        if not (ranking := await say_can(options, problem.evaluate, can)):
            return decisions.give_up(f"No call is both useful and feasible. {problem.dead_end}".strip())
        _, best = ranking[0]
        [step] = problem.steps(best)
        summary = "usefulness times feasibility: " + listed((f"{state} {score:.2f}" for score, state in ranking), 5)
        notes = {"is_last": problem.done(best) and not context.achieve}
        return {
            "decision": "tool_call",
            "tool": step["tool"],
            "arguments": step["arguments"],
            "reason_summary": summary,
            "notes": notes,
        }


def _finish(context: PlannerContext) -> dict[str, Any]:
    return {
        "decision": "finish",
        "output": decisions.output_of([step.id for step in decisions.own_succeeded_steps(context)[-1:]]),
    }
