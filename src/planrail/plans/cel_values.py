"""Keeps from CEL the values that it cannot hold: integers beyond 64 bits, and text with a NUL, which it cuts short."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from planrail import values
from planrail.plans.references import Path

Place = tuple[str | int, ...]


class UnfitValue(ValueError):
    """The expression reads, or may read, a value that CEL cannot hold."""


def fits(value: Any) -> bool:
    if isinstance(value, str):
        return "\0" not in value
    if isinstance(value, dict):
        return all("\0" not in key and fits(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(fits, value))
    return not isinstance(value, int) or -(2**63) <= value < 2**64


def without_unread(value: Any, place: Place, paths: Sequence[Place], may_select: Callable[[str], bool]) -> Any:
    """Returns a copy of the value that CEL can hold, and on which the expression has the same answer.

    `paths` are those that the expression follows from here. `may_select` says whether it could pick a field of that
    name out of a value that it takes as a whole, as it does with the items of a list that it filters.
    """
    if not all(paths):
        return _masked(value, place, may_select)
    if not isinstance(value, dict | list):
        return _masked(value, place, lambda _: True)
    onward = {key: [path[1:] for path in paths if path[0] == key] for key, *_ in paths}
    if isinstance(value, list):
        return [
            without_unread(item, (*place, index), onward[index], may_select) if index in onward else None
            for index, item in enumerate(value)
        ]
    return {key: without_unread(value[key], (*place, key), onward[key], may_select) for key in onward if key in value}


def _masked(value: Any, place: Place, may_select: Callable[[str], bool]) -> Any:
    if isinstance(value, list):
        return [_masked(item, (*place, index), may_select) for index, item in enumerate(value)]
    if isinstance(value, dict) and all(map(fits, value)):
        return {key: _masked(item, (*place, key), may_select) for key, item in value.items()}
    if fits(value):
        return value
    if may_select(next(key for key in reversed(place) if isinstance(key, str))):
        what = "an integer of more than 64 bits" if isinstance(value, int) else "a NUL character"
        raise UnfitValue(f"{Path(str(place[0]), place[1:])} holds {what}, which CEL cannot hold")
    # Whole values may still be compared. JSON has no bytes, so this equals only the mask of an equal value.
    return values.digest(value).encode()


def mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))
