"""Real models, through Pydantic AI: OpenAI, Anthropic, Ollama and any host that speaks OpenAI's protocol."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from planrail import values
from planrail.errors import ModelError, describe
from planrail.models.base import Message, Reply, estimate_tokens
from planrail.text import shorten

DEFAULT_MAX_TOKENS = 16_000
_LOCAL_MAX_TOKENS = 4_000  # a small model that starts repeating itself should not take an hour to stop

_ADVICE = {
    401: "Check the API key.",
    403: "Check the API key, and that it may use this model.",
    404: "Check the model's name and the base URL.",
    429: "The provider is limiting requests, or the quota is spent. Wait, then try again.",
}


class ProviderModel:
    """`name` is as Pydantic AI has it, such as openai:gpt-5. `price` is for a million input and output tokens."""

    def __init__(
        self, name: str, settings: Mapping[str, Any] | None = None, price: tuple[float, float] | None = None
    ) -> None:
        self.name, self._settings, self._price = name, dict(settings or {}), price
        self._is_local = name.startswith("ollama:")
        self._model: Any = None
        self._sends_schema = True

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        model = self._model = self._model or self._load()
        from pydantic_ai.exceptions import AgentRunError, ModelHTTPError, UserError

        settings = {"temperature": 0} if self._is_local else {}
        most = self._settings.get("max_tokens", _LOCAL_MAX_TOKENS if self._is_local else DEFAULT_MAX_TOKENS)
        settings |= {**self._settings, "max_tokens": min(most, max_tokens or most)}
        try:
            if schema and self._sends_schema and _takes_loose_schemas(model):
                try:
                    return await self._request(messages, schema, settings)
                except ModelHTTPError as error:
                    if error.status_code not in (400, 422):
                        raise
                reply = await self._request(messages, None, settings)
                self._sends_schema = False  # the prompt states the format too, and this host does without
                return reply
            return await self._request(messages, None, settings)
        except ModelHTTPError as error:
            advice = _ADVICE.get(
                error.status_code, "Try again later." if error.status_code >= 500 else "Check model_settings."
            )
            raise ModelError(f"{self.name} answered {error.status_code}: {_said(error.body)}.", advice) from None
        except (AgentRunError, UserError, ValueError) as error:
            where = f" at {_without_password(model.base_url)}" if model.base_url else ""
            problem = shorten(str(getattr(error, "message", None) or describe(error)).split("\n")[0], 200).rstrip(".")
            raise ModelError(
                f"{self.name}{where} gave no usable answer: {problem}.", "Check that it is running there."
            ) from None

    def _load(self) -> Any:
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        if ":" not in self.name:
            raise ModelError(f'"{self.name}" does not name a provider.', "Write PROVIDER:NAME, such as ollama:qwen3.")
        try:
            return infer_model(self.name)
        except ImportError as error:
            hint = (
                'Install Planrail with its extra: pip install ".[anthropic]"'
                if "anthropic" in self.name
                else describe(error)
            )
            raise ModelError(f"The library for {self.name} is not installed.", hint) from None
        except (UserError, ValueError) as error:
            problem = str(error).split(" or pass it")[0].split("\n")[0].rstrip(".")
            hint = (
                "For a local Ollama that is http://127.0.0.1:11434/v1."
                if self._is_local
                else "Or choose another with --model."
            )
            raise ModelError(f"Cannot use {self.name}: {problem}.", hint) from None

    async def _request(self, messages: Sequence[Message], schema: dict[str, Any] | None, settings: Any) -> Reply:
        from pydantic_ai import messages as parts
        from pydantic_ai.direct import model_request
        from pydantic_ai.models import ModelRequestParameters
        from pydantic_ai.output import OutputObjectDefinition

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
        with warnings.catch_warnings(action="ignore"):
            response = await model_request(
                self._model, history, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
        text = "".join(part.content for part in response.parts if isinstance(part, parts.TextPart))
        # A host that reports no usage must not make the token budget endless.
        read = response.usage.input_tokens or sum(estimate_tokens(message.text) for message in messages)
        written = response.usage.output_tokens or estimate_tokens(text)
        return Reply(text, read, written, self._cost(response, read, written), response.finish_reason == "length")

    def _cost(self, response: Any, read: int, written: int) -> float | None:
        if self._price:
            return (read * self._price[0] + written * self._price[1]) / 1e6
        if self._is_local:
            return 0
        with contextlib.suppress(LookupError, ValueError):
            return float(response.cost().total_price)
        return None

    async def aclose(self) -> None:
        model, self._model = self._model, None
        if closer := getattr(getattr(model, "client", None), "close", None):
            await closer()


def _takes_loose_schemas(model: Any) -> bool:
    """Anthropic's structured output has only a strict mode, so its models go by the prompt."""
    speaks_openai = any(kind.__name__.startswith("OpenAI") for kind in type(model).__mro__)
    return speaks_openai and bool(model.profile.get("supports_json_schema_output"))


def _said(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error")):
        body = inner
    return shorten(" ".join(str(body or "no reason given").split()), 400).rstrip(".")


def _without_password(url: str) -> str:
    scheme, mark, rest = url.partition("://")
    return f"{scheme}{mark}{rest.rpartition('@')[2]}"
