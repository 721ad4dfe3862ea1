"""The ways in which a Python expression has no value."""

import builtins
import decimal
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from planrail import errors
from planrail.plans.cel.library import ConditionError
from planrail.text import shorten

_LONGEST_MESSAGE = 4000

EXCEPTIONS: dict[str, type[BaseException]] = {
    **{name: it for name, it in vars(builtins).items() if isinstance(it, type) and issubclass(it, BaseException)},
    "InvalidOperation": decimal.InvalidOperation,
    "JSONDecodeError": json.JSONDecodeError,
    "error": re.error,
    "ToolFailed": errors.ToolFailed,
    "RetryableError": errors.RetryableError,
}


@dataclass(frozen=True)
class Caught:
    """An exception as a value: the name of its class, then of that one's bases, and its text."""

    types: Sequence[str]
    message: str

    def __str__(self) -> str:
        return self.message

    def __bool__(self) -> bool:
        return True


class Raised(ConditionError):
    """What `except` can catch."""

    def __init__(self, caught: Caught) -> None:
        said = f"{caught.types[0]}: {caught.message}" if caught.message else caught.types[0]
        super().__init__(_storable(said, _LONGEST_MESSAGE))
        self.caught = caught


class Unsupported(ConditionError):
    """Python would have gone on, so nothing catches it."""

    def __init__(self, message: str) -> None:
        super().__init__(_storable(message, _LONGEST_MESSAGE))


def _storable(text: str, most: int) -> str:
    return shorten(text, most).encode(errors="backslashreplace").decode()


def raised_by(error: ConditionError) -> list[str] | None:
    """As the journal holds the class of an exception."""
    return [_storable(name, 200) for name in error.caught.types[:50]] if isinstance(error, Raised) else None


def as_raised(error: Exception) -> Raised:
    return Raised(Caught(errors.class_names(type(error)), str(error)))
