"""Every exception that Planrail raises on purpose, and the two that tools raise to it."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


class PlanrailError(Exception):
    """A failure whose `message` names the cause and whose `hint` names the fix. Programs can test its `code`.

    The hint is worded for a Python caller. The command line and the service word their own by code (`hint_for`),
    from the values in `_about`.
    """

    _usual_code = "error"

    def __init__(self, message: str, hint: str = "", *, code: str = "", **_about: str) -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.message = message
        self.hint = hint
        self.code = code or self._usual_code
        self._about = _about


class InputError(PlanrailError, ValueError):
    """A file, option, id or definition cannot be read or used."""

    _usual_code = "invalid"


class Refused(PlanrailError):
    """An answer or an order does not apply to the run as it now is. Nothing was recorded."""

    _usual_code = "refused"


class RunBusy(PlanrailError):
    """Another driver has the run."""

    _usual_code = "run_busy"


class StoreError(PlanrailError):
    """The journal cannot be read or written."""

    _usual_code = "store_error"


class ModelError(PlanrailError):
    """The model could not be reached, or refused the request."""

    _usual_code = "model_error"


FINAL_MODEL_ERRORS = ("model_refused", "context_overflow")  # by code: the same request would fail again


class ToolFailed(Exception):
    """Raised by a tool to say that the call failed and nothing took effect."""


class RetryableError(Exception):
    """Raised by a tool to say that nothing took effect and that another try may work."""

    _after: float | None = None


def hint_for(error: PlanrailError, hints: Mapping[str, str]) -> str:
    """A host's own hint for the error's code, with its placeholders filled in, or else the error's."""
    return hints[error.code].format_map(error._about) if error.code in hints else error.hint


def with_message(error: PlanrailError, message: str) -> PlanrailError:
    return type(error)(message, error.hint, code=error.code, **error._about)


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        message = f"That needs {error.name or module}, which is not installed."
        raise InputError(message, install_hint(extra), code="missing_extra") from None


def install_hint(extra: str) -> str:
    return f'Add the extra where Planrail is installed: pip install "planrail[{extra}]"'


def class_names(kind: type[BaseException]) -> list[str]:
    """What an `except` may name to catch it, its own name first."""
    return [base.__name__ for base in kind.__mro__ if issubclass(base, BaseException)]


def describe(error: BaseException) -> str:
    """One line for an exception, looking through the groups that task libraries wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        message = str(error)
    except BaseException as fault:  # whoever reports a failure must not fail too, or its run would never hear of it
        return f"{type(error).__name__} (its __str__ raised {type(fault).__name__})"
    if isinstance(error, PlanrailError | ToolFailed | RetryableError) and message:
        return " ".join(message.split("\n"))
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
