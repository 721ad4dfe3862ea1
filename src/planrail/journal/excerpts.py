"""The start of a value of any size, at a cost that does not grow with the value."""

import json
from collections.abc import Iterator
from typing import Any

from planrail.text import shorten


def json_excerpt(value: Any, width: int) -> str:
    """Compact JSON, which ends in an ellipsis if it is cut."""
    text = ""
    for part in _json_parts(value, width):
        if len(text := text + part) > width:
            break
    return shorten(text, width)


def _json_parts(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{',' if number else ''}{json.dumps(key[:width], ensure_ascii=False)}:"
            yield from _json_parts(item, width)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for number, item in enumerate(value):
            yield "," if number else ""
            yield from _json_parts(item, width)
        yield "]"
    else:
        yield json.dumps(value[:width] if isinstance(value, str) else value, ensure_ascii=False)


def text_excerpt(value: Any, width: int) -> str:
    """Its keys, text and numbers as they read, with no quotes or escapes."""
    parts, room = [], width
    for part in _text_parts(value):
        parts.append(part[:room])
        if (room := room - len(part) - 1) <= 0:
            break
    return " ".join(parts)


def _text_parts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _text_parts(item)
    elif isinstance(value, list):
        yield ""  # so that a long list of empty ones uses the room up
        for item in value:
            yield from _text_parts(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
