"""Values that a model wrote and the user never gave. Nothing takes their place unseen: the user is asked.

A call keeps them under "doubts", apart from its arguments, until they are settled.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planrail import values
from planrail.checks.risk import is_stated
from planrail.core.planner_api import PlannerContext
from planrail.planners.llm import quantities, questions, user_text
from planrail.planners.llm.tool_calling import ProposedCall
from planrail.text import brief, call_text
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec

OMIT = "omit"  # the answer that leaves an optional argument out
_EXACT = re.compile(r"\S*[\d@/]\S*")
_AMOUNT_IN_WORDS = re.compile(
    r"\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen|"
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|dozen|half|third|quarter|double|twice)\b|"
    r"[半两二三四五六七八九十百千万]+",
    re.IGNORECASE,
)


def mark_unsourced(
    context: PlannerContext,
    call: ProposedCall,
    schemas: Mapping[str, Schema],
    spec: ToolSpec,
    strict: Collection[str] = (),
) -> ProposedCall:
    """Returns the call, with each unsourced value moved from its arguments to its "doubts".

    An id, an address or an amount is in doubt unless the user said it or a step gave it, and so is any of `strict`.
    So is a value that goes against the input of its name, unless the user's words have it. Other free text and choices
    from a list are the model's to write; the preview marks those.
    """
    known = user_text.with_results(context)
    words = user_text.prose(context)

    def is_in_doubt(name: str, value: Any) -> bool:
        schema = schemas.get(name) or Schema.of({})
        if name in context.inputs:
            is_the_input = values.digest(value) == values.digest(schema.decode(context.inputs[name], scalars=True))
            return not is_the_input and (is_stated(value, "") or not is_stated(value, words))
        if value == "":
            return name in strict or name in spec.takes.required or name not in spec.takes.fields
        is_exact = isinstance(value, int | float) or (isinstance(value, str) and _EXACT.fullmatch(value))
        return bool(name in strict or (is_exact and not schema.choices)) and not is_stated(value, known)

    doubts = {name: value for name, value in call["arguments"].items() if is_in_doubt(name, value)}
    kept = {name: value for name, value in call["arguments"].items() if name not in doubts}
    return {**call, "arguments": kept, "doubts": doubts}


def unused_amounts(context: PlannerContext, calls: Sequence[ProposedCall]) -> list[str]:
    """Lists the numbers in the goal that no call uses. An unsourced or missing value may be meant as one."""
    words = " ".join([context.goal, *context.constraints])
    used = [call["arguments"] for call in calls]
    spelled_out = [word for word in _AMOUNT_IN_WORDS.findall(words) if not is_stated(word, values.dumps(used))]
    return [*quantities.unused_quantities(words, used), *spelled_out]


def has_approver(context: PlannerContext, spec: ToolSpec) -> bool:
    """Whether a person is sure to see the real arguments of a call before it is made."""
    return spec.risk == "critical" or (spec.risk == "high" and spec.name not in context._waivable)


def question(
    notes: dict[str, Any], number: int, spec: ToolSpec, name: str, why: str = "", sources: Sequence[str] = ()
) -> dict[str, Any]:
    """Asks about one argument of one call in `notes`. The answer is for that call alone, and is not an input."""
    call = notes["calls"][number]
    asked = questions.question_for(spec, name, sources)
    why = why or f"The model wrote {brief(call['doubts'][name], 200)}, which you did not say."
    is_optional = name in spec.takes.fields and name not in spec.takes.required
    text = f"{asked['question']} {why}"
    if len(notes["calls"]) > 1:
        text += f" This is call {number + 1} of {len(notes['calls'])}: {call_text(call['tool'], call['arguments'])}."
    if is_optional and not sources:
        text += f' To leave it out, answer "{OMIT}".'
    asking = {"call": number, "tool": spec.name, "name": name, "question": text}
    asking["without"] = list(sources) or ([OMIT] if is_optional else [])
    schema = None if asking["without"] else asked["answer_schema"]
    return {"decision": "clarify", "question": text, "answer_schema": schema, "notes": {**notes, "asking": asking}}


def repeat_question(notes: dict[str, Any], number: int) -> dict[str, Any]:
    call = notes["calls"][number]
    text = (
        f"The model wrote {call_text(call['tool'], call['arguments'])} again. Approve to repeat it, or reject to stop."
    )
    asking = {"call": number, "question": text}
    return {"decision": "request_human", "reason": text, "notes": {**notes, "asking": asking}}


def apply_answer(context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
    """Returns the notes, with the user's answer to one of these questions written into its call."""
    asking = notes.get("asking")
    notes = {key: value for key, value in notes.items() if key != "asking"}
    if not (asking and notes.get("calls") and context.trigger == "answer"):
        return notes
    answers = [answer for asked, answer in context.answers if asked == asking["question"]]
    if not answers:
        return notes
    calls = values.copy(notes["calls"])
    call = calls[asking["call"]]
    if (name := asking.get("name")) is None:
        call["is_meant"] = True
        return {**notes, "calls": calls}
    schemas = [spec.takes.child(name) for spec in context.tools if spec.name == asking["tool"]]
    schema = next(filter(None, schemas), Schema.of({}))
    if answers[-1] in asking["without"]:
        call["sources"] = {**call.get("sources", {}), name: answers[-1]}
    else:
        value = schema.decode(answers[-1], scalars=True)
        if schema.complaint(value):
            return notes  # the question is asked again
        call["arguments"][name] = value
    call.get("doubts", {}).pop(name, None)
    return {**notes, "calls": calls}
