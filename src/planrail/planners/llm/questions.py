"""Decisions that go back to the user: a question about a missing value, or a refusal of the goal."""

from collections.abc import Collection
from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.llm import prompts
from planrail.planners.llm.tool_calling import ToolCallReply
from planrail.text import misspelling_of
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec


def instead_of_calls(context: PlannerContext, answer: ToolCallReply) -> dict[str, Any] | None:
    """Returns a question or a refusal, if the model's reply calls no tool that exists."""
    names = [spec.name for spec in context.tools]
    if any(call["tool"] in names or misspelling_of(call["tool"], names) for call in answer.calls):
        return None
    if answer.calls:
        return decisions.decline(
            f"No tool fits: the model wanted one like {prompts.summary(answer.calls[0]['tool'], 80)}."
        )
    if answer.words.endswith(("?", "？")):
        return {"decision": "clarify", "question": prompts.summary(answer.words, 1000), "notes": {"calls": []}}
    return decisions.decline(
        f"No tool fits: {prompts.summary(answer.words)}" if answer.words else "No tool fits the goal."
    )


def question_for(spec: ToolSpec, name: str, sources: Collection[str] = ()) -> dict[str, Any]:
    """Asks for a parameter's value. The answer becomes the run's input of that name."""
    wanted = spec.takes.fields.get(name) or Schema.of({})
    kind = None if "string" in wanted.types and not wanted.choices else prompts.type_of(wanted)
    about = "; ".join(filter(None, [wanted.get("description"), kind]))
    question = f'What should {spec.name} get for "{name}"{f" ({about})" if about else ""}?'
    if sources:
        question += f" Give the value, or the tool to take it from: {' or '.join(sources)}."
    schema = wanted.document if isinstance(wanted.node, dict) and not sources else None
    return {"decision": "clarify", "question": question, "input": name, "answer_schema": schema}
