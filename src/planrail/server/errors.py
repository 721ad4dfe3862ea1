"""How the service says no: a status, a code, and words that name the cause without naming this machine."""

import logging
from collections.abc import Mapping

from planrail.errors import InputError, PlanrailError, Refused, RunBusy, StoreError, describe, hint_for
from planrail.text import printable, shorten

# By an error's code, the hint to give in place of the one worded for Python.
_HINTS = {
    "no_model": "Give a plan or facts to achieve, or have a model configured.",
    "bundle_has_no_model": "Give a plan or facts to achieve, or have a model configured.",
    "no_model_for_chat": "Have one configured.",
    "interrupted": "Nothing is lost. Post to the conversation's resume.",
    "no_bundle": "",
    "no_run": "",
    "driven_elsewhere": "Follow the run's events.",
    "missing_role": "Ask for a token that has it.",
    "result_needed": "Pass result with JSON: {wanted}.",
}
_CODES = {
    400: "bad_request",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "too_slow",
    409: "refused",
    413: "too_large",
    422: "invalid",
    429: "too_many",
    500: "internal",
    503: "unavailable",
}

logger = logging.getLogger("planrail.server")


class ApiError(PlanrailError):
    def __init__(
        self, status: int, message: str, hint: str = "", *, code: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message, hint, code=code or _CODES.get(status, "error"))
        self.status = status
        usual = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
        self.headers = {**usual.get(status, {}), **(headers or {})}

    def to_dict(self) -> dict[str, object]:
        return {"error": {"code": self.code, "message": self.message, "hint": self.hint}}


def not_found(what: str, name: str) -> ApiError:
    return ApiError(404, f'There is no {what} "{shorten(printable(name), 60)}".')


def as_api_error(error: PlanrailError) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, StoreError):
        logger.error(printable(describe(error)))
        return ApiError(503, "The store cannot be used now.", "Try again. The service's log has the cause.")
    status = 409 if isinstance(error, Refused | RunBusy) else 422 if isinstance(error, InputError) else 503
    code = error.code if error.code == "key_reused" else ""  # clients rely on the other codes following the status
    return ApiError(status, error.message, hint_for(error, _HINTS), code=code)
