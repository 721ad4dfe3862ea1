"""Says what a provider's error means, and what to do about it. Importing this imports Pydantic AI."""

import re
from typing import Any

from pydantic_ai import exceptions as raised

from planrail.errors import ModelError, describe, install_hint
from planrail.models.base import OVERFLOW_HINT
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
    NotImplementedError,
)

_NO_TOOLS = re.compile(
    r"(not|n't) support\w* (\w+ )?(tool|function)|(tool|function)[^.]* not (support|enabled)|enable-auto-tool"
    r"|rejects tools",
    re.I,
)
_NO_STREAM = re.compile(r"(not|n't) support[^.]*stream|stream[^.]* not support|verified to stream", re.I)
_LIMIT = re.compile(r"max_?\w*tokens|maximum tokens|in the completion|requested \d+ output tokens", re.I)
# The forms of these that Pydantic AI does not class.
_OVERFLOW = re.compile(r"exceeds? (the )?(available )?context (limit|length|size|window)", re.I)
_NO_CREDIT = re.compile(r"credits are depleted|spending cap|INVALID_PAYMENT_INSTRUMENT")
_FILTERED = re.compile(r"content_filter|content filtering policy|content_policy_violation|cyber_policy|usage polic")
_ERROR_FIELDS = ("message", "Message", "error", "Error")
# Unless it is an HTTP error too.
_NEVER_SENT = (raised.UserError, raised.ModelRequestRejectedError, NotImplementedError)
_VARIABLES = {"openai": "OPENAI", "openai-chat": "OPENAI", "openai-responses": "OPENAI"} | {
    name: name.upper() for name in ("anthropic", "ollama", "google")
}


def is_known(error: Exception) -> bool:
    """Pydantic AI lets some of the libraries' own errors through, such as for missing credentials or a download."""
    return isinstance(error, KNOWN) or type(error).__module__.startswith(("botocore", "httpx", "google."))


def takes_no_tools(error: Exception) -> bool:
    if isinstance(error, raised.ModelHTTPError):
        return error.status_code in (400, 422) and bool(_NO_TOOLS.search(str(error.body)))
    if isinstance(error, raised.ModelFeatureUnsupportedError):
        return error.feature == "function_tools"
    return isinstance(error, _NEVER_SENT) and bool(_NO_TOOLS.search(str(error)))


def may_be_about_the_form(error: Exception) -> bool:
    """Whether the same prompt might be taken without a schema or tools. A full context or an empty account is not."""
    return isinstance(error, raised.ModelHTTPError) and error.status_code in (400, 422) and not _final_code(error)


def is_about_the_limit(error: raised.ModelHTTPError) -> bool:
    """Some hosts count the reply's limit against the context. Anthropic does too, but has to be given one."""
    return bool(_LIMIT.search(said := str(error.body))) and "exceed context limit" not in said


def is_about_streaming(error: raised.ModelHTTPError) -> bool:
    return bool(_NO_STREAM.search(str(error.body)))


def is_passing(error: raised.ModelHTTPError) -> bool:
    return error.status_code in (429, 500, 502, 503, 504) and not _final_code(error)


def _final_code(error: BaseException) -> str | None:
    """For what the same request would meet again, in any form."""
    said = f"{error} {getattr(error, 'body', '')}" if isinstance(error, raised.ModelAPIError) else ""
    if isinstance(error, raised.ModelInvalidResponseError | raised.ModelEmptyResponseError):
        return None  # its body is a reply, which may say anything
    if isinstance(error, raised.ModelContextWindowExceededError) or _OVERFLOW.search(said):
        return "context_overflow"
    if isinstance(error, raised.ModelQuotaExceededError) or _NO_CREDIT.search(said):
        return "no_credit"
    if isinstance(error, raised.ContentFilterError):
        return "model_refused"
    # With another status, the same words are of a closed account or of a filter that is down.
    return "model_refused" if getattr(error, "status_code", 400) == 400 and _FILTERED.search(said) else None


def translated(error: BaseException, name: str, base_url: str | None) -> ModelError:
    while isinstance(error, BaseExceptionGroup):  # each of a FallbackModel's models has failed
        error, base_url = error.exceptions[-1], None
    said = _error_text(error.body) if isinstance(error, raised.ModelHTTPError) else _first_line(error)
    code = _final_code(error)
    if code == "context_overflow":
        return ModelError(f"The prompt does not fit the context of {name}: {said}.", OVERFLOW_HINT, code=code)
    if code == "no_credit":
        hint = "Add credit or raise the limit. Waiting does not help."
        return ModelError(f"The account for {name} is out of credit or quota: {said}.", hint, code=code)
    if code:
        return ModelError(f"{name} refused the request: {said}.", "Word it differently.", code=code)
    if isinstance(error, raised.ModelHTTPError):
        status = 401 if "API key not valid" in said else error.status_code  # Gemini says so with a 400
        code = "bad_model_request" if status in (400, 413, 422) else ""
        return ModelError(f"{name} answered {error.status_code}: {said}.", _hint_for(status, name), code=code)
    if isinstance(error, _NEVER_SENT):
        return ModelError(f"{name} cannot take this request: {said}.", "Use another model.", code="bad_model_request")
    if "Credential" in type(error).__name__:
        return ModelError(f"Cannot use {name}: {said}.", f"Check {_variable(name, 'API_KEY')}.")
    where = f" at {_without_password(base_url)}" if base_url else ""
    hint = f"Try again. If it goes on, check that it is running there, and check {_variable(name, 'BASE_URL')}."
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
    provider = name.partition(":")[0]
    if provider == "bedrock":
        return {"API_KEY": "the AWS credential", "BASE_URL": "AWS_DEFAULT_REGION"}[kind]
    prefix = "GOOGLE_GEMINI" if (provider, kind) == ("google", "BASE_URL") else _VARIABLES.get(provider)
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
    is_passing = status >= 500 or status in (408, 424)  # 424 is Bedrock's, for a fault in the model
    return "Try again later." if is_passing else "Check model_settings, and any files that were sent."


def _first_line(error: BaseException) -> str:
    return shorten(str(getattr(error, "message", None) or describe(error)).split("\n")[0], 200).rstrip(".")


def _error_text(body: Any) -> str:
    while isinstance(body, dict) and (inner := next(filter(None, map(body.get, _ERROR_FIELDS)), None)):
        body = inner
    return shorten(" ".join(str(body or "no reason given").split()), 400).rstrip(".")


def _without_password(url: str) -> str:
    scheme, mark, rest = url.partition("://")
    return f"{scheme}{mark}{rest.rpartition('@')[2]}"
