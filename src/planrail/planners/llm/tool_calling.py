"""Asks a model for tool calls: natively if its provider can, or else in the text form that most are trained on."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext, Role
from planrail.models.base import Function, Message, Reply, ask_natively
from planrail.models.replies import UnreadableReply, extract_all, is_no_arguments
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts
from planrail.text import shorten
from planrail.tools.spec import ToolSpec

# No schema is sent with this. Held to one, a small model cannot decline, and calls the nearest tool instead.
_IN_TEXT = """

The functions:
<tools>{}</tools>

Write calls in this form, with no other text. For no call, leave the list empty: []
<tool_call>[
{{"name": "first_function", "arguments": {{"parameter": "value", "other_parameter": "value"}}}},
... (more calls, if needed)
]</tool_call>"""
_NO_CALLS = re.compile(r'</?tool_call>|\{\s*"calls"\s*:\s*\[\s*\]\s*\}|^\s*\[\s*\]\s*$|(?<=>)\s*\[\s*\]')
_REASONING = re.compile(r"\A.*</(?:think|thinking|reasoning|thought)>", re.DOTALL | re.IGNORECASE)
_EMPTY_BLOCK = re.compile(r"<tool_call>\s*\[\s*\]")
_CALL_KEYS = {"name", "tool", "arguments", "parameters", "id", "type"}
_FORM = 'Each call must be {"name": "...", "arguments": {...}}.'
_SHORTEST_EXCERPT = 50
MAX_CALLS = 100

ProposedCall = dict[str, Any]  # tool and arguments


@dataclass(frozen=True)
class ToolCallReply:
    calls: list[ProposedCall]
    words: str  # what it said, if it made no call
    reply: str  # to show it again beside a refusal
    fault: str | None = None  # why nothing could be read


def function_of(spec: ToolSpec) -> Function:
    parameters = {"type": "object", "properties": {}, **without_titles(spec.parameters)}
    return Function(spec.name, prompts.summary(spec.description, 1000), parameters)


def without_titles(schema: Any) -> Any:
    """Strips a schema's titles, which only repeat names and cost tokens on every call."""
    if not isinstance(schema, dict):
        return [without_titles(item) for item in schema] if isinstance(schema, list) else schema
    kept = {key: value for key, value in schema.items() if not (key == "title" and isinstance(value, str))}
    return {key: value if key in ("enum", "const", "default") else without_titles(value) for key, value in kept.items()}


def as_text(calls: Sequence[ProposedCall]) -> str:
    written = [{"name": call["tool"], "arguments": call["arguments"]} for call in calls]
    return f"<tool_call>{json.dumps(written, ensure_ascii=False)}</tool_call>"


async def ask_for_calls(
    deps: PlannerDeps,
    context: PlannerContext,
    role: Role,
    instructions: str,
    functions: Sequence[Function],
    conversation: Sequence[Message],
) -> ToolCallReply:
    reply = None
    if deps.settings.native_tools and functions:
        messages = [Message("system", instructions), *conversation]
        reply = await ask_natively(deps.model(role), messages, functions, context.meter, role)
    is_native = reply is not None
    if reply is None:
        listed = json.dumps([vars(function) for function in functions], ensure_ascii=False)
        system = Message("system", instructions + _IN_TEXT.format(listed))
        reply = await deps.ask(context, role, [system, *conversation], None)
    try:
        # A capable model makes its calls natively, and its answer may quote anything.
        calls = calls_in(replace(reply, text="") if is_native and not deps.is_small else reply)
        if deps.is_small:
            calls = [with_typed_arguments(call, context) for call in calls]
    except UnreadableReply as error:
        return ToolCallReply([], "", shorten(reply.text, 20_000) or "(no reply)", str(error))
    words = "" if calls else words_in(reply)
    return ToolCallReply(calls, shorten(words, 20_000), shorten(as_text(calls) if calls else words, 20_000) or "[]")


def words_in(reply: Reply) -> str:
    return _NO_CALLS.sub("", _REASONING.sub("", reply.text)).strip()


def as_responses(outcomes: list[str]) -> str:
    """Wraps each outcome in a tag that marks it as data, escaped so that a result cannot close the tag."""
    return "\n".join(f"<tool_response>{re.sub('<(?=/?tool_)', '&lt;', text)}</tool_response>" for text in outcomes)


def calls_in(reply: Reply) -> list[ProposedCall]:
    try:
        written: list[Any] = values.to_json(list(reply.calls), "The reply")
    except ValueError as error:
        raise UnreadableReply(str(error)) from None
    text = _REASONING.sub("", reply.text)
    opened = _EMPTY_BLOCK.sub("", text).count("<tool_call>")
    if reply.cut_off or opened or not written:
        blocks = extract_all(reply, _is_calls)
        in_text: list[Any] = []
        for found in blocks:
            entries = found.get("calls", found) if isinstance(found, dict) else found
            if isinstance(found, dict) and "calls" in found and found.keys() & {"name", "tool"}:
                raise UnreadableReply(_FORM)
            in_text += entries if isinstance(entries, list) else [entries]
        if opened - values.dumps(blocks).count("<tool_call>") > len(blocks) and (blocks or not written):
            raise UnreadableReply("The reply opens a tool call, and holds none.")
        if written and any(_call(entry) not in map(_call, written) for entry in in_text):
            raise UnreadableReply("The reply makes some calls natively, and writes others as text.")
        written = written or in_text
    if len(written) > MAX_CALLS:
        raise UnreadableReply(f"The reply makes more than {MAX_CALLS} calls.")
    return [_call(entry) for entry in written]


def _is_calls(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_calls, value))
    return isinstance(value, dict) and bool(value.keys() & {"calls", "name", "tool"})


def _call(entry: Any) -> ProposedCall:
    given = entry if isinstance(entry, dict) else {}
    name = given.get("name", given.get("tool"))
    arguments = given.get("arguments", given.get("parameters")) or {}
    if is_no_arguments(arguments):
        arguments = {}
    elif isinstance(arguments, str):
        try:
            arguments = values.to_json(values.loads(arguments), "The reply")
        except ValueError:
            raise UnreadableReply("The arguments of a call are not valid JSON.") from None
    if not (isinstance(name, str) and isinstance(arguments, dict)) or given.keys() - _CALL_KEYS:
        raise UnreadableReply(_FORM)
    if given.get("tool", name) != name or (given.get("parameters") and "arguments" in given):
        raise UnreadableReply(_FORM)
    return {"tool": name, "arguments": arguments}


def with_typed_arguments(call: ProposedCall, context: PlannerContext) -> ProposedCall:
    """Reads "5" as 5, and null as a missing value, where the parameter's schema allows nothing else."""
    spec = next((spec for spec in context.tools if spec.name == call["tool"]), None)
    arguments = {}
    for name, value in call["arguments"].items():
        schema = spec.takes.child(name) if spec else None
        if value is not None or schema is None or "null" in schema.types:
            arguments[name] = schema.decode(value, scalars=True) if schema else value
    _refuse_shortened(arguments, context)
    return {**call, "arguments": arguments}


def _refuse_shortened(arguments: dict[str, Any], context: PlannerContext) -> None:
    """Refuses an argument that is the truncated form of a long value, which a model may copy from a prompt."""
    for name, value in arguments.items():
        if isinstance(value, str) and value.endswith("…") and len(value) > _SHORTEST_EXCERPT:
            whole = values.dumps([dict(context.inputs), [step.result for step in context.steps.values()]])
            if values.dumps(value[:-1])[:-1] in whole and values.dumps(value) not in whole:
                raise UnreadableReply(f'"{name}" is only the start of a longer value, which was too long to show.')
