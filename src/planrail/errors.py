"""Every exception that Planrail raises on purpose, and the two that tools raise to it."""

from importlib import import_module
from typing import Any


class PlanrailError(Exception):
    """A failure whose message names the cause; `hint` names the fix."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.message = message
        self.hint = hint


class InputError(PlanrailError, ValueError):
    """A file, option, id or definition cannot be read or used."""


class Refused(PlanrailError):
    """An answer or an order does not apply to the run as it now stands. Nothing was recorded."""


class RunBusy(PlanrailError):
    """Another driver has the run."""


class StoreError(PlanrailError):
    """The journal cannot be read or written."""


class ModelError(PlanrailError):
    """The model could not be reached, or refused the request."""


class ToolFailed(Exception):
    """Raised by a tool to say that the call failed and nothing took effect."""


class RetryableError(Exception):
    """Raised by a tool to say that nothing took effect and that another try may work."""

    _after: float | None = None


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"That needs {error.name or module}, which is not installed.", install_hint(extra)) from None


def install_hint(extra: str) -> str:
    return f'Add the extra where Planrail is installed: pip install "planrail[{extra}]"'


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
