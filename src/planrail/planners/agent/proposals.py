"""Turns the model's reply into a decision. A value is passed on as the model wrote it, or refused."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.errors import InputError
from planrail.models.base import Reply
from planrail.models.history import ModelCall
from planrail.models.replies import UnreadableReply
from planrail.planners import decisions
from planrail.planners.agent import results
from planrail.planners.agent.toolbox import LOOKUPS, Toolbox, is_wrapped
from planrail.planners.llm import python_plans, tool_calling
from planrail.plans.definitions import walk
from planrail.plans.references import escape
from planrail.plans.rewrite import with_free_ids
from planrail.tools.schemas import Schema

LOOK_AGAIN = {"decision": "observe"}  # the reply is recorded, and the agent is asked again


def arguments_of(call: ModelCall) -> dict[str, Any]:
    given = call.arguments or {}
    try:
        parsed = values.to_json(values.loads(given) if isinstance(given, str) else given, "They")
    except (ValueError, InputError):
        parsed = None
    if not isinstance(parsed, dict):
        raise UnreadableReply(f"The arguments of {call.name} are not a JSON object.")
    return parsed


def for_calls(context: PlannerContext, toolbox: Toolbox, words: str, calls: list[ModelCall]) -> dict[str, Any]:
    """Raises UnreadableReply. A decision of the kind "achieve" is for the agent to solve."""
    if len(calls) > tool_calling.MAX_CALLS:
        raise UnreadableReply(f"It makes more than {tool_calling.MAX_CALLS} calls.")
    parsed = [(toolbox.kind_of(call.name), call, arguments_of(call)) for call in calls]
    for kind, call, arguments in parsed:
        if kind and kind not in LOOKUPS:
            if len(calls) > 1:
                raise UnreadableReply(f"{call.name} must be the only call in its reply.")
            function = next(it for it in toolbox.functions if it.name == call.name)
            if kind != "submit_plan" and (complaint := Schema.of(function.parameters).complaint(arguments)):
                raise UnreadableReply(f"The arguments of {call.name} do not fit: {complaint}.")
            return _for_own_function(context, toolbox, kind, arguments, words)
    made = [
        {"tool": toolbox.tool_named(call.name), "arguments": arguments} for kind, call, arguments in parsed if not kind
    ]
    if toolbox.is_small:
        made = [tool_calling.with_typed_arguments(call, context) for call in made]
    made = [{**call, "arguments": results.as_template(context, call["arguments"])} for call in made]
    return {"decision": "tool_call", "calls": made} if made else LOOK_AGAIN


def _for_own_function(
    context: PlannerContext, toolbox: Toolbox, kind: str, arguments: dict[str, Any], words: str
) -> dict[str, Any]:
    match kind:
        case "ask_user":
            return {"decision": "clarify", "question": arguments["question"]}
        case "give_up":
            return stopping(context, arguments["reason"])
        case "final_answer":
            output = arguments["value"] if is_wrapped(context.output_schema or {}) else arguments
            return finishing(context, output, words)
        case "achieve":
            return {"decision": "achieve", "facts": arguments["facts"]}
        case "wait_until":
            step = {
                "id": "wait",
                "tool": arguments["tool"],
                "arguments": results.as_template(context, arguments["arguments"]),
            }
            poll = {"every": arguments["every_seconds"], "for": arguments["for_seconds"]}
            return planning(context, toolbox, "", [step | {"poll": poll, "success_criteria": [arguments["condition"]]}])
    if "code" in arguments or (toolbox.takes_python and "steps" not in arguments):
        return _for_code(context, arguments)
    if not (isinstance(arguments.get("steps"), list) and arguments["steps"]) or arguments.keys() - {"goal", "steps"}:
        raise UnreadableReply('A plan has a "goal" and a list of "steps", and nothing else.')
    if strays := {name for step in walk(arguments["steps"]) for name in step} - {*toolbox.step_fields}:
        raise UnreadableReply(f'A step has no "{min(strays)}". It may have: {", ".join(toolbox.step_fields)}.')
    return planning(context, toolbox, values.as_text(arguments.get("goal", "")), arguments["steps"])


def _for_code(context: PlannerContext, arguments: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(code := arguments.get("code"), str) or arguments.keys() - {"goal", "code"}:
        raise UnreadableReply('A plan has a "goal" and its "code" as text, and nothing else.')
    if code.lstrip().startswith("```"):
        code = python_plans.source_in(Reply(code))[0] or code
    # In a conversation the ids are the plan's own, so that the same code is the same plan to an approver.
    taken = set(context.steps) if context._news is None else ()
    compiled = python_plans.compiled(context, code, taken=taken, with_last_step=True)
    if compiled.keys() & {"on_failure", "achieve"}:
        raise UnreadableReply("A plan of yours has no options. Remove @plan_options.")
    goal = values.as_text(arguments.get("goal", ""))
    return _decision(context, goal, steps=compiled["steps"], source_lines=compiled["source_lines"])


def planning(context: PlannerContext, toolbox: Toolbox, goal: str, steps: list[Any]) -> dict[str, Any]:
    named = values.copy(steps)
    for step in (step for step in walk(named) if "tool" in step):
        step["tool"] = toolbox.tool_named(step["tool"])
    return _decision(context, goal, steps=named)


def _decision(context: PlannerContext, goal: str, **parts: Any) -> dict[str, Any]:
    plan = {"goal": goal, **parts}
    if context._news is None:  # in a run, it adds to the steps so far
        plan = with_free_ids({**plan, "goal": context.goal, "partial": True}, context.steps)
    return {"decision": "plan", "plan": plan, "approve_once": True, "reason_summary": goal or None}


def finishing(context: PlannerContext, output: Any, words: str) -> dict[str, Any]:
    """Words do not make good a call that failed, so a run then fails, with the words in its detail."""
    if context._news is None and (context.failed_actions or (context.trigger != "idle" and context.failed_steps)):
        return decisions.give_up(f"The agent said: {words or values.as_text(output)}")
    return {"decision": "finish", "output": escape(output), "reason": words if context.output_schema else None}


def stopping(context: PlannerContext, reason: str) -> dict[str, Any]:
    reason = reason.strip() or "The model gave up."
    if context.failed_steps or context.failed_actions:
        return decisions.give_up(reason)
    if decisions.done_tools(context):
        return {"decision": "finish", "status": "insufficient_evidence", "reason": reason}
    return decisions.decline(reason)
