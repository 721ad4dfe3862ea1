"""What a LangChain tool returns, as JSON and back."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, message_to_dict, messages_from_dict
from langgraph.types import Command, Send

from planrail import values
from planrail.integrations.exchange import Stored

_MESSAGE, _COMMAND, _SEND = "planrail:message", "planrail:command", "planrail:send"  # mark those in stored JSON


def store(output: Any) -> Stored:
    if isinstance(output, ToolMessage):
        result = values.structured(output.content) if isinstance(output.content, str) else output.content
        return Stored(result, {"content": output.content, "artifact": _packed(output.artifact)})
    reply = next((message for message in _tool_messages(output)), None)
    return Stored(store(reply).result if reply else None, {"output": _packed(output)})


def _packed(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {_MESSAGE: message_to_dict(value)}
    if isinstance(value, Command):
        return {_COMMAND: _packed({"update": value.update, "goto": value.goto, "graph": value.graph})}
    if isinstance(value, Send):
        return {_SEND: [value.node, _packed(value.arg)]}
    if isinstance(value, dict):
        return {key: _packed(part) for key, part in value.items()}
    return [*map(_packed, value)] if isinstance(value, list | tuple) else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict) and _MESSAGE in value:
        return messages_from_dict([value[_MESSAGE]])[0]
    if isinstance(value, dict) and _COMMAND in value:
        return Command(**_unpacked(value[_COMMAND]))
    if isinstance(value, dict) and _SEND in value:
        return Send(*_unpacked(value[_SEND]))
    if isinstance(value, dict):
        return {key: _unpacked(part) for key, part in value.items()}
    return [*map(_unpacked, value)] if isinstance(value, list) else value


def _tool_messages(output: Any) -> Iterator[ToolMessage]:
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from _tool_messages(output.update)
    elif isinstance(output, dict | list):
        for part in output.values() if isinstance(output, dict) else output:
            yield from _tool_messages(part)


def restore(stored: Stored, name: str, id: str | None) -> Any:
    result, envelope = stored
    if envelope is None:
        return ToolMessage(values.as_text(result), name=name, tool_call_id=id)
    if "output" not in envelope:
        return ToolMessage(envelope["content"], artifact=_unpacked(envelope["artifact"]), name=name, tool_call_id=id)
    output = _unpacked(envelope["output"])
    for message in _tool_messages(output):
        message.tool_call_id = id or message.tool_call_id
    return output


def with_note(output: Any, note: str) -> Any:
    if message := next(_tool_messages(output), None):
        content = message.content
        message.content = (
            f"{content}\n\n{note}" if isinstance(content, str) else [*content, {"type": "text", "text": note}]
        )
    return output
