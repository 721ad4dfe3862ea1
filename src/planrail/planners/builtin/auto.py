"""The `auto` planner: tries a fallback chain of planners, from the cheapest that fits to the most flexible.

It uses a saved plan if one fits. Otherwise it takes the first condition that applies, with no model call. Those after
`agent` are for a small model, and read the goal's wording in English or Chinese. `planrail log` shows the choice and
the reason.

Each condition, with its fallback chain:
- the inputs state a constraint problem, and it has calls or there is no other goal: `constraints`
- the goal has facts, and tools undo facts that others need: `solver`, `goal`, `plan`, `react`
- the goal has facts: `goal`, `solver`, `plan`, `react`
- the model is a capable one: `agent`; for an open step, `plan`, `react`
- it asks for the best arrangement, with numbers, and OR-Tools is installed: `constraints`, `plan`, `react`
- every action declares effects, and they undo each other: `solver`, `goal`, `plan`, `react`
- a simulator is set: `tree`, `plan`, `react`. In the chains above, `tree` also goes before `plan`
- the goal has a word such as "if" or "why", and no tool has side effects: `react`, `plan`
- the same, and some tool has: `rolling`, `react`
- the tools join up by type or precondition: `goal`, `plan`, `react`
- the goal has six parts or more: `hierarchical`, `plan`
- the goal has one part: `direct`, `plan`, `react`
- otherwise: `plan`, `react`

It goes on to the next when one gives up, is refused twice, or repeats a failed call. It does not when the model says
that no tool fits, when a solver has proved the goal impossible, or when a failed call has taken effect.
"""

from collections.abc import Callable
from typing import Any

from planrail.core.planner_api import PlannerContext, without_remarks
from planrail.planners import decisions
from planrail.planners.builtin.routing import choose_planners
from planrail.planners.builtin.saved import fitting_plans
from planrail.planners.deps import PlannerDeps

_MAX_REFUSALS = 2  # in a row, before the next planner takes over


class AutoPlanner:
    """Keeps the rest of the fallback chain in its notes as "ladder", and the current planner's notes as "own"."""

    def __init__(self, deps: PlannerDeps, create: Callable[[str, PlannerDeps], Any]) -> None:
        self.deps = deps
        self._create = create

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        notes = decisions.notes_of(context)
        trace = None
        if "ladder" not in notes or context.trigger in ("new_goal", "open_step"):
            if context.trigger == "idle" and not context._history:  # of a plan that the caller gave
                return decisions.FINISH
            chain, why = self._choose(context)
            notes = {"ladder": chain, "own": None}
            trace = f"chose {chain[0]}: {why}"
        chain = notes["ladder"]
        context = context._with(notes=notes["own"])
        reasons: list[str] = []
        while True:
            can_escalate = len(chain) > 1 and not _failure_took_effect(context)
            if can_escalate and len(context.refusals) >= _MAX_REFUSALS:
                stuck = f"was refused {len(context.refusals)} times"
            else:
                decision: dict[str, Any] = await self._create(chain[0], self.deps).next_step(context)
                stuck = _why_stuck(chain[0], decision, context) if can_escalate else ""
                if not stuck:
                    break
                if decision["decision"] == "give_up":
                    reasons.append(decision["reason"])
            trace = "; ".join(filter(None, [trace, f"{chain[0]} {stuck}, so on to {chain[1]}"]))
            chain = chain[1:]
            context = decisions.for_takeover(context)._with(trigger="failure" if context.failed_steps else "handoff")
        if decision["decision"] == "give_up":
            decision = {**decision, "reason": " ".join([*reasons[:1], decision["reason"]])}
        summary = "; ".join(filter(None, [trace, decision.get("reason_summary")])) or None
        notes = {"ladder": chain, "own": decision.get("notes", context.notes)}
        return {**decision, "reason_summary": summary, "notes": notes}

    def _choose(self, context: PlannerContext) -> tuple[list[str], str]:
        chain, why = choose_planners(
            context,
            has_model=bool(self.deps.models),
            has_simulator=bool(self.deps.settings.simulator),
            is_small=self.deps.is_small,
        )
        if context.plan and context.plan.steps and context.trigger == "failure" and self.deps.models:
            return ["plan", "react"], "a plan that was given has failed"
        if context.plan and context.plan.steps and context.trigger == "amendment" and chain == ["agent"]:
            return ["plan", "react"], "a plan that was given has been amended"
        if fitting_plans(self.deps, context):
            more = chain if self.deps.models or context.achieve else []
            return ["saved", *more], "a saved plan fits, and costs no model call"
        return chain, why


def _failure_took_effect(context: PlannerContext) -> bool:
    """Whether a failed step changed something. A more flexible planner is no remedy for that."""
    return any(context.steps[id].took_effect for id in context.failed_steps)


def _why_stuck(name: str, decision: dict[str, Any], context: PlannerContext) -> str:
    """Returns why the next planner should take over, or "" if this decision should be proposed."""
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
