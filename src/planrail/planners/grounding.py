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
