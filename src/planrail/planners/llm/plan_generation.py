"""Has a model write steps of a plan, and reads what it wrote. `plan` and `rolling` share this."""

from dataclasses import replace
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message, Reply
from planrail.models.replies import UnreadableReply, extract, extract_all
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps, role_in
from planrail.planners.llm import plan_language, prompts, python_plans
from planrail.plans.document import Plan
from planrail.plans.rewrite import with_free_ids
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
"""
_IN_PYTHON = """\
Write a plan that reaches the user's goal with the tools below, as one Python function: def plan(), with a parameter \
for each input that it uses. Reply with one block of code and nothing else.
{guide}
- Take every value from the goal, the inputs or a result. Never invent one. Do all that was asked, and nothing more.
- If a value is missing and no tool can find it, reply {{"question": "what you need to know"}} in place of code.
- If the tools cannot reach the goal, reply {{"cannot": "why not"}}.

The tools, which need no import:
{stubs}"""
_IN_PLACE_OF_STEPS = ("question", "cannot")
_REPAIR = "Reply with the whole corrected plan. Keep everything that the goal asks for."


def _reply_schema(step: dict[str, Any] | None) -> dict[str, Any]:
    """Returns the reply's schema. Tool names are free: forcing one would turn "no tool fits" into a wrong call."""
    text = {"type": "string"}
    fields = {"id": text, "tool": text, "arguments": {"type": "object", "additionalProperties": True}}
    step = step or {
        "type": "object",
        "properties": {**fields, "depends_on": {"type": "array", "items": text}, "when": text, "for_each": text},
        "required": list(fields),
    }
    return {
        "type": "object",
        "properties": {"steps": {"type": "array", "items": step}, "output": {}, "question": text, "cannot": text},
    }


def request_for(context: PlannerContext, task: str, step: dict[str, Any] | None = None) -> list[Message]:
    """With no schema of a `step`, it teaches only what a small model can use."""
    fields = f"\nA step's fields:\n{plan_language.as_lines(step)}\n" if step else ""
    return [
        Message(
            "system", f"{_INSTRUCTIONS}{fields}\nTools:\n" + "\n".join(map(prompts.tool_entry, context.relevant_tools))
        ),
        Message("user", f"{prompts.situation(context)}\n{task}".rstrip()),
        *prompts.repair_exchange(context, _REPAIR),
    ]


def python_request_for(context: PlannerContext, task: str, guide: str) -> list[Message]:
    from planrail.compiler import stubs

    return [
        Message("system", _IN_PYTHON.format(guide=guide, stubs=stubs.for_a_model(context.relevant_tools))),
        Message("user", f"{prompts.situation(context)}\n{task}".rstrip()),
        *prompts.repair_exchange(context, _REPAIR),
    ]


def running_source(context: PlannerContext) -> str | None:
    """Of the plan that the run has, if the model wrote that in Python."""
    notes = decisions.notes_of(context)
    source = notes.get("running") if context.refusals else notes.get("source")
    return source if decisions.own_steps(context) else None


async def write_plan(deps: PlannerDeps, context: PlannerContext, task: str, *, is_whole: bool) -> dict[str, Any]:
    """Asks the model for a `plan` decision, or whatever it says instead. The caller judges one with no steps.

    A whole plan must keep every action; a window need not.
    """
    reply = await _ask(deps, context, task, is_whole)
    notes = {**(decisions.notes_of(context) if context.refusals else {}), "reply": shorten(reply.text, 20_000)}
    notes.pop("source", None)
    notes |= {"running": running} if (running := running_source(context)) else {}
    try:
        source, rest = python_plans.source_in(reply) if is_whole else (None, reply.text)
        reply = replace(reply, text=rest)
        if source is not None and not _has_an_answer(reply):
            return _from_python(context, source, notes)
        if is_whole and deps.settings.plan_language == "python" and not (reply.cut_off or "{" in rest):
            raise UnreadableReply("The reply holds no function. Write def plan(), in a block of code.")
        answer = extract(reply, _is_answer)
    except UnreadableReply as error:
        return decisions.unreadable(str(error), notes)
    if isinstance(inner := answer.get("plan"), dict):
        beside = {key: answer[key] for key in answer if key in Plan.model_fields or key in _IN_PLACE_OF_STEPS}
        if twice := [key for key, value in beside.items() if inner.get(key, value) != value and key != "goal"]:
            return decisions.unreadable(f'"{twice[0]}" is given twice, inside "plan" and beside it.', notes)
        answer = beside | inner
    if answer.get("steps") and (also := [key for key in _IN_PLACE_OF_STEPS if answer.get(key)]):
        return decisions.unreadable(f'Reply with "steps" or with "{also[0]}", not both.', notes)
    if not answer.get("steps") and answer.get("question"):
        question = {"decision": "clarify", "question": values.as_text(answer["question"])}
        return question | ({"notes": {"source": running}} if running else {})
    if not answer.get("steps") and answer.get("cannot"):
        return decisions.decline(f"No tool fits: {values.as_text(answer['cannot'])}")
    if not isinstance(answer.get("steps", []), list):
        return decisions.unreadable('"steps" must be a list.', notes)
    return _proposal(context, {"steps": [], **answer}, notes, is_whole)


