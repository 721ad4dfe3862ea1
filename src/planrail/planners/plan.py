"""The `plan` planner: the model writes the whole graph, reads the check's diagnostics, and repairs it."""

from typing import Any

from planrail import values
from planrail.core.protocol import PlannerContext
from planrail.errors import ModelError
from planrail.models.base import Message, Model, ask
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import drafts, prompts
from planrail.text import shorten

_INSTRUCTIONS = """\
Write a plan that reaches the user's goal with the tools below. Reply with one JSON object and nothing else:
{"steps": [{"id": "a", "tool": "some_tool", "arguments": {"x": 1}}, \
{"id": "b", "tool": "other_tool", "arguments": {"y": "${a.field}"}}], "output": "${b}"}
- "${id}" is a step's result, "${id.field}" or "${id[0]}" a part of it, and "${inputs.name}" an input.
- Steps run in parallel unless one refers to another or lists it in "depends_on": ["id"].
- A step may have "when": a CEL condition such as "steps.a.count > 0", or "for_each": "${id.list}", with "${item}" \
in its arguments.
- Take every value from the goal, the inputs or a result. Never invent one. Do all that was asked, and nothing more.
- If a value is missing and no tool can find it, reply {"question": "what you need to know"}.
- If the tools cannot reach the goal, reply {"cannot": "why not"}.

Tools:
"""
_SCOPES = {
    "step": "Change only the failed step, or put other steps in its place.",
    "rest": "Plan the rest again, from where things now stand.",
    "plan": "Think the whole plan over.",
}
_REPAIR = "Reply with the whole corrected plan. Keep everything that the goal asks for."


def _reply_schema() -> dict[str, Any]:
    """Tool names are left free: forcing one would turn "no tool fits" into a call of the wrong tool."""
    text = {"type": "string"}
    fields = {"id": text, "tool": text, "arguments": {"type": "object", "additionalProperties": True}}
    step = {
        "type": "object",
        "properties": {**fields, "depends_on": {"type": "array", "items": text}, "when": text, "for_each": text},
        "required": list(fields),
    }
    return {
        "type": "object",
        "properties": {"steps": {"type": "array", "items": step}, "output": {}, "question": text, "cannot": text},
    }


class PlanPlanner:
    def __init__(self, model: Model | None) -> None:
        self.model = model

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle" and not (context.plan and context.plan.partial):
            return {"decision": "finish"}
        if self.model is None:
            raise ModelError("The plan planner needs a model.", "Pass --model PROVIDER:NAME.")
        reply = await ask(self.model, self._messages(context), _reply_schema(), context.meter)
        notes = {**(context.notes or {} if context.refusals else {}), "reply": shorten(reply.text, 20_000)}
        try:
            answer = extract(reply, _is_answer)
        except UnreadableReply as error:
            return drafts.unreadable(str(error), notes)
        answer = answer["plan"] if isinstance(answer.get("plan"), dict) else answer
        if answer.get("steps"):
            return self._proposal(context, answer, notes)
        if answer.get("question"):
            return {"decision": "clarify", "question": values.as_text(answer["question"])}
        # With no step, any output would be the model's own claim about tools that never ran.
        return {
            "decision": "give_up",
            "reason": f"No tool fits: {values.as_text(answer.get('cannot') or 'the model planned no step')}",
        }

    def _messages(self, context: PlannerContext) -> list[Message]:
        request = prompts.situation(context)
        if context.open_step:
            request += f"\nThis is one part of a larger plan. These ids are taken: {', '.join(context.steps)}."
        elif context.plan:
            request += (
                f"\nThe plan so far: {values.dumps(context.plan.to_dict())}\n{_SCOPES[context.scope]} "
                "Reply with the whole new plan. Finished steps stay, and can be referred to by their ids."
            )
        system = _INSTRUCTIONS + "\n".join(map(prompts.tool_entry, context.tools))
        return [Message("system", system), Message("user", request), *prompts.repair_exchange(context, _REPAIR)]

    def _proposal(self, context: PlannerContext, answer: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any]:
        plan = {key: value for key, value in answer.items() if key not in ("question", "cannot", "partial")}
        steps = plan["steps"] if isinstance(plan["steps"], list) else []
        tools = [step["tool"] for step in steps if isinstance(step, dict) and isinstance(step.get("tool"), str)]
        done = [step.tool for step in context.steps.values() if step.state == "succeeded" and step.tool]
        if lost := drafts.dropped_actions(context, [*notes.get("tools", ()), *done], [*tools, *done]):
            return drafts.dropped(lost, notes)
        for name in ("achieve", "success_criteria"):
            promised = [*notes.get(name, ()), *(plan[name] if isinstance(plan.get(name), list) else ())]
            faulty = any(d.path[:1] == (name,) for d in context.diagnostics)  # a malformed promise may be rewritten
            if promised and not faulty:
                plan[name] = list({values.dumps(promise): promise for promise in promised}.values())
            notes[name] = plan[name] if isinstance(plan.get(name), list) else []
        if "${" not in values.dumps(plan.get("output")):  # with no reference in it, it is a guess at the results
            plan["output"] = _last_result(steps)
        return {"decision": "plan", "plan": {**plan, "goal": context.goal}, "notes": {**notes, "tools": tools}}


def _last_result(steps: list[Any]) -> str | None:
    id = steps[-1].get("id") if steps and isinstance(steps[-1], dict) else None
    return f"${{{id}}}" if isinstance(id, str | int) else None


def _is_answer(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"steps", "plan", "question", "cannot"})
