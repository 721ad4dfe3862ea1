"""Hosted models, through Pydantic AI: OpenAI, Anthropic, Ollama and any provider that speaks OpenAI's protocol."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from planrail import values
from planrail.errors import InputError, ModelError, describe, install_hint
from planrail.models.base import Function, Message, Reply, estimate_tokens
from planrail.models.local import PREFIX, LocalModel
from planrail.text import shorten

DEFAULT_MAX_TOKENS = 16_000
_LOCAL_MAX_TOKENS = 4_000  # a small model that starts repeating itself should not take an hour to stop

_UNFINISHED = ("length", "content_filter", "error")
_LIMIT_FIELD = re.compile(r"max_\w*tokens")
_NO_TOOLS = re.compile(
    r"not support\w* (\w+ )?(tool|function)|(tool|function)[^.]* not (support|enabled)|enable-auto-tool", re.I
)
_PREFIXES = {"openai": "OPENAI", "openai-chat": "OPENAI", "openai-responses": "OPENAI", "anthropic": "ANTHROPIC"}


def model_named(
    name: str, settings: Mapping[str, Any] | None = None, price: tuple[float, float] | None = None
) -> "ProviderModel | LocalModel":
    return LocalModel(name, settings) if name.startswith(PREFIX) else ProviderModel(name, settings, price)


class ProviderModel:
    """A hosted model, by its name in Pydantic AI. `price` is for a million input and output tokens."""

    def __init__(
        self, name: str, settings: Mapping[str, Any] | None = None, price: tuple[float, float] | None = None
    ) -> None:
        if ":" not in name:
            raise InputError(f'"{name}" does not name a provider.', "Write PROVIDER:NAME, such as ollama:qwen3.")
        self.name = name
        self._settings = dict(settings or {})
        self._price = price
        if (most := self._settings.get("max_tokens")) is not None and (type(most) is not int or most < 1):
            raise InputError(f"model_settings: max_tokens cannot be {most!r}.", "Give a whole number above 0.")
        self._is_local = name.startswith("ollama:")
        self._model: Any = None
        self._refused: set[str] = set()  # parts of a request that this provider refuses

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        with self._translated_errors() as model:
            return await self._negotiate(messages, schema if _takes_loose_schemas(model) else None, max_tokens)

    async def call_tools(
        self, messages: Sequence[Message], functions: Sequence[Function], max_tokens: int | None = None
    ) -> Reply | None:
        """Returns None if the provider refuses these tools. If it takes none at all, it is not asked again."""
        with self._translated_errors() as model:
            from pydantic_ai.exceptions import ModelHTTPError

            if "tools" in self._refused or not model.profile.get("supports_tools", True):
                return None
            try:
                return await self._negotiate(messages, None, max_tokens, functions)
            except ModelHTTPError as error:
                if error.status_code not in (400, 422):
                    raise
                if _NO_TOOLS.search(str(error.body)):
                    self._refused.add("tools")
                return None

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[Any]:
        model = self._model = self._model or self._load()
        from pydantic_ai.exceptions import AgentRunError, ModelHTTPError, UserError

        try:
            yield model
        except ModelHTTPError as error:
            problem = f"{self.name} answered {error.status_code}: {_error_text(error.body)}."
            raise ModelError(problem, self._hint_for(error.status_code)) from None
        # The libraries trip over a 200 of the wrong shape in several ways.
        except (AgentRunError, UserError, ValueError, TypeError, AttributeError, LookupError) as error:
            where = f" at {_without_password(model.base_url)}" if model.base_url else ""
            problem = shorten(str(getattr(error, "message", None) or describe(error)).split("\n")[0], 200).rstrip(".")
            hint = f"Check that it is running there, and check {self._env_variable('BASE_URL')}."
            raise ModelError(f"{self.name}{where} gave no usable answer: {problem}.", hint) from None

    async def _negotiate(
        self,
        messages: Sequence[Message],
        schema: dict[str, Any] | None,
        room: int | None,
        functions: Sequence[Function] = (),
    ) -> Reply:
        """If the schema or the default limit is refused, asks again without: the prompt states the format too."""
        from pydantic_ai.exceptions import ModelHTTPError

        default = _LOCAL_MAX_TOKENS if self._is_local else DEFAULT_MAX_TOKENS
        refused = set(self._refused)
        while True:
            settings = ({"temperature": 0} if self._is_local else {}) | self._settings
            most = settings.pop("max_tokens", None)
            limit = min(most or default, room or most or default)
            is_default = most is None and limit == default
            if not (is_default and "limit" in refused):
                settings["max_tokens"] = limit
            try:
                reply = await self._request(messages, None if "schema" in refused else schema, settings, functions)
            except ModelHTTPError as error:
                suspects = ["limit"] if is_default and _LIMIT_FIELD.search(str(error.body)) else []
                untried = [part for part in suspects + (["schema"] if schema else []) if part not in refused]
                if error.status_code not in (400, 422) or not untried:
                    raise
                refused.add(untried[0])
            else:
                self._refused |= refused
                return reply

    def _env_variable(self, kind: str) -> str:
        prefix = "OLLAMA" if self._is_local else _PREFIXES.get(self.name.partition(":")[0])
        return f"{prefix}_{kind}" if prefix else {"API_KEY": "the API key", "BASE_URL": "the base URL"}[kind]

    def _hint_for(self, status: int) -> str:
        provider, _, model = self.name.partition(":")
        if status in (401, 403):
            return f"Check {self._env_variable('API_KEY')}, and that it may use this model."
        if status in (404, 405):
            advice = f"Check the model's name and {self._env_variable('BASE_URL')}."
            if provider in ("openai", "openai-responses"):
                return f"{advice} For a provider that has only chat completions, write openai-chat:{model}."
            return f"{advice} To download the model: ollama pull {model}" if self._is_local else advice
        if status in (402, 429):
            return "The provider is limiting requests, or the quota is spent. Wait, then try again."
        return "Try again later." if status >= 500 else "Check model_settings."

    def _load(self) -> Any:
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        try:
            return infer_model(self.name)
        except ImportError as error:
            hint = install_hint("anthropic") if "anthropic" in self.name else describe(error)
            raise ModelError(f"The library for {self.name} is not installed.", hint) from None
        except (UserError, ValueError) as error:
            problem = re.split(r" or pass it| Did you mean|\n", str(error))[0].rstrip(".")
            hint = (
                "For a local Ollama that is http://127.0.0.1:11434/v1."
                if self._is_local
                else "Or choose another model."
            )
            raise ModelError(f"Cannot use {self.name}: {problem}.", hint) from None

    async def _request(
        self, messages: Sequence[Message], schema: dict[str, Any] | None, settings: Any, functions: Sequence[Function]
    ) -> Reply:
        from pydantic_ai import messages as parts
        from pydantic_ai.direct import model_request
        from pydantic_ai.models import ModelRequestParameters
        from pydantic_ai.output import OutputObjectDefinition
        from pydantic_ai.tools import ToolDefinition

        history: list[Any] = [
            parts.ModelResponse([parts.TextPart(message.text)])
            if message.role == "assistant"
            else parts.ModelRequest(
                [(parts.SystemPromptPart if message.role == "system" else parts.UserPromptPart)(message.text)]
            )
            for message in messages
        ]
        parameters = None
        if schema:  # never strict: strict mode would turn each free-form `arguments` object into {}
            output = OutputObjectDefinition(values.copy(schema), name="answer", strict=False)
            parameters = ModelRequestParameters(output_mode="native", output_object=output)
        elif functions:  # never with a schema, which some providers refuse, nor forced, which thinking modes refuse
            tools = [
                ToolDefinition(
                    name=_alias(f.name),
                    description=f.description,
                    parameters_json_schema=values.copy(f.parameters),
                    strict=False,
                )
                for f in functions
            ]
            parameters = ModelRequestParameters(function_tools=tools)
        response = await model_request(
            self._model, history, model_settings=settings, model_request_parameters=parameters, instrument=False
        )
        text = "".join(part.content for part in response.parts if isinstance(part, parts.TextPart))
        names = {_alias(function.name): function.name for function in functions}
        calls = [
            {"name": names.get(part.tool_name, part.tool_name), "arguments": part.args}
            for part in response.parts
            if isinstance(part, parts.ToolCallPart)
        ]
        # A provider that reports no usage must not make the token budget endless.
        read = response.usage.input_tokens or sum(estimate_tokens(message.text) for message in messages)
        written = response.usage.output_tokens or estimate_tokens(text + (values.dumps(calls) if calls else ""))
        cut_off = response.finish_reason in _UNFINISHED
        cost = self._cost(response, read, written)
        return Reply(text, input_tokens=read, output_tokens=written, cost=cost, cut_off=cut_off, calls=calls)

    def _cost(self, response: Any, read: int, written: int) -> float | None:
        from pydantic_ai.usage import RequestUsage

        if self._price:
            return (read * self._price[0] + written * self._price[1]) / 1e6
        if self._is_local:
            return 0
        with contextlib.suppress(LookupError, ValueError):
            if not response.usage.input_tokens:
                response = dataclasses.replace(response, usage=RequestUsage(input_tokens=read, output_tokens=written))
            return float(response.cost().total_price)
        return None

    async def aclose(self) -> None:
        model = self._model
        self._model = None
        if closer := getattr(getattr(model, "client", None), "close", None):
            await closer()


def _alias(name: str) -> str:
    """Returns a stable, distinct name for a tool, within the ASCII that providers allow."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_0123456789')[:54] or 'tool'}_{values.digest(name)[:8]}"


def _takes_loose_schemas(model: Any) -> bool:
    """Whether the model takes a non-strict schema. Anthropic's have only a strict mode, so they go by the prompt."""
    speaks_openai = any(kind.__name__.startswith("OpenAI") for kind in type(model).__mro__)
    return speaks_openai and bool(model.profile.get("supports_json_schema_output"))


def _error_text(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error")):
        body = inner
    return shorten(" ".join(str(body or "no reason given").split()), 400).rstrip(".")


def _without_password(url: str) -> str:
    scheme, mark, rest = url.partition("://")
    return f"{scheme}{mark}{rest.rpartition('@')[2]}"
