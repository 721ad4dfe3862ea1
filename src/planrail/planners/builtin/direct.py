"""The `direct` planner: one model call gives one tool call, or a checklist of calls that need no results."""

from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import argument_repair, prompts, tool_calling, unsourced_values
from planrail.planners.llm.tool_calling import Call
from planrail.plans.references import Path, escape
from planrail.text import brief

_INSTRUCTIONS = """\
You turn the user's request into function calls. Make one call for each thing asked for, and no others.
If none of the functions is made for the request, say so and make no call. If the request lacks a required parameter, \
say so."""


class DirectPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle":
            return decisions.FINISH
        if context.refusals:
            return decisions.give_up(f"The model's calls did not pass the check. {context.diagnostics[0].message}")
        if context.failed_steps and context.trigger != "new_goal":
            return decisions.give_up("The direct planner makes one attempt.")
        if context.trigger == "answer" and (
            notes := unsourced_values.with_answer(context, decisions.notes_of(context))
        ).get("calls"):
            return _checklist(context, notes)
        functions = [tool_calling.function_of(spec) for spec in context.relevant_tools]
        request = [Message("user", prompts.request(context))]
        answer = await tool_calling.ask_for_calls(self.deps, context, "execution", _INSTRUCTIONS, functions, request)
        if answer.fault:
            return decisions.give_up(answer.fault)
        return argument_repair.instead_of_calls(context, answer) or _checklist(context, {"calls": answer.calls})


def _examined(context: PlannerContext, call: Call) -> Call:
    """The call, with the values that the user must be asked about set apart."""
    spec = next((spec for spec in context.tools if spec.name == call["tool"]), None)
    if spec is None:
        return call
    if not spec.has_side_effects:
        call, remarks = argument_repair.with_names_mended(call, spec)
        call["remarks"] = remarks
    call = unsourced_values.set_apart(context, call, spec.takes.fields, spec)
    asked = [question for question, _ in context.answers]
    for name, value in list(call["doubts"].items()):
        # The check refuses an unknown name, and a read may use a value of the model's own.
        if spec.takes.child(name) is None or not (spec.has_side_effects or name in context.inputs):
            call["arguments"][name] = call["doubts"].pop(name)
        elif name in context.inputs and argument_repair.question_for(spec, name)["question"] in asked:
            del call["doubts"][name]
            remark = f"The model wrote {brief(value)} for {name} of {spec.name}; the user's answer is used."
            call["remarks"] = [*call.get("remarks", ()), remark]
    return call


def _checklist(context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
    """Reads run together. A call with side effects waits for all before it, and all after it wait for it."""
    specs, calls = {spec.name: spec for spec in context.tools}, notes["calls"]
    if not any("doubts" in call for call in calls):
        calls = [_examined(context, call) for call in argument_repair.without_repeats(context, calls)]
    notes = {"calls": calls}
    for number, call in enumerate(calls):
        if call.get("doubts") and call["tool"] in specs:
            return unsourced_values.question(notes, number, specs[call["tool"]], next(iter(call["doubts"])))
    steps: list[dict[str, Any]] = []
    taken, since_effect, last_effect = set(context.steps), list[str](), list[str]()
    for call in calls:
        spec, arguments = specs.get(call["tool"]), escape(call["arguments"])
        acts = spec is None or spec.has_side_effects
        for name in dict.fromkeys([*spec.takes.required, *spec.takes.fields] if spec else []):
            if name in arguments or name in call.get("sources", ()):
                continue
            if name in context.inputs:
                arguments[name] = f"${{{Path('inputs', (name,))}}}"
            elif spec and name in spec.takes.required:
                return {**argument_repair.question_for(spec, name), "notes": notes}
        id = decisions.free_id(call["tool"], taken)
        taken.add(id)
        order = (acts and since_effect) or last_effect
        steps.append({"id": id, "tool": call["tool"], "arguments": arguments, "depends_on": order})
        last_effect, since_effect = ([id], []) if acts else (last_effect, [*since_effect, id])
    plan = {"goal": context.goal, "steps": steps, "output": decisions.output_of([step["id"] for step in steps])}
    said = " ".join(remark for call in calls for remark in call.get("remarks", ()))
    return {"decision": "plan", "plan": plan, "reason_summary": said or None, "notes": notes}
