"""Reads a provider's response: its words and calls, its cost, and whether it is whole. This imports Pydantic AI."""

import contextlib
import dataclasses
from collections.abc import Callable

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse
from pydantic_ai.usage import RequestUsage

from planrail import values
from planrail.errors import ModelError
from planrail.models import native
from planrail.models.base import Reply, estimate_tokens
from planrail.models.replies import is_no_arguments
from planrail.text import shorten

_SMALLEST_CONTEXT = 1000  # tokens
_REFUSALS = ("content_filter", "refusal")


def reply_from(
    response: ModelResponse,
    name: str,
    prompt: Callable[[], list[str]],
    price: tuple[float, float] | None,
    *,
    for_history: bool,
) -> Reply:
    """`prompt` gives all that the model was to read, for a provider whose count is missing or in doubt."""
    text = text_of(response)
    for call in response.tool_calls:
        if is_no_arguments(call.args):
            call.args = "{}"  # in the history too, since a provider may refuse to take back what is not an object
    calls = [{"name": call.tool_name, "arguments": call.args} for call in response.tool_calls]
    # A provider that reports no usage must not make the token budget endless.
    read = response.usage.input_tokens or sum(map(estimate_tokens, prompt()))
    written = response.usage.output_tokens or estimate_tokens(text + (str(calls) if calls else ""))
    if response.provider_name == "ollama":
        _require_whole_prompt(name, prompt(), read)
    refusal = _refusal(response, name)
    cut_off, stored = _is_unfinished(response), None
    if for_history and not (cut_off or refusal):
        with contextlib.suppress(ValueError):  # such as half a surrogate pair. Then it is not used
            stored = values.to_json(native.stored(response), "The reply")
    cost = _cost(response, read, written, price)
    overflowed = _own_reason(response) == "model_context_window_exceeded"
    return Reply(text, read, written, cost, cut_off, calls, refusal=refusal, overflowed=overflowed, response=stored)


def text_of(response: ModelResponse) -> str:
    return "".join(part.content for part in response.parts if part.part_kind == "text")


def response_of(stream: StreamedResponse) -> ModelResponse:
    """Pydantic AI takes some streams that just stop for complete, and for chat completions makes up the reason."""
    response = stream.get()
    has_reason = (response.finish_reason or _own_reason(response)) and getattr(stream, "_has_finish_reason", True)
    if response.provider_url and not has_reason:  # a FunctionModel has no address, and gives no reason
        return dataclasses.replace(response, state="incomplete")
    return response


def _own_reason(response: ModelResponse) -> object:
    """Why the reply ended, in its provider's word."""
    return (response.provider_details or {}).get("finish_reason")


def _is_unfinished(response: ModelResponse) -> bool:
    """Pydantic AI gives no reason where a provider's own is one that it does not know, such as "abort"."""
    if response.finish_reason is None and _own_reason(response):
        return True
    return response.state != "complete" or response.finish_reason in ("length", "content_filter", "error")


def _refusal(response: ModelResponse, name: str) -> str | None:
    if response.finish_reason not in _REFUSALS and _own_reason(response) not in _REFUSALS:
        return None
    details = response.provider_details or {}
    reason = details.get("refusal") or details.get("block_reason") or details.get("finish_reason") or "no reason given"
    return f"{name} refused to answer: {shorten(' '.join(str(reason).split()), 400).rstrip('.')}."


def _require_whole_prompt(name: str, prompt: list[str], read: int) -> None:
    """Ollama drops what does not fit its context, answers as usual, and counts only what it read."""
    fewest = sum(len(" ".join(text.split())) for text in prompt) // 6  # no tokenizer does better on prose
    # It drops whole messages, so little may be left. A low count is believed if the prompt could overflow.
    if read < fewest and (read >= _SMALLEST_CONTEXT or fewest >= 2 * _SMALLEST_CONTEXT):
        raise ModelError(
            f"{name} read only {read:,} tokens of at least {fewest:,}: the prompt does not fit its context.",
            "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or lower planning.max_tools.",
            code="context_overflow",
        )


def _cost(response: ModelResponse, read: int, written: int, price: tuple[float, float] | None) -> float | None:
    if price:
        return (read * price[0] + written * price[1]) / 1e6
    if response.provider_name == "ollama":
        return 0
    with contextlib.suppress(LookupError, ValueError, AssertionError):
        if not response.usage.input_tokens:
            response = dataclasses.replace(response, usage=RequestUsage(input_tokens=read, output_tokens=written))
        return float(response.cost().total_price)
    return None
