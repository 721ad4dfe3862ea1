"""The `goal` planner: works backward from goal facts, with no model, or from the final calls that a model names.

`goal`, `hybrid` and `direct` doubt an id, an address or a number that the user did not say and no step gave, and any
value that goes against the input of its name. They ask, and show what the model wrote. "Refund $10" with a model's
`amount_cents: 1000` is therefore a question. The answer is for that one call. It may name the look-up to take the
value from, or be `omit` for an optional argument. Two cases need no question:

- `direct` lets a read use the model's own value, unless it goes against an input.
- `goal` takes a required value from its look-up if the goal has no number that goes unused, and the call either
  changes nothing or is sure to have an approver: it is `critical`, or `high` with no `allow` rule. The approval
  request and the log give the model's value.

The other planners pass a model's values on as written. For a small model, `"5"` is read as 5 where the parameter
takes no text, and `null` as no value where it cannot be null. If a model leaves out a value that the user gave, the
parameter's default applies; `goal` notices only where a look-up would supply a number in its place.

How `goal` derives the steps:

- It meets a precondition with a tool that has that effect, trying the least risky and cheapest first.
- It fills a parameter from, in this order: the goal; an input of that name; the one `low` tool whose result has that
  named type, or a field of that name and type; the default. With no source, or several, it asks.
- Where the goal sounds like several actions, the prompt numbers them, since a small model stops after the first.
- It asks about a value that the model wrote and the user never said, and before it repeats a call that is not
  idempotent.
- After a failure it looks for another tool with the same effect. If the step failed on a value that the model chose,
  it asks the user for that value.
"""

from typing import Any

