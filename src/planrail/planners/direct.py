"""The `direct` planner: one model call gives one tool call, or a checklist of calls that need no results."""

from typing import Any

from planrail.core.protocol import PlannerContext
from planrail.models.base import Message
from planrail.planners import calling, drafts, grounding, prompts
from planrail.planners.assets import Assets
from planrail.planners.calling import Call
from planrail.plans.references import Path, escape

_INSTRUCTIONS = """\
You turn the user's request into function calls. Make one call for each thing asked for, and no others.
If none of the functions is made for the request, say so and make no call. If the request lacks a required parameter, \
say so."""


class DirectPlanner:
    def __init__(self, assets: Assets) -> None:
        self.assets = assets

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle":
            return drafts.FINISH
        if context.refusals:
            return drafts.give_up(f"The model's calls did not pass the check. {context.diagnostics[0].message}")
        if context.failed_steps and context.trigger != "new_goal":
            return drafts.give_up("The direct planner makes one attempt.")
        if context.trigger == "answer" and (calls := drafts.notes_of(context).get("calls")):
            return _checklist(context, calls)
        functions = [calling.function_of(spec) for spec in context.relevant_tools]
        request = [Message("user", prompts.request(context))]
        answer = await calling.ask_for_calls(self.assets, context, "execution", _INSTRUCTIONS, functions, request)
        if answer.fault:
            return drafts.give_up(answer.fault)
        return grounding.instead_of_calls(context, answer) or _checklist(context, answer.calls)


def _checklist(context: PlannerContext, calls: list[Call]) -> dict[str, Any]:
    """Reads run together. A call with side effects waits for all before it, and all after it wait for it."""
    specs = {spec.name: spec for spec in context.tools}
    steps: list[dict[str, Any]] = []
    taken, since_effect, last_effect = set(context.steps), list[str](), list[str]()
    for call in grounding.without_repeats(context, grounding.tidied(context, calls)):
        spec, arguments = specs.get(call["tool"]), call["arguments"]
        acts = spec is None or spec.has_side_effects
        if spec and acts:
            arguments = grounding.stated_arguments(context, arguments, spec.takes.fields)
        arguments = escape(arguments)
        for name in (name for name in (spec.takes.required if spec else ()) if name not in arguments):
            if spec and name not in context.inputs:
                return {**grounding.question_for(spec, name), "notes": {"calls": calls}}
            arguments[name] = f"${{{Path('inputs', (name,))}}}"
        id = drafts.free_id(call["tool"], taken)
        taken.add(id)
        order = (acts and since_effect) or last_effect
        steps.append({"id": id, "tool": call["tool"], "arguments": arguments, "depends_on": order})
        last_effect, since_effect = ([id], []) if acts else (last_effect, [*since_effect, id])
    plan = {"goal": context.goal, "steps": steps, "output": drafts.output_of([step["id"] for step in steps])}
    return {"decision": "plan", "plan": plan, "notes": {"calls": calls}}
