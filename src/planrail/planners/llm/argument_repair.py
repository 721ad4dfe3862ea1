"""Tells what a model took from the user's words from what it made up."""

from collections.abc import Collection
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.planners import decisions
from planrail.planners.llm import prompts
from planrail.planners.llm.tool_calling import Call, ToolCallReply
from planrail.text import misspelling_of
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec


def words_of(context: PlannerContext) -> str:
    """All that the user has said, apart from the inputs."""
    answers = values.dumps([answer for _, answer in context.answers])
    return " ".join([context.goal, context.run_goal, *context.constraints, answers])


def said(context: PlannerContext) -> str:
    """All that the user has said."""
    return f"{words_of(context)} {values.dumps(dict(context.inputs))}"


def known(context: PlannerContext) -> str:
    return " ".join([said(context), *(values.dumps(step.result) for step in context.steps.values())])


def with_names_mended(call: Call, spec: ToolSpec) -> tuple[Call, list[str]]:
    """For a call that changes nothing: each misnamed argument under the one name that it can mean, and a note of it.

    No value is changed or left out. An argument that fits no parameter stays, for the check to refuse.
    """
    arguments, takes, remarks = dict(call["arguments"]), spec.takes, []
    strays = [name for name in arguments if name not in takes.fields and takes.child(name) is None]
    missing = [name for name in takes.required if name not in arguments and name in takes.fields]
    for name in strays:
        meant = [other for other in takes.fields if other not in arguments and other.casefold() == name.casefold()]
        # A number under another name may be in another unit.
        if not meant and len(strays) == len(missing) == 1 and isinstance(arguments[name], str):
            meant = missing
        if meant and not takes.fields[meant[0]].complaint(arguments[name]):
            arguments[meant[0]] = arguments.pop(name)
            remarks.append(f'The model\'s "{name}" is taken as "{meant[0]}" of {spec.name}.')
    return {**call, "arguments": arguments}, remarks


def without_repeats(context: PlannerContext, calls: list[Call]) -> list[Call]:
    """The same call twice is a stammer, unless making it twice does something twice, or an action comes between."""
    specs = {spec.name: spec for spec in context.tools}
    kept: list[Call] = []
    since_action: set[str] = set()
    for call in calls:
        spec, digest = specs.get(call["tool"]), values.digest([call["tool"], call["arguments"]])
        if spec and spec.idempotent and digest in since_action:
            continue
        if spec is None or spec.has_side_effects:
            since_action = set()
        since_action.add(digest)
        kept.append(call)
    return kept


def instead_of_calls(context: PlannerContext, answer: ToolCallReply) -> dict[str, Any] | None:
    """A question or a refusal, where the answer holds no call of a tool that exists."""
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
    """The answer becomes the input of that name."""
    wanted = spec.takes.fields.get(name) or Schema.of({})
    kind = None if "string" in wanted.types and not wanted.choices else prompts.type_of(wanted)
    about = "; ".join(filter(None, [wanted.get("description"), kind]))
    question = f'What should {spec.name} get for "{name}"{f" ({about})" if about else ""}?'
    if sources:
        question += f" Give the value, or the tool to take it from: {' or '.join(sources)}."
    schema = wanted.document if isinstance(wanted.node, dict) and not sources else None
    return {"decision": "clarify", "question": question, "input": name, "answer_schema": schema}