from planrail.checks.risk import is_stated
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply
from planrail.planners import decisions
from planrail.planners.builtin import goal_prompt
from planrail.planners.builtin.backward_chaining import BackwardChain, NeedsInput, Unreachable
from planrail.planners.builtin.goal_calls import NamedCalls
from planrail.planners.deps import PlannerDeps, role_in
from planrail.planners.llm import prompts, questions, unsourced_values, user_text
from planrail.planners.llm.tool_calling import ProposedCall, ask_for_calls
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
            unsourced_values.apply_answer(context, decisions.notes_of(context)) if context.trigger != "new_goal" else {}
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
            decision = _derive_plan(context, notes)
            if decision["decision"] != "give_up":
                return decision
        return await self.from_words(context, notes)

    def _from_facts(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if not context.achieve:
            return decisions.give_up("With no model, the goal planner needs the goal as facts.")
        if context.constraints:
            return decisions.give_up("With no model, the goal planner cannot read a constraint in words.")
        decision = _derive_plan(context, notes)
        if context.refusals and decision.get("plan") == context.refusals[-1].decision.get("plan"):
            return decisions.give_up(f"The only plan found did not pass the check. {context.diagnostics[0].message}")
        return decision

    async def from_words(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if not context.tools:
            return decisions.decline("No tool fits: none may be used here.")
        flattened_tools = {
            spec.name: goal_prompt.FlattenedTool.of(spec, context.tools) for spec in context.relevant_tools
        }
        functions = [flattened.function() for flattened in flattened_tools.values()]
        request = prompts.request(context) + goal_prompt.reminder(context.goal, context.relevant_tools)
        conversation = [Message("user", request), *prompts.repair_exchange(context, _REPAIR)]
        answer = await ask_for_calls(
            self.deps, context, role_in(context), goal_prompt.INSTRUCTIONS, functions, conversation
        )
        notes = {**notes, "reply": answer.reply, "avoid": []}
        if answer.fault:
            return decisions.unreadable(answer.fault, notes)
        if answer.calls or not context.achieve:
            instead = questions.instead_of_calls(context, answer)
            if instead:
                return instead
        try:
            calls = _checked_calls(answer.calls, flattened_tools, context)
        except UnreadableReply as error:
            return decisions.unreadable(str(error), notes)
        before = [call["tool"] for call in notes.get("calls", ())] if context.refusals or context.failed_steps else []
        if lost := decisions.dropped_actions(context, before, [call["tool"] for call in calls]):
            return decisions.dropped(lost, notes)
        decision = _derive_plan(context, {**notes, "calls": calls})
        if decisions.repeats_a_failure(decision, context):
            return _ask_about_a_guess(context, calls, notes) or decisions.give_up("The model found no other way.")
        # The same call, with a reference written out: worth another try, unless it rests on a made-up value.
        failed = [(context.steps[id].tool, context.steps[id].arguments) for id in context.failed_steps]
        is_a_retry = any((call["tool"], call.get("arguments")) in failed for call in decisions.calls_in(decision))
        question = _ask_about_a_guess(context, calls, notes) if is_a_retry else None
        return question or decision


def _checked_calls(
    named: list[ProposedCall], flattened_tools: dict[str, goal_prompt.FlattenedTool], context: PlannerContext
) -> list[ProposedCall]:
    """Checks and types the model's calls. A value that a look-up can give is unsourced unless the user said it."""
    calls = []
    for call in named:
        if call["tool"] not in flattened_tools:
            raise UnreadableReply(f'There is no tool "{call["tool"]}". {suggest(call["tool"], flattened_tools)}')
        flattened = flattened_tools[call["tool"]]
        schemas = flattened.derived | flattened.asked
        for name in call["arguments"]:
            if name not in schemas and flattened.spec.takes.child(name) is None:
                raise UnreadableReply(
                    f'{call["tool"]} has no parameter "{name}". {suggest(name, flattened.parameters)}'
                )
        typed = {n: schemas[n].decode(v, scalars=True) if n in schemas else v for n, v in call["arguments"].items()}
        typed = {n: v for n, v in typed.items() if v is not None or n not in schemas or "null" in schemas[n].types}
        examined = unsourced_values.mark_unsourced(
            context, {**call, "arguments": typed}, schemas, flattened.spec, flattened.derived
        )
        # A phone number that is given both as the phone and as the id that it would find is hardly the id.
        stated = [
            value
            for name, value in typed.items()
            if name in flattened.asked and name not in flattened.spec.takes.fields
        ]
        for name in flattened.derived.keys() - flattened.asked.keys():
            if name in examined["arguments"] and typed[name] in stated:
                examined["doubts"][name] = examined["arguments"].pop(name)
        calls.append(examined)
    return [_merge_implied_lookup(call, calls, flattened_tools) for call in calls]


def _merge_implied_lookup(
    call: dict[str, Any], calls: list[dict[str, Any]], flattened_tools: dict[str, goal_prompt.FlattenedTool]
) -> dict[str, Any]:
    """Gives a look-up the arguments of the call that implies it: models often name it too, with fewer values."""
    for other in calls:
        is_its_lookup = call["tool"] in flattened_tools[other["tool"]].lookups
        if (
            is_its_lookup
            and not call["doubts"].keys() & other["arguments"].keys()
            and all(other["arguments"].get(name) == value for name, value in call["arguments"].items())
        ):
            return {**call, "arguments": other["arguments"]}
    return call


def _derive_plan(context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
    chain = BackwardChain(context, notes["avoid"])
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
    remarks = {id: " ".join(lines) for id, lines in named.remarks.items() if lines}
    steps = [
        step | {"description": remarks[step["id"]]} if step["id"] in remarks else step for step in chain.documents()
    ]
    plan = {"goal": context.goal, "steps": steps, "output": decisions.output_of(finals)}
    return {"decision": "plan", "plan": plan, "reason_summary": " ".join(remarks.values()) or None, "notes": notes}


def _ask_about_a_guess(
    context: PlannerContext, calls: list[dict[str, Any]], notes: dict[str, Any]
) -> dict[str, Any] | None:
    """Asks the user for the right value, if a step failed on one that the model made up."""
    failed = context.steps[context.failed_steps[0]]
    for name, value in (failed.arguments or {}).items():
        written = any(call["arguments"].get(name) == value for call in calls)
        if written and name not in context.inputs and not is_stated(value, user_text.with_results(context)):
            rest = [
                {**call, "arguments": {k: v for k, v in call["arguments"].items() if (k, v) != (name, value)}}
                for call in calls
            ]
            question = f"{failed.tool} failed with {name} = {brief(value)}, which the model chose. What should it be?"
            return {"decision": "clarify", "question": question, "input": name, "notes": {**notes, "calls": rest}}
    return None
