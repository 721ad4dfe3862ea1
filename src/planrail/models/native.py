"""Between Planrail's requests and Pydantic AI's messages. Importing this imports Pydantic AI."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from pydantic_ai import messages as parts
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from planrail import values
from planrail.models import files
from planrail.models.base import Function, Message
from planrail.models.history import Entry, text_of

_NOT_KEPT = {"usage", "request_timestamp", "duration", "failed_attempts"}


def from_messages(messages: Sequence[Message]) -> list[parts.ModelMessage]:
    return [
        parts.ModelResponse([parts.TextPart(message.text)])
        if message.role == "assistant"
        else parts.ModelRequest(
            [(parts.SystemPromptPart if message.role == "system" else parts.UserPromptPart)(message.text)]
        )
        for message in messages
    ]


def from_history(history: Sequence[Entry]) -> list[parts.ModelMessage]:
    responses = iter(
        parts.ModelMessagesTypeAdapter.validate_python([it["response"] for it in history if it["role"] == "assistant"])
    )
    made: list[parts.ModelMessage] = []
    for is_response, entries in groupby(history, lambda entry: entry["role"] == "assistant"):
        group = list(entries)
        made += [next(responses) for _ in group] if is_response else [parts.ModelRequest([*map(_part, group)])]
    return made


def _part(entry: Entry) -> parts.ModelRequestPart:
    text = text_of(entry)
    content: Any = [*filter(None, [text]), *map(files.as_content, entry["files"])] if entry.get("files") else text
    if entry["role"] == "user":
        return parts.UserPromptPart(content)
    return parts.ToolReturnPart(
        entry["name"], content, entry["id"], outcome="failed" if entry.get("failed") else "success"
    )


def stored(response: parts.ModelResponse) -> dict[str, Any]:
    """With all that its provider needs to take it back: ids, signatures and encrypted reasoning."""
    dumped: dict[str, Any] = parts.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)[0]
    return {name: value for name, value in dumped.items() if name not in _NOT_KEPT}


def with_schema(schema: dict[str, Any]) -> ModelRequestParameters:
    """Never strict: strict mode would turn each free-form `arguments` object into {}."""
    output = OutputObjectDefinition(values.copy(schema), name="answer", strict=False)
    return ModelRequestParameters(output_mode="native", output_object=output)


def with_functions(functions: Sequence[Function], instructions: str = "") -> ModelRequestParameters:
    """Never with a schema, which some providers refuse, nor forced, which thinking modes refuse."""
    tools = [
        ToolDefinition(
            name=function.name,
            description=function.description,
            parameters_json_schema=values.copy(function.parameters),
            strict=False,
        )
        for function in functions
    ]
    system = [parts.InstructionPart(instructions)] if instructions else None
    return ModelRequestParameters(function_tools=tools, instruction_parts=system)


def new_text(event: parts.ModelResponseStreamEvent) -> str:
    if isinstance(event, parts.PartStartEvent) and isinstance(event.part, parts.TextPart):
        return event.part.content
    if isinstance(event, parts.PartDeltaEvent) and isinstance(event.delta, parts.TextPartDelta):
        return event.delta.content_delta
    return ""
