"""Says what a provider's error means, and what to do about it. Importing this imports Pydantic AI."""

import re
from typing import Any

from pydantic_ai import exceptions as raised

from planrail.errors import ModelError, describe, install_hint
from planrail.text import shorten

# The libraries trip over a 200 of the wrong shape in several ways.
KNOWN = (
    raised.AgentRunError,
    raised.UserError,
    raised.FallbackExceptionGroup,
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
)
OVERFLOW_HINT = "Use a model with a larger context, or lower planning.max_tools or planning.max_result_characters."

_NO_TOOLS = re.compile(
    r"not support\w* (\w+ )?(tool|function)|(tool|function)[^.]* not (support|enabled)|enable-auto-tool|rejects tools",
    re.I,
)
_NEVER_SENT = (raised.UserError, raised.ModelRequestRejectedError)  # unless it is an HTTP error too
_VARIABLES = {"openai": "OPENAI", "openai-chat": "OPENAI", "openai-responses": "OPENAI"} | {
    name: name.upper() for name in ("anthropic", "ollama")
}


def takes_no_tools(error: Exception) -> bool:
    if isinstance(error, raised.ModelHTTPError):
        return error.status_code in (400, 422) and bool(_NO_TOOLS.search(str(error.body)))
    if isinstance(error, raised.ModelFeatureUnsupportedError):
        return error.feature == "function_tools"
    return isinstance(error, _NEVER_SENT) and bool(_NO_TOOLS.search(str(error)))


def may_be_about_the_form(error: Exception) -> bool:
    """Whether the same prompt might be taken without a schema or tools. A full context or an empty account is not."""
    is_final = isinstance(error, raised.ModelContextWindowExceededError | raised.ModelQuotaExceededError)
    return isinstance(error, raised.ModelHTTPError) and error.status_code in (400, 422) and not is_final


def translated(error: BaseException, name: str, base_url: str | None) -> ModelError:
    while isinstance(error, BaseExceptionGroup):  # each of a FallbackModel's models has failed
        error = error.exceptions[-1]
    said = _error_text(error.body) if isinstance(error, raised.ModelHTTPError) else _first_line(error)
    if isinstance(error, raised.ModelContextWindowExceededError):
        return ModelError(
            f"The prompt does not fit the context of {name}: {said}.", OVERFLOW_HINT, code="context_overflow"
        )
    if isinstance(error, raised.ModelQuotaExceededError):
        hint = "Add credit or raise the limit. Waiting does not help."
        return ModelError(f"The account for {name} is out of credit or quota: {said}.", hint, code="no_credit")
    if isinstance(error, raised.ContentFilterError):
        return ModelError(f"{name} refused the request: {said}.", "Word it differently.", code="model_refused")
    if isinstance(error, raised.ModelHTTPError):
        code = "bad_model_request" if error.status_code in (400, 413, 422) else ""
        return ModelError(
            f"{name} answered {error.status_code}: {said}.", _hint_for(error.status_code, name), code=code
        )
    if isinstance(error, _NEVER_SENT):
        return ModelError(f"{name} cannot take this request: {said}.", "Use another model.", code="bad_model_request")
    where = f" at {_without_password(base_url)}" if base_url else ""
    hint = f"Check that it is running there, and check {_variable(name, 'BASE_URL')}."
    return ModelError(f"{name}{where} gave no usable answer: {said}.", hint)


def cannot_load(error: Exception, name: str) -> ModelError:
    if isinstance(error, ImportError):
        extra = next((it for it in ("anthropic", "bedrock", "google") if it in name.partition(":")[0]), None)
        return ModelError(
            f"The library for {name} is not installed.", install_hint(extra) if extra else describe(error)
        )
    problem = re.split(r" or pass it| Did you mean|\n", str(error))[0].rstrip(".")
    is_ollama = name.startswith("ollama:")
    hint = "For a local Ollama that is http://127.0.0.1:11434/v1." if is_ollama else "Or choose another model."
    return ModelError(f"Cannot use {name}: {problem}.", hint)


def _variable(name: str, kind: str) -> str:
    prefix = _VARIABLES.get(name.partition(":")[0])
    return f"{prefix}_{kind}" if prefix else {"API_KEY": "the API key", "BASE_URL": "the base URL"}[kind]


def _hint_for(status: int, name: str) -> str:
    provider, _, model = name.partition(":")
    if status in (401, 403):
        return f"Check {_variable(name, 'API_KEY')}, and that it may use this model."
    if status in (404, 405):
        advice = f"Check the model's name and {_variable(name, 'BASE_URL')}."
        if provider in ("openai", "openai-responses"):
            return f"{advice} For a provider that has only chat completions, write openai-chat:{model}."
        return f"{advice} To download the model: ollama pull {model}" if provider == "ollama" else advice
    if status == 429:
        return "The provider is limiting requests. Wait, then try again."
    return "Try again later." if status >= 500 else "Check model_settings, and any files that were sent."


def _first_line(error: BaseException) -> str:
    return shorten(str(getattr(error, "message", None) or describe(error)).split("\n")[0], 200).rstrip(".")


def _error_text(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error")):
        body = inner
    return shorten(" ".join(str(body or "no reason given").split()), 400).rstrip(".")


def _without_password(url: str) -> str:
    scheme, mark, rest = url.partition("://")
    return f"{scheme}{mark}{rest.rpartition('@')[2]}"
