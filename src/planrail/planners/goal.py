"""The `goal` planner: works backward from goal facts, with no model, or from the final calls that a model names."""

from typing import Any

from planrail.checks.risk import is_stated
from planrail.core.protocol import PlannerContext
from planrail.models.base import Model, ask
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import drafts, naming
from planrail.planners.chaining import Chain, NoWay, Question
from planrail.plans.facts import parse_fact
from planrail.plans.references import escape
from planrail.text import brief, shorten, suggest


class GoalPlanner:
    def __init__(self, model: Model | None = None) -> None:
        self.model = model

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        if context.trigger == "idle":
            return {"decision": "finish"}
        notes = dict(context.notes or {}) if context.trigger != "new_goal" else {}
        if context.trigger == "open_step":
            notes.pop("calls", None)
        failed = [context.steps[id].tool or "" for id in context.failed_steps]
        notes["avoid"] = sorted(
            {*notes.get("avoid", ()), *(failed if context.trigger not in ("outside_change", "answer") else ())}
        )
        in_words = context.goal != ", ".join(context.achieve) and not (
            context.plan and context.achieve and "calls" not in notes
        )
        if self.model is None or (context.achieve and not in_words):
            return self._from_facts(context, notes)
        # Code first: the same calls may still work, by another route or with a new answer.
        if notes.get("calls") and (context.trigger == "answer" or (context.scope == "step" and not context.refusals)):
            decision = _derive(context, notes)
            if decision["decision"] != "give_up":
                return decision
        return await self._from_words(self.model, context, notes)

    def _from_facts(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if not context.achieve:
            return _give_up("With no model, the goal planner needs the goal as facts.")
        if context.constraints:
            return _give_up("With no model, the goal planner cannot read a constraint in words.")
        decision = _derive(context, notes)
        if context.refusals and decision.get("plan") == context.refusals[-1].decision.get("plan"):
            return _give_up(f"The only plan found did not pass the check. {context.diagnostics[0].message}")
        return decision

    async def _from_words(self, model: Model, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if not context.tools:
            return _give_up("No tool fits: none may be used here.")
        offers = {spec.name: naming.Offer.of(spec, context.tools) for spec in context.tools}
        listed = list(offers.values())
        reply = await ask(model, naming.messages(context, listed), naming.reply_schema(listed), context.meter)
        notes = {**notes, "reply": shorten(reply.text, 20_000), "avoid": []}
        try:
            answer = extract(
                reply, lambda value: isinstance(value, dict) and bool(value.keys() & {"calls", "question"})
            )
            calls = _calls(answer.get("calls") or [], offers, context)
        except UnreadableReply as error:
            return drafts.unreadable(str(error), notes)
        if not calls and answer.get("question"):
            return {"decision": "clarify", "question": str(answer["question"])}
        if not calls and not context.achieve:
            return _give_up("No tool fits the goal.")
        before = [call["tool"] for call in notes.get("calls", ())] if context.refusals or context.failed_steps else []
        done = [step.tool for step in context.steps.values() if step.state == "succeeded" and step.tool]
        if lost := drafts.dropped_actions(context, [*before, *done], [*(call["tool"] for call in calls), *done]):
            return drafts.dropped(lost, notes)
        decision = _derive(context, {**notes, "calls": calls})
        if context.failed_steps and context.plan and _repeats_a_failure(decision, context):
            return _ask_about_a_guess(context, calls, notes) or _give_up("The model found no other way.")
        return decision


def _calls(named: Any, offers: dict[str, naming.Offer], context: PlannerContext) -> list[dict[str, Any]]:
    calls = []
    for call in named if isinstance(named, list) else [named]:
        if not (
            isinstance(call, dict)
            and isinstance(call.get("tool"), str)
            and isinstance(call.get("arguments") or {}, dict)
        ):
            raise UnreadableReply('Each call must be {"tool": "name", "arguments": {...}}.')
        if call["tool"] not in offers:
            raise UnreadableReply(f'There is no tool "{call["tool"]}". {suggest(call["tool"], offers)}')
        offer, arguments = offers[call["tool"]], call.get("arguments") or {}
        for name in arguments:
            if name not in offer.asked and name not in offer.derived and offer.spec.takes.child(name) is None:
                raise UnreadableReply(f'{call["tool"]} has no parameter "{name}". {suggest(name, offer.parameters)}')
        calls.append({"tool": call["tool"], "arguments": naming.grounded(offer, arguments, context)})
    return [_completed(call, calls, offers) for call in calls]


def _completed(call: dict[str, Any], calls: list[dict[str, Any]], offers: dict[str, naming.Offer]) -> dict[str, Any]:
    """Models often name a look-up that another call already implies, with fewer of its values. It is the same one."""
    for other in calls:
        is_behind = call["tool"] in offers[other["tool"]].lookups
        if is_behind and all(other["arguments"].get(name) == value for name, value in call["arguments"].items()):
            return {**call, "arguments": other["arguments"]}
    return call


def _derive(context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
    chain = Chain(context, notes["avoid"])
    specs = {spec.name: spec for spec in chain.specs}
    finals: list[str] = []
    try:
        last_effect = None
        for call in notes.get("calls", ()):
            if (spec := specs.get(call["tool"])) is None:
                raise NoWay(f"{call['tool']} has failed, or may no longer be used")
            stated = escape(call["arguments"])
            own = {
                name: value
                for name, value in stated.items()
                if spec.takes.child(name) is not None and (name in spec.takes.fields or not spec.takes.fields)
            }
            finals.append(id := chain.call(spec, own, given=stated))
            if last_effect:  # the user's order stands: a notice must not go out before, or without, what it announces
                chain.order_after(id, last_effect)
            last_effect = id if spec.has_side_effects else last_effect
        goals = [parse_fact(text) for text in context.achieve]
        chain.achieve_all(goals)
    except Question as question:
        asked = {"question": str(question), "input": question.input, "answer_schema": question.schema}
        return {"decision": "clarify", **asked, "notes": notes}
    except NoWay as problem:
        return _give_up(f"No other way was found: {problem}." if notes["avoid"] else f"No tool fits: {problem}.")
    finals = list(
        dict.fromkeys(finals or [step.id for step in chain.steps if set(step.spec.makes(step.terms)) & set(goals)])
    )
    output = {id: f"${{{id}}}" for id in finals}
    plan = {
        "goal": context.goal,
        "steps": chain.documents(),
        "output": output[finals[0]] if len(finals) == 1 else output or None,
    }
    return {"decision": "plan", "plan": plan, "notes": notes}


def _repeats_a_failure(decision: dict[str, Any], context: PlannerContext) -> bool:
    failed = [
        (step.tool, step.arguments)
        for step in (context.plan.steps if context.plan else ())
        if step.id in context.failed_steps
    ]
    return any((step["tool"], step["arguments"]) in failed for step in decision.get("plan", {}).get("steps", ()))


def _ask_about_a_guess(
    context: PlannerContext, calls: list[dict[str, Any]], notes: dict[str, Any]
) -> dict[str, Any] | None:
    """Where a step failed on a value that the model wrote and the user never said, the user may know the right one."""
    failed = context.steps[context.failed_steps[0]]
    for name, value in (failed.arguments or {}).items():
        written = any(call["arguments"].get(name) == value for call in calls)
        if written and name not in context.inputs and not is_stated(value, naming.said(context)):
            rest = [{**call, "arguments": {k: v for k, v in call["arguments"].items() if k != name}} for call in calls]
            question = f"{failed.tool} failed with {name} = {brief(value)}, which the model chose. What should it be?"
            return {"decision": "clarify", "question": question, "input": name, "notes": {**notes, "calls": rest}}
    return None


def _give_up(reason: str) -> dict[str, Any]:
    return {"decision": "give_up", "reason": reason}
