"""Between Planrail's requests and Pydantic AI's messages. Importing this imports Pydantic AI."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai import messages as parts
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from planrail import values
from planrail.errors import ModelError
from planrail.models import files
from planrail.models.base import Function, Message
from planrail.models.history import Entry, text_of

_NOT_KEPT = {"usage", "request_timestamp", "duration", "failed_attempts"}
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic's alphabet, and OpenAI's length


def from_messages(messages: Sequence[Message]) -> list[parts.ModelMessage]:
    return [
        parts.ModelResponse([parts.TextPart(message.text)])
        if message.role == "assistant"
        else parts.ModelRequest(
            [(parts.SystemPromptPart if message.role == "system" else parts.UserPromptPart)(message.text)]
        )
        for message in messages
    ]


def from_history(history: Sequence[Entry], models: Sequence[Model]) -> list[parts.ModelMessage]:
    """In a form that each of `models` takes, whichever provider the earlier replies came from."""
    replies = {at: entry["response"] for at, entry in enumerate(history) if entry["role"] == "assistant"}
    responses = iter(parts.ModelMessagesTypeAdapter.validate_python(list(replies.values())))
    answered = max(replies, default=-1)
    made: list[Any] = []
    used: set[str] = set()
    ids: dict[str, str] = {}
    for at, entry in enumerate(history):
        if at in replies:
            made.append(response := next(responses))
            ids = _make_portable(response, models, at, used)  # type: ignore[arg-type]
            continue
        if not made or made[-1].kind == "response":
            made.append(parts.ModelRequest([]))
        content = _content(entry, models, is_new=at > answered)
        if entry["role"] == "user":
            made[-1].parts.append(parts.UserPromptPart(content))
        else:
            id, outcome = ids.get(entry["id"], entry["id"]), "failed" if entry.get("failed") else "success"
            made[-1].parts.append(parts.ToolReturnPart(entry["name"], content, id, outcome=outcome))  # type: ignore[arg-type]
    return made


def _make_portable(response: parts.ModelResponse, models: Sequence[Model], at: int, used: set[str]) -> dict[str, str]:
    """Returns the call ids that it changed. They depend only on what came before, so a cached prefix holds."""
    is_own = [model.accepts_stateless_artifacts(response) for model in models]
    if response.provider_name and not any(is_own):  # it would be sent as the assistant's words, or as the user's
        response.parts = [part for part in response.parts if part.part_kind != "thinking"]
    changed = {}
    for call in response.tool_calls:
        id = call.tool_call_id
        if id in used or not (all(is_own) or _PORTABLE_ID.fullmatch(id)):
            changed[id] = call.tool_call_id = f"call_{values.digest([at, id])[:24]}"
        used.add(call.tool_call_id)
    return changed


def _content(entry: Entry, models: Sequence[Model], *, is_new: bool) -> Any:
    """Only a new message fails for a file that cannot be read: an earlier one would end the conversation for good."""
    text = text_of(entry)
    if not entry.get("files"):
        return text
    content = [text] if text else []
    for file in entry["files"]:
        if any(files.can_be_read(file, model) for model in models):
            content.append(files.as_content(file))
        elif is_new and entry["role"] == "user":
            message = f"{models[0].model_id} cannot read a file of the type {file['media_type']}."
            raise ModelError(message, "Send its text, or use another model.", code="bad_model_request")
        else:
            note = f"A file of the type {file['media_type']} is left out here, since you cannot read it."
            content.append(text_of({"note": note}))
    return content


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
