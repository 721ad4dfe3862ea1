"""Tells what a model took from the user's words from what it made up."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from planrail import values
from planrail.checks.risk import is_stated
from planrail.core.protocol import PlannerContext
from planrail.planners import drafts, prompts
from planrail.planners.calling import Answer, Call
from planrail.text import misspelling_of
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec

_NUMBER_WORD = re.compile(
    r"\b(one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty|"
    r"hundred|thousand|dozen|half|single|first|second|third|last|next|today|tomorrow|yesterday|day|week|month|year)\b|"
    r"[^\x00-\x7f]",  # in another language, they would not be seen
    re.IGNORECASE,
)


def said(context: PlannerContext) -> str:
    """All that the user has said."""
    given = values.dumps([dict(context.inputs), [answer for _, answer in context.answers]])
    return " ".join([context.goal, context.run_goal, *context.constraints, given])


def known(context: PlannerContext) -> str:
    return " ".join([said(context), *(values.dumps(step.result) for step in context.steps.values())])


def stated_arguments(
    context: PlannerContext, arguments: Mapping[str, Any], schemas: Mapping[str, Schema], strict: Collection[str] = ()
) -> dict[str, Any]:
    """The arguments that the model did not make up.

    An id, an address or an amount is kept only if the user said it or a step gave it, and so is any of `strict`.
    Free text and choices from a list are the model's to write; the preview marks those.
    """
    stated, kept = known(context), {}
    for name, value in arguments.items():
        is_exact = isinstance(value, int | float) or (isinstance(value, str) and re.fullmatch(r"\S*[\d@/]\S*", value))
        is_choice = name in schemas and schemas[name].choices
        must_be_said = name in strict or name in context.inputs or (is_exact and not is_choice)
        if value != "" and (not must_be_said or is_stated(value, stated)):
            kept[name] = value
    return kept


def tidied(context: PlannerContext, calls: list[Call]) -> list[Call]:
    """Mends a small model's slips in calls that change nothing. Any other call is for the check to refuse."""
    reads, stated = {spec.name: spec for spec in context.tools if not spec.has_side_effects}, known(context)
    calls = [_tidied(call, reads[call["tool"]], stated) if call["tool"] in reads else call for call in calls]

    def is_part_of(call: Call, other: Call) -> bool:
        """The other only turns on more options."""
        extra = [value for name, value in other["arguments"].items() if name not in call["arguments"]]
        is_alike = call["tool"] == other["tool"] and {**other["arguments"], **call["arguments"]} == other["arguments"]
        return is_alike and bool(extra) and all(value is True for value in extra)

    return [c for c in calls if c["tool"] not in reads or not any(is_part_of(c, other) for other in calls)]


def _tidied(call: Call, spec: ToolSpec, stated: str) -> Call:
    arguments, takes = dict(call["arguments"]), spec.takes
    strays = [name for name in arguments if name not in takes.fields and takes.child(name) is None]
    missing = [name for name in takes.required if name not in arguments and name in takes.fields]
    for name in strays:
        meant = [other for other in takes.fields if other not in arguments and other.casefold() == name.casefold()]
        meant = meant or (missing if len(strays) == len(missing) == 1 else [])
        if meant and not takes.fields[meant[0]].complaint(arguments[name]):
            arguments[meant[0]] = arguments.pop(name)
        elif not is_stated(arguments[name], stated):
            del arguments[name]
    # A number can be worked out from another, as 120 minutes from 2 hours, but not if none is left over.
    written = values.dumps(arguments)
    if not _NUMBER_WORD.search(stated) and all(number in written for number in re.findall(r"\d+", stated)):
        for name, value in call["arguments"].items():
            if (
                type(value) in (int, float)
                and name in takes.fields.keys() - takes.required
                and not is_stated(value, stated)
            ):
                del arguments[name]
    return {**call, "arguments": arguments}


def without_repeats(context: PlannerContext, calls: list[Call]) -> list[Call]:
    """The same call twice is a stammer, unless making it twice does something twice."""
    harmless = {spec.name for spec in context.tools if spec.idempotent}
    return [call for n, call in enumerate(calls) if call["tool"] not in harmless or call not in calls[:n]]


def instead_of_calls(context: PlannerContext, answer: Answer) -> dict[str, Any] | None:
    """A question or a refusal, where the answer holds no call of a tool that exists."""
    names = [spec.name for spec in context.tools]
    if any(call["tool"] in names or misspelling_of(call["tool"], names) for call in answer.calls):
        return None
    if answer.calls:
        return drafts.decline(
            f"No tool fits: the model wanted one like {prompts.summary(answer.calls[0]['tool'], 80)}."
        )
    if answer.words.endswith(("?", "？")):
        return {"decision": "clarify", "question": prompts.summary(answer.words, 1000), "notes": {"calls": []}}
    return drafts.decline(
        f"No tool fits: {prompts.summary(answer.words)}" if answer.words else "No tool fits the goal."
    )


def question_for(spec: ToolSpec, name: str, sources: Collection[str] = ()) -> dict[str, Any]:
    """The answer becomes the input of that name."""
    wanted = spec.takes.fields.get(name) or Schema.of({})
    kind = None if "string" in wanted.types and not wanted.choices else prompts.type_of(wanted)
    about = "; ".join(filter(None, [wanted.get("description"), kind]))
    question = f'What should {spec.name} get for "{name}"{f" ({about})" if about else ""}?'
    if sources:
        question += f" Give the value, or the tool to take it from: {' or '.join(sources)}."
    schema = wanted.document if isinstance(wanted.node, dict) and not sources else None
    return {"decision": "clarify", "question": question, "input": name, "answer_schema": schema}
