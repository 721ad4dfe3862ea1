"""The `goal` planner: works backward from goal facts, with no model, or from the final calls that a model names."""

from typing import Any

from planrail.checks.risk import is_stated
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply
from planrail.planners import decisions
from planrail.planners.builtin import goal_prompt
from planrail.planners.builtin.backward_chaining import Chain, NeedsInput, Unreachable
from planrail.planners.builtin.goal_calls import NamedCalls
from planrail.planners.deps import PlannerDeps, role_in
from planrail.planners.llm import argument_repair, prompts, unsourced_values
from planrail.planners.llm.tool_calling import Call, ask_for_calls
from planrail.plans.facts import parse_fact
from planrail.text import brief, suggest

_REPAIR = "Reply again with all the calls, corrected."


class GoalPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle":
            return decisions.FINISH
        notes = (
            unsourced_values.with_answer(context, decisions.notes_of(context)) if context.trigger != "new_goal" else {}
        )
        if context.trigger == "open_step":
            notes.pop("calls", None)
        failed = [context.steps[id].tool or "" for id in context.failed_steps]
        notes["avoid"] = sorted(
            {*notes.get("avoid", ()), *(failed if context.trigger not in ("outside_change", "answer") else ())}
        )
        in_words = context.goal != ", ".join(context.achieve) and not (
            context.plan and context.achieve and "calls" not in notes
        )
        if not self.deps.models or (context.achieve and not in_words):
            return self._from_facts(context, notes)
        # Code first: the same calls may still work, by another route or with a new answer.
        if notes.get("calls") and (context.trigger == "answer" or (context.scope == "step" and not context.refusals)):
            decision = _derive(context, notes)
            if decision["decision"] != "give_up":
                return decision
        return await self.from_words(context, notes)

    def _from_facts(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if not context.achieve:
            return decisions.give_up("With no model, the goal planner needs the goal as facts.")
        if context.constraints:
            return decisions.give_up("With no model, the goal planner cannot read a constraint in words.")
        decision = _derive(context, notes)
        if context.refusals and decision.get("plan") == context.refusals[-1].decision.get("plan"):
            return decisions.give_up(f"The only plan found did not pass the check. {context.diagnostics[0].message}")
        return decision

    async def from_words(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if not context.tools:
            return decisions.decline("No tool fits: none may be used here.")
        offers = {spec.name: goal_prompt.FlattenedTool.of(spec, context.tools) for spec in context.relevant_tools}
        functions = [offer.function() for offer in offers.values()]
        request = prompts.request(context) + goal_prompt.reminder(context.goal, context.relevant_tools)
        conversation = [Message("user", request), *prompts.repair_exchange(context, _REPAIR)]
        answer = await ask_for_calls(
            self.deps, context, role_in(context), goal_prompt.INSTRUCTIONS, functions, conversation
        )
        notes = {**notes, "reply": answer.reply, "avoid": []}
        if answer.fault:
            return decisions.unreadable(answer.fault, notes)
        if (answer.calls or not context.achieve) and (instead := argument_repair.instead_of_calls(context, answer)):
            return instead
        try:
            calls = _grounded(answer.calls, offers, context)
        except UnreadableReply as error:
            return decisions.unreadable(str(error), notes)
        before = [call["tool"] for call in notes.get("calls", ())] if context.refusals or context.failed_steps else []
        if lost := decisions.dropped_actions(context, before, [call["tool"] for call in calls]):
            return decisions.dropped(lost, notes)
        decision = _derive(context, {**notes, "calls": calls})
        if decisions.repeats_a_failure(decision, context):
            return _ask_about_a_guess(context, calls, notes) or decisions.give_up("The model found no other way.")
        # The same call, with a reference written out: worth another try, unless it rests on a made-up value.
        failed = [(context.steps[id].tool, context.steps[id].arguments) for id in context.failed_steps]
        is_a_retry = any((call["tool"], call.get("arguments")) in failed for call in decisions.calls_in(decision))
        return (is_a_retry and _ask_about_a_guess(context, calls, notes)) or decision


def _grounded(named: list[Call], offers: dict[str, goal_prompt.FlattenedTool], context: PlannerContext) -> list[Call]:
    """What a look-up can give is in doubt unless the user said it."""
    calls = []
    for call in named:
        if call["tool"] not in offers:
            raise UnreadableReply(f'There is no tool "{call["tool"]}". {suggest(call["tool"], offers)}')
        offer = offers[call["tool"]]
        schemas = offer.derived | offer.asked
        for name in call["arguments"]:
            if name not in schemas and offer.spec.takes.child(name) is None:
                raise UnreadableReply(f'{call["tool"]} has no parameter "{name}". {suggest(name, offer.parameters)}')
        typed = {n: schemas[n].decode(v, scalars=True) if n in schemas else v for n, v in call["arguments"].items()}
        typed = {n: v for n, v in typed.items() if v is not None or n not in schemas or "null" in schemas[n].types}
        examined = unsourced_values.set_apart(context, {**call, "arguments": typed}, schemas, offer.spec, offer.derived)
        # A phone number that is given both as the phone and as the id that it would find is hardly the id.
        said = [value for name, value in typed.items() if name in offer.asked and name not in offer.spec.takes.fields]
        for name in offer.derived.keys() - offer.asked.keys():
            if name in examined["arguments"] and typed[name] in said:
                examined["doubts"][name] = examined["arguments"].pop(name)
        calls.append(examined)
    return [_completed(call, calls, offers) for call in calls]


def _completed(
    call: dict[str, Any], calls: list[dict[str, Any]], offers: dict[str, goal_prompt.FlattenedTool]
) -> dict[str, Any]:
    """Models often name a look-up that another call already implies, with fewer of its values. It is the same one."""
    for other in calls:
        is_behind = call["tool"] in offers[other["tool"]].lookups
        if (
            is_behind
            and not call["doubts"].keys() & other["arguments"].keys()
            and all(other["arguments"].get(name) == value for name, value in call["arguments"].items())
        ):
            return {**call, "arguments": other["arguments"]}
    return call


def _derive(context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
    chain = Chain(context, notes["avoid"])
    named = NamedCalls(context, chain, notes)
    try:
        named.add_all()
        goals = [parse_fact(text) for text in context.achieve]
        chain.achieve_all(goals)
    except NeedsInput as question:
        return {"notes": notes, **question.decision}
    except Unreachable as problem:
        return decisions.give_up(
            f"No other way was found: {problem}." if notes["avoid"] else f"No tool fits: {problem}."
        )
    finals = list(
        dict.fromkeys(named.ids or [step.id for step in chain.steps if set(step.spec.makes(step.terms)) & set(goals)])
    )
    remarks = {id: " ".join(said) for id, said in named.remarks.items() if said}
    steps = [
        step | {"description": remarks[step["id"]]} if step["id"] in remarks else step for step in chain.documents()
    ]
    plan = {"goal": context.goal, "steps": steps, "output": decisions.output_of(finals)}
    return {"decision": "plan", "plan": plan, "reason_summary": " ".join(remarks.values()) or None, "notes": notes}


def _ask_about_a_guess(
    context: PlannerContext, calls: list[dict[str, Any]], notes: dict[str, Any]
) -> dict[str, Any] | None:
    """Where a step failed on a value that the model made up, the user may know the right one."""
    failed = context.steps[context.failed_steps[0]]
    for name, value in (failed.arguments or {}).items():
        written = any(call["arguments"].get(name) == value for call in calls)
        if written and name not in context.inputs and not is_stated(value, argument_repair.known(context)):
            rest = [
                {**call, "arguments": {k: v for k, v in call["arguments"].items() if (k, v) != (name, value)}}
                for call in calls
            ]
            question = f"{failed.tool} failed with {name} = {brief(value)}, which the model chose. What should it be?"
            return {"decision": "clarify", "question": question, "input": name, "notes": {**notes, "calls": rest}}
    return None
