"""Hosted models, through Pydantic AI: by a name such as "openai:gpt-6.1-sol", or as one of its Model objects."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from planrail import values
from planrail.errors import InputError
from planrail.models import provider_settings
from planrail.models.base import ChatRequest, Function, Message, Reply, provider_names
from planrail.models.local import PREFIX, LocalModel
from planrail.text import listed, printable

DEFAULT_MAX_TOKENS = 16_000
_LOCAL_MAX_TOKENS = 4_000  # a small model that starts repeating itself should not take an hour to stop
_RETRY_SECONDS = (1.0, 4.0)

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
    texts: Callable[[], list[str]]  # all that the model is to read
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
            return None if self._is_local else model.context_window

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
                return await self._send(request, settings, refused)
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
        is_the_models_own = limit == most and not given  # each of a FallbackModel's then keeps to its own
        if not (is_the_models_own or (is_default and "limit" in refused)):
            settings["max_tokens"] = limit
        return settings, is_default

    async def _send(self, request: _Request, settings: Any, refused: set[str]) -> Reply:
        from pydantic_ai.direct import model_request, model_request_stream

        from planrail.models import native, provider_replies

        if request.schema and "schema" not in refused:
            parameters = native.with_schema(request.schema)
        else:
            parameters = native.with_functions(request.functions, request.instructions)
        options: Any = {"model_settings": settings, "model_request_parameters": parameters, "instrument": False}
        if request.on_text and "stream" not in refused:
            async with model_request_stream(self._model, request.messages, **options) as stream:
                async for event in stream:
                    request.speak(native.new_text(event))
                response = provider_replies.response_of(stream)
        else:
            response = await model_request(self._model, request.messages, **options)
            request.speak(provider_replies.text_of(response))
        self._refused |= refused
        return provider_replies.reply_from(
            response, self.name, request.texts, self._price, for_history=bool(request.instructions)
        )

    async def aclose(self) -> None:
        """A client that the user's own Model was given stays open."""
        model, self._model = self._model, None
        if model is not None:
            await model.__aexit__(None, None, None)


def _name_of(model: Any) -> str:
    return f"{model.system}:{model.model_name}"
