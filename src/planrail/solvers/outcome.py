"""What every solver shares: the four things that it can conclude, and the time that it may have."""

import time
from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar

from planrail.errors import InputError

# `unknown`: time or memory ran out, which proves nothing.
Status = Literal["optimal", "feasible", "unsolvable", "unknown"]
DEFAULT_SECONDS = 30.0

T = TypeVar("T")


class OutOfTime(Exception):
    """The deadline passed in the middle of some work."""


def until(deadline: float, items: Iterable[T]) -> Iterator[T]:
    """Yields the items, and raises OutOfTime once `time.monotonic()` is past the deadline."""
    for item in items:
        if time.monotonic() > deadline:
            raise OutOfTime
        yield item


def checked_seconds(seconds: float) -> float:
    if not 0 < seconds <= 10**6:
        raise InputError(f"A solver cannot have {seconds} seconds.", "Give a number above 0, up to a million.")
    return seconds
