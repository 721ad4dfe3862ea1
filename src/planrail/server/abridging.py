"""Users' values in replies that hold many. What is cut says so, and another route gives it whole."""

from itertools import islice
from typing import Any

from planrail import values

_ITEMS, _FIELDS, _LEAST_ROOM = 3, 30, 200


def abridged(value: Any, most: int = 2000) -> Any:
    """The value itself, or else the start of its JSON."""
    text = values.dumps(value)
    return value if len(text) <= most else f"{text[:most]}… ({len(text):,} characters in all)"


def each_abridged(given: dict[str, Any], most: int = 2000) -> dict[str, Any]:
    return {name: abridged(value, most) for name, value in given.items()}


def shortened(value: Any, most: int) -> Any:
    """As `abridged`, but a list or an object keeps its shape, so that one long field hides no other."""
    if len(values.dumps(value)) <= most:
        return value
    if isinstance(value, str):
        return f"{value[:most]}… ({len(value):,} characters in all)"
    if not isinstance(value, list | dict) or most < _LEAST_ROOM:
        return abridged(value, most)
    if isinstance(value, list):
        more = [f"… ({len(value):,} items in all)"] if len(value) > _ITEMS else []
        return [*(shortened(item, most // _ITEMS) for item in value[:_ITEMS]), *more]
    room = max(most // max(len(value), 5), _LEAST_ROOM // 2)
    kept = {name: shortened(item, room) for name, item in islice(value.items(), _FIELDS)}
    return kept | ({"…": f"({len(value):,} fields in all)"} if len(value) > _FIELDS else {})