async def _ask(deps: PlannerDeps, context: PlannerContext, task: str, is_whole: bool) -> Reply:
    if is_whole and deps.settings.plan_language == "python":
        request = python_request_for(context, task, deps.python_guide(context))
        return await deps.ask(context, role_in(context), request, None)
    step = None if deps.is_small else deps.step_schema(context)
    return await deps.ask(context, role_in(context), request_for(context, task, step), _reply_schema(step))


def _has_an_answer(reply: Reply) -> bool:
    try:
        return bool(extract_all(reply, _is_answer))
    except UnreadableReply:
        return False


def _from_python(context: PlannerContext, source: str, notes: dict[str, Any]) -> dict[str, Any]:
    own = {step.id for step in decisions.own_steps(context)}
    previous = context.plan.to_dict().get("source_lines") if context.plan and own else None
    taken = set(context.steps) if previous else set(context.steps) - own
    try:
        plan = python_plans.compiled(context, source, taken=taken, previous=previous)
    except UnreadableReply as error:
        actions = [spec.name for spec in python_plans.tools_named_in(context, source) if spec.has_side_effects]
        return decisions.unreadable(
            str(error), {**notes, "tools": [*dict.fromkeys([*notes.get("tools", ()), *actions])]}
        )
    return _proposal(context, plan, {**notes, "source": source}, is_whole=True)


def _proposal(context: PlannerContext, answer: dict[str, Any], notes: dict[str, Any], is_whole: bool) -> dict[str, Any]:
    plan = {key: value for key, value in answer.items() if key not in ("question", "cannot", "partial")}
    tools = [call["tool"] for call in decisions.calls_in({"plan": plan})]
    before = [*notes.get("tools", ()), *(context.failed_actions if not context.achieve else ())]
    if plan["steps"] and is_whole and (lost := decisions.dropped_actions(context, before, tools)):
        return decisions.dropped(lost, notes)
    for name in ("achieve", "success_criteria"):
        if isinstance(plan.get(name), str):
            plan[name] = [plan[name]]
        promised = [*notes.get(name, ()), *(plan[name] if isinstance(plan.get(name), list) else ())]
        faulty = any(d.path[:1] == (name,) for d in context.diagnostics)  # a malformed promise may be rewritten
        if promised and not faulty:
            plan[name] = list({values.dumps(promise): promise for promise in promised}.values())
        notes[name] = plan[name] if isinstance(plan.get(name), list) else []
    summary = None
    if "${" not in values.dumps(plan.get("output")):  # with no reference in it, it is a guess at the results
        if plan.get("output") is not None:
            summary = "the model's output refers to no result, so the last step's result is the output"
        is_compiled = "source" in notes  # its other steps hold the function's variables
        plan["output"] = last_result([step for step in plan["steps"] if not is_compiled or "tool" in step])
    plan = with_free_ids(plan, context.steps, keep=[step.id for step in decisions.own_steps(context)])
    plan = {**plan, "goal": context.goal}
    notes = {**notes, "tools": tools}
    return {"decision": "plan", "plan": plan, "reason_summary": summary, "notes": notes}


def last_result(steps: list[Any]) -> str | None:
    id = steps[-1].get("id") if steps and isinstance(steps[-1], dict) else None
    return f"${{{id}}}" if isinstance(id, str | int) else None


def _is_answer(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"steps", "plan", "question", "cannot"})
