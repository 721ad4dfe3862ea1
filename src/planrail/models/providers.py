"""Hosted models, through Pydantic AI: by a name such as "openai:gpt-6.1-sol", or as one of its Model objects."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from planrail import values
from planrail.errors import InputError, ModelError
from planrail.models import provider_settings
from planrail.models.base import ChatRequest, Function, Message, Reply, estimate_tokens, provider_names
from planrail.models.local import PREFIX, LocalModel
from planrail.text import listed, printable, shorten

DEFAULT_MAX_TOKENS = 16_000
_LOCAL_MAX_TOKENS = 4_000  # a small model that starts repeating itself should not take an hour to stop
_SMALLEST_CONTEXT = 1000  # tokens
_RETRY_SECONDS = (1.0, 4.0)
_REFUSALS = ("content_filter", "refusal")

logger = logging.getLogger("planrail")


def model_named(
    name: Any, settings: Mapping[str, Any] | None = None, price: tuple[float, float] | None = None
) -> "ProviderModel | LocalModel":
    return (
        LocalModel(name, settings)
        if isinstance(name, str) and name.startswith(PREFIX)
        else ProviderModel(name, settings, price)
    )


@dataclasses.dataclass
class _Request:
    messages: list[Any]
    texts: Callable[[], list[str]]  # all that the model is to read, for a provider whose count is missing or in doubt
    room: int | None
    schema: dict[str, Any] | None = None
    functions: Sequence[Function] = ()
    instructions: str = ""
    grows: bool = False
    on_text: Callable[[str], None] | None = None
    has_spoken: bool = False  # then it cannot be asked again unnoticed

    def speak(self, text: str) -> None:
        if text and self.on_text:
            self.has_spoken = True
            self.on_text(text)


class ProviderModel:
    """`price` is for a million input and output tokens."""

    def __init__(
        self, name: Any, settings: Mapping[str, Any] | None = None, price: tuple[float, float] | None = None
    ) -> None:
        self._given = None if isinstance(name, str) else name
        if self._given is None and ":" not in name:
            raise InputError(f'"{name}" does not name a provider.', "Write PROVIDER:NAME, such as ollama:qwen3.")
        names = [name] if self._given is None else [*map(_name_of, provider_settings.members(name))]
        self.name: str = " or ".join(names)
        self.is_small = provider_settings.is_small(names[0])
        self._settings = dict(settings or {})
        self._price = price
        if (most := self._settings.get("max_tokens")) is not None and (type(most) is not int or most < 1):
            raise InputError(f"model_settings: max_tokens cannot be {most!r}.", "Give a whole number above 0.")
        self._is_local = all(name.startswith("ollama:") for name in names)
        self._lacking: list[str] | None = None  # settings that the model does not take, once they have been named
        self._model: Any = None
        self._refused: set[str] = set()  # parts of a request that this provider refuses

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        async with self._translated_errors() as model:
            from planrail.models import native

            schema = schema if provider_settings.takes_loose_schemas(model) else None
            texts = [message.text for message in messages]
            return await self._negotiate(_Request(native.from_messages(messages), lambda: texts, max_tokens, schema))

    async def call_tools(
        self, messages: Sequence[Message], functions: Sequence[Function], max_tokens: int | None = None
    ) -> Reply | None:
        """Returns None if the provider refuses these tools. If it takes none at all, it is not asked again."""
        async with self._translated_errors():
            from planrail.models import native, provider_errors

            names = provider_names([function.name for function in functions])
            offered = [dataclasses.replace(function, name=names[function.name]) for function in functions]
            texts = [*(message.text for message in messages), *(values.dumps(vars(it)) for it in offered)]
            try:
                request = _Request(native.from_messages(messages), lambda: texts, max_tokens, None, offered, grows=True)
                reply = await self._with_tools(request)
            except provider_errors.KNOWN as error:
                if provider_errors.may_be_about_the_form(error):
                    return None
                raise
            own = {alias: name for name, alias in names.items()}
            calls = [{**call, "name": own.get(call["name"], call["name"])} for call in reply.calls] if reply else []
            return reply and dataclasses.replace(reply, calls=calls)

    async def respond(self, request: ChatRequest, max_tokens: int | None = None) -> Reply | None:
        """Sends a history as the provider's own messages. Returns None if the model takes no tools."""
        async with self._translated_errors() as model:
            from planrail.models import native

            return await self._with_tools(
                _Request(
                    native.from_history(request.history, list(provider_settings.members(model))),
                    request.texts,
                    max_tokens,
                    functions=request.functions,
                    instructions=request.instructions,
                    grows=True,
                    on_text=request.on_text,
                )
            )

    async def context_tokens(self) -> int | None:
        """Ollama's is set on its server, whatever the model could take."""
        async with self._translated_errors() as model:
            return None if self._is_local else model.context_window  # type: ignore[no-any-return]

    @contextlib.asynccontextmanager
    async def _translated_errors(self) -> AsyncIterator[Any]:
        from planrail.models import provider_errors

        if self._model is None:
            self._model = self._load()
            await self._model.__aenter__()
        model = self._model
        try:
            self._name_dropped_settings()
            yield model
        except Exception as error:
            if not provider_errors.is_known(error):
                raise
            raise provider_errors.translated(error, self.name, model.base_url) from None

    def _load(self) -> Any:
        from pydantic_ai.models import infer_model

        from planrail.models import provider_errors

        try:
            model = infer_model(self._given or self.name)
        except Exception as error:  # each provider's library has its own, for a missing key or region
            raise provider_errors.cannot_load(error, self.name) from None
        if self._given is None:
            provider_settings.stop_retrying_without_credit(model)
        return model

    def _name_dropped_settings(self) -> None:
        if self._lacking is not None:
            return
        unknown, self._lacking = provider_settings.dropped(self._model, self._settings)
        if dropped := [*unknown, *self._lacking]:
            hint = " A field that only its host knows goes under extra_body." if unknown else ""
            logger.warning(printable(f"{self.name} takes no setting {listed(dropped)}, so that has no effect.{hint}"))

    async def _with_tools(self, request: _Request) -> Reply | None:
        from planrail.models import provider_errors

        profiles = (member.profile for member in provider_settings.members(self._model))
        if "tools" in self._refused or not all(profile.get("supports_tools", True) for profile in profiles):
            return None
        try:
            return await self._negotiate(request)
        except provider_errors.KNOWN as error:
            if not provider_errors.takes_no_tools(error):
                raise
        self._refused.add("tools")
        return None

    async def _negotiate(self, request: _Request) -> Reply:
        """If the schema, the default limit or streaming is refused, asks again without."""
        from pydantic_ai.exceptions import ModelHTTPError

        from planrail.models import provider_errors

        refused = set(self._refused)
        is_retried = self._given or "max_retries" in self._settings or not provider_settings.has_no_retries(self._model)
        waits = [] if is_retried else list(_RETRY_SECONDS)
        while True:
            settings, has_default_limit = self._settings_for(request, refused)
            try:
                return self._reply(request, await self._send(request, settings, refused))
            except ModelHTTPError as error:
                if waits and provider_errors.is_passing(error) and not request.has_spoken:
                    await asyncio.sleep(waits.pop(0))
                    continue
                suspects = {
                    "limit": has_default_limit and provider_errors.is_about_the_limit(error),
                    "stream": request.on_text and not request.has_spoken and provider_errors.is_about_streaming(error),
                    "schema": request.schema and provider_errors.may_be_about_the_form(error),
                }
                untried = [part for part, is_suspect in suspects.items() if is_suspect and part not in refused]
                if error.status_code not in (400, 422) or not untried:
                    raise
                refused.add(untried[0])

    def _settings_for(self, request: _Request, refused: set[str]) -> tuple[dict[str, Any], bool]:
        """Also says whether the limit on the reply is Planrail's default."""
        model, default = self._model, _LOCAL_MAX_TOKENS if self._is_local else DEFAULT_MAX_TOKENS
        settings = provider_settings.defaults_for(model, grows=request.grows)
        if self._is_local and not provider_settings.own_values(model, "temperature"):
            settings["temperature"] = 0
        settings |= {**(model.settings or {}), **self._settings}
        for name in self._lacking or ():  # or Pydantic AI would warn of it too
            settings.pop(name, None)
        given = settings.pop("max_tokens", None)
        most = given or max(filter(None, provider_settings.own_values(model, "max_tokens")), default=None)
        limit = min(most or default, request.room or most or default)
        is_default = most is None and limit == default
        if not ((is_default and "limit" in refused) or (limit == most and not given)):
            settings["max_tokens"] = limit
        return settings, is_default

    async def _send(self, request: _Request, settings: Any, refused: set[str]) -> Any:
        from pydantic_ai.direct import model_request

        from planrail.models import native

        if request.schema and "schema" not in refused:
            parameters = native.with_schema(request.schema)
        else:
            parameters = native.with_functions(request.functions, request.instructions)
        options: Any = {"model_settings": settings, "model_request_parameters": parameters, "instrument": False}
        if request.on_text and "stream" not in refused:
            response = await self._stream(request, options)
        else:
            response = await model_request(self._model, request.messages, **options)
            request.speak(_text_of(response))
        self._refused |= refused
        return response

    async def _stream(self, request: _Request, options: Any) -> Any:
        from pydantic_ai.direct import model_request_stream

        from planrail.models import native

        async with model_request_stream(self._model, request.messages, **options) as stream:
            async for event in stream:
                request.speak(native.new_text(event))
            response = stream.get()
        # Pydantic AI takes some streams that just stop for complete, and for chat completions makes up the reason.
        has_reason = response.finish_reason or _own_reason(response)
        if response.provider_url and not (has_reason and getattr(stream, "_has_finish_reason", True)):
            return dataclasses.replace(response, state="incomplete")
        return response

    def _reply(self, request: _Request, response: Any) -> Reply:
        from planrail.models import native

        text = _text_of(response)
        calls = [{"name": call.tool_name, "arguments": call.args} for call in response.tool_calls]
        # A provider that reports no usage must not make the token budget endless.
        read = response.usage.input_tokens or sum(map(estimate_tokens, request.texts()))
        written = response.usage.output_tokens or estimate_tokens(text + (str(calls) if calls else ""))
        if response.provider_name == "ollama":
            self._require_whole_prompt(request, read)
        refusal = _refusal(response, self.name)
        cut_off, stored = _is_unfinished(response), None
        if request.instructions and not (cut_off or refusal):
            with contextlib.suppress(ValueError):  # such as half a surrogate pair. Then it is not used
                stored = values.to_json(native.stored(response), "The reply")
        cost = self._cost(response, read, written)
        overflowed = _own_reason(response) == "model_context_window_exceeded"
        return Reply(text, read, written, cost, cut_off, calls, refusal=refusal, overflowed=overflowed, response=stored)

    def _require_whole_prompt(self, request: _Request, read: int) -> None:
        """Ollama drops what does not fit its context, answers as usual, and counts only what it read."""
        fewest = sum(len(" ".join(text.split())) for text in request.texts()) // 6  # no tokenizer does better on prose
        # It drops whole messages, so little may be left. A low count is believed if the prompt could overflow.
        if read < fewest and (read >= _SMALLEST_CONTEXT or fewest >= 2 * _SMALLEST_CONTEXT):
            raise ModelError(
                f"{self.name} read only {read:,} tokens of at least {fewest:,}: the prompt does not fit its context.",
                "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or lower planning.max_tools.",
                code="context_overflow",
            )

    def _cost(self, response: Any, read: int, written: int) -> float | None:
        from pydantic_ai.usage import RequestUsage

        if self._price:
            return (read * self._price[0] + written * self._price[1]) / 1e6
        if response.provider_name == "ollama":
            return 0
        with contextlib.suppress(LookupError, ValueError, AssertionError):
            if not response.usage.input_tokens:
                response = dataclasses.replace(response, usage=RequestUsage(input_tokens=read, output_tokens=written))
            return float(response.cost().total_price)
        return None

    async def aclose(self) -> None:
        """A client that the user's own Model was given stays open."""
        model, self._model = self._model, None
        if model is not None:
            await model.__aexit__(None, None, None)


def _name_of(model: Any) -> str:
    return f"{model.system}:{model.model_name}"


def _text_of(response: Any) -> str:
    return "".join(part.content for part in response.parts if part.part_kind == "text")


def _own_reason(response: Any) -> Any:
    """Why the reply ended, in its provider's word."""
    return (response.provider_details or {}).get("finish_reason")


def _is_unfinished(response: Any) -> bool:
    """Pydantic AI gives no reason where a provider's own is one that it does not know, such as "abort"."""
    if response.finish_reason is None and _own_reason(response):
        return True
    return response.state != "complete" or response.finish_reason in ("length", "content_filter", "error")


def _refusal(response: Any, name: str) -> str | None:
    if response.finish_reason not in _REFUSALS and _own_reason(response) not in _REFUSALS:
        return None
    details = response.provider_details or {}
    reason = details.get("refusal") or details.get("block_reason") or details.get("finish_reason") or "no reason given"
    return f"{name} refused to answer: {shorten(' '.join(str(reason).split()), 400).rstrip('.')}."
