"""Sends the agent's history to its model: as native messages, or as text if the model has no tool calling."""

import json
import re
from dataclasses import replace

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.errors import ModelError
from planrail.models import history
from planrail.models.base import ChatRequest, Message, Reply, ask_natively, ask_with_history
from planrail.models.history import Entry, ModelCall
from planrail.models.replies import UnreadableReply
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import tool_calling

_IN_TEXT = """

The tools:
<tools>{}</tools>

To make calls, write them in this form, with no other text:
<tool_call>[{{"name": "a_tool", "arguments": {{"parameter": "value"}}}}]</tool_call>
To reply to the user, write plain text with no <tool_call>."""
MADE_UP_RESULT = re.compile(r"</?(tool|function)_(response|result)s?>|^Observation:", re.MULTILINE)


async def ask_model(deps: PlannerDeps, context: PlannerContext, request: ChatRequest, tokens: int) -> tuple[Entry, int]:
    """Returns the model's entry, and the tokens in the history up to its end. Raises UnreadableReply."""
    model, is_small = deps.model("execution"), deps.is_small
    reply = None
    if deps.settings.native_tools:
        reply = await ask_with_history(model, request, tokens, context.meter, "execution")
    if reply is None:
        reply = await _ask_in_text(deps, context, request)
    if reply.cut_off:
        raise UnreadableReply("It broke off or reached the length limit, so none of it is used. Try a shorter one.")
    response = reply.response
    if response is None or (is_small and not reply.calls):  # a small model may write its calls as text all the same
        response = _read_from_text(reply, len(request.history), is_small)
    entry = {"role": "assistant", "response": _with_distinct_ids(response)}
    if not (history.calls_of(entry) or history.words_of(entry).strip()):
        raise UnreadableReply("It is empty. Make a call, or answer in words.")
    return entry, reply.input_tokens + reply.output_tokens


async def _ask_in_text(deps: PlannerDeps, context: PlannerContext, request: ChatRequest) -> Reply:
    model = deps.model("execution")
    if any(entry.get("files") and entry["role"] == "user" for entry in request.history):
        message = "A model that is asked in text, with no tool calling of its own, cannot be sent files."
        raise ModelError(message, "Use another model.", code="bad_model_request")
    messages = _as_messages(list(request.history))
    if deps.settings.native_tools and request.functions and not hasattr(model, "respond"):
        with_system = [Message("system", request.instructions), *messages]
        if reply := await ask_natively(model, with_system, request.functions, context.meter, "execution"):
            return reply
    listed = json.dumps([vars(function) for function in request.functions], ensure_ascii=False)
    system = request.instructions + (_IN_TEXT.format(listed) if request.functions else "")
    return replace(await deps.ask(context, "execution", [Message("system", system), *messages], None), response=None)


def _as_messages(entries: list[Entry]) -> list[Message]:
    messages: list[Message] = []
    for entry in entries:
        if entry["role"] == "assistant":
            calls = [{"tool": call.name, "arguments": _readable(call.arguments)} for call in history.calls_of(entry)]
            messages.append(Message("assistant", tool_calling.as_text(calls) if calls else history.words_of(entry)))
            continue
        text = history.text_of(entry)
        if entry["role"] == "tool":
            text = tool_calling.as_responses([values.dumps({"error": text}) if entry.get("failed") else text])
        if messages and messages[-1].role == "user":  # some chat templates insist that the roles alternate
            text = f"{messages.pop().text}\n{text}"
        messages.append(Message("user", text))
    return messages


def _readable(arguments: object) -> object:
    return values.structured(arguments) if isinstance(arguments, str) else arguments or {}


def _read_from_text(reply: Reply, position: int, is_small: bool) -> dict[str, object]:
    """A capable model's answer may quote JSON, so only a block in its tag is a call."""
    found = tool_calling.calls_in(reply) if is_small or reply.calls or "<tool_call>" in reply.text else []
    words = "" if found else tool_calling.words_in(reply)
    if MADE_UP_RESULT.search(words):
        raise UnreadableReply("It holds a result that no tool gave. Make the call, or answer.")
    calls = [ModelCall(f"call_{position}_{n}", call["tool"], call["arguments"]) for n, call in enumerate(found)]
    return history.response_of(words, calls)


def _with_distinct_ids(response: dict[str, object]) -> dict[str, object]:
    """Some providers give each call of a reply the same id, and then could not tell the results apart."""
    seen: set[str] = set()
    for number, part in enumerate(response["parts"]):  # type: ignore[arg-type, var-annotated]
        if part["part_kind"] == "tool-call":
            if part["tool_call_id"] in seen:
                part["tool_call_id"] += f"_{number}"
            seen.add(part["tool_call_id"])
    return response
