"""The `direct` planner: one model call gives one tool call, or a checklist of calls that need no results."""

from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import argument_repair, prompts, questions, tool_calling, unsourced_values
from planrail.planners.llm.tool_calling import ProposedCall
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
        if context.trigger == "answer":
            notes = unsourced_values.apply_answer(context, decisions.notes_of(context))
            if notes.get("calls"):
                return _checklist(context, notes, repairs=self.deps.is_small)
        functions = [tool_calling.function_of(spec) for spec in context.relevant_tools]
        request = [Message("user", prompts.request(context))]
        answer = await tool_calling.ask_for_calls(self.deps, context, "execution", _INSTRUCTIONS, functions, request)
        if answer.fault:
            return decisions.give_up(answer.fault)
        return questions.instead_of_calls(context, answer) or _checklist(
            context, {"calls": answer.calls}, repairs=self.deps.is_small
        )


def _with_unsourced_marked(context: PlannerContext, call: ProposedCall, *, repairs: bool) -> ProposedCall:
    """Returns the call, with the values that the user must be asked about moved to its "doubts"."""
    spec = next((spec for spec in context.tools if spec.name == call["tool"]), None)
    if spec is None:
        return call
    if repairs and not spec.has_side_effects:
        call, remarks = argument_repair.repair_names(call, spec)
        call["remarks"] = remarks
    call = unsourced_values.mark_unsourced(context, call, spec.takes.fields, spec)
    asked = [question for question, _ in context.answers]
    for name, value in list(call["doubts"].items()):
        # The check refuses an unknown name, and a read may use a value of the model's own.
        if spec.takes.child(name) is None or not (spec.has_side_effects or name in context.inputs):
            call["arguments"][name] = call["doubts"].pop(name)
        elif name in context.inputs and questions.question_for(spec, name)["question"] in asked:
            del call["doubts"][name]
            remark = f"The model wrote {brief(value)} for {name} of {spec.name}; the user's answer is used."
            call["remarks"] = [*call.get("remarks", ()), remark]
    return call


def _checklist(context: PlannerContext, notes: dict[str, Any], *, repairs: bool) -> dict[str, Any]:
    """Turns the calls into a plan. Reads run together; a call with side effects runs alone, in its written place."""
    specs = {spec.name: spec for spec in context.tools}
    calls = notes["calls"]
    if not any("doubts" in call for call in calls):
        calls = argument_repair.without_repeats(context, calls) if repairs else calls
        calls = [_with_unsourced_marked(context, call, repairs=repairs) for call in calls]
    notes = {"calls": calls}
    for number, call in enumerate(calls):
        if call.get("doubts") and call["tool"] in specs:
            return unsourced_values.question(notes, number, specs[call["tool"]], next(iter(call["doubts"])))
    steps: list[dict[str, Any]] = []
    taken = set(context.steps)
    since_effect: list[str] = []
    last_effect: list[str] = []
    for call in calls:
        spec = specs.get(call["tool"])
        arguments = escape(call["arguments"])
        acts = spec is None or spec.has_side_effects
        for name in dict.fromkeys([*spec.takes.required, *spec.takes.fields] if spec else []):
            if name in arguments or name in call.get("sources", ()):
                continue
            if name in context.inputs:
                arguments[name] = f"${{{Path('inputs', (name,))}}}"
            elif spec and name in spec.takes.required:
                return {**questions.question_for(spec, name), "notes": notes}
        id = decisions.free_id(call["tool"], taken)
        taken.add(id)
        order = (acts and since_effect) or last_effect
        steps.append({"id": id, "tool": call["tool"], "arguments": arguments, "depends_on": order})
        if acts:
            last_effect = [id]
            since_effect = []
        else:
            since_effect = [*since_effect, id]
    plan = {"goal": context.goal, "steps": steps, "output": decisions.output_of([step["id"] for step in steps])}
    summary = " ".join(remark for call in calls for remark in call.get("remarks", ()))
    return {"decision": "plan", "plan": plan, "reason_summary": summary or None, "notes": notes}
