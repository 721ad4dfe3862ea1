"""Stores each large value once. Wherever it recurs, in this run or another, a short reference stands for it."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

_LARGE = 400  # characters
_MARK = "$v"  # {"$v": digest} is a reference; {"$v": [pairs]} is a user's own object that had such a key
_REFERENCE, _REFERENCE_SIZE = re.compile(r'\{"\$v":"([0-9a-f]{32})"\}'), 42


@cache
def _writer() -> Callable[[Any], str]:
    """Quicker than the standard library's. Commands that only read do without importing it."""
    from pydantic_core import to_json

    return lambda value: to_json(value).decode()


def pack(value: Any, blobs: dict[str, str]) -> str:
    """The value as JSON text. Its large parts go into `blobs`, by digest."""
    return _as_it_is(value) or _writer()(_pack(value, blobs, keep=2)[0])


def _as_it_is(value: Any) -> str | None:
    """Writing a small value is quicker than looking through it."""
    text = _writer()(value)
    return text if len(text) < _LARGE and _MARK not in text else None


def _pack(value: Any, blobs: dict[str, str], keep: int = 0) -> tuple[Any, int]:
    """`keep` counts the outer levels that stay inline however large they are."""
    kind = type(value)
    if kind is str:
        return (value, len(value) + 3) if len(value) < _LARGE else _store(value, blobs)
    if kind is not dict and kind is not list and kind is not tuple:
        return value, 6
    group: Any = dict(value) if kind is dict else list(value)
    size = 2 + sum(map(len, value)) + 3 * len(value) if kind is dict else 2
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) is str and len(item) < _LARGE:
            size += len(item) + 3
        elif type(item) is dict and kind is not dict and (text := _as_it_is(item)):
            size += len(text)
        else:
            group[key], item_size = _pack(item, blobs, keep - 1)
            size += item_size
    if kind is dict and _MARK in group:
        group = {_MARK: list(group.items())}
    return (group, size) if size < _LARGE or keep > 0 else _store(group, blobs)


def _store(value: Any, blobs: dict[str, str]) -> tuple[Any, int]:
    text = _writer()(value)
    blobs[name := blob_name(text)] = text
    return {_MARK: name}, _REFERENCE_SIZE


def references(text: str) -> list[str]:
    """The values that packed text names. Inside a string, the quotes of a look-alike are escaped."""
    return _REFERENCE.findall(text)


def blob_name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Unpacker:
    """Equal large values come back as one object, so a value passed along is also held in memory once."""

    def __init__(self, fetch: Callable[[str], str]) -> None:
        self._fetch = fetch
        self._seen: dict[str, Any] = {}

    def unpack(self, text: str) -> Any:
        return json.loads(text, object_hook=self._expand) if f'"{_MARK}"' in text else json.loads(text)

    def _expand(self, mapping: dict[str, Any]) -> Any:
        if _MARK not in mapping:
            return mapping
        name = mapping[_MARK]
        if isinstance(name, list):
            return dict(name)
        if name not in self._seen:
            text = self._fetch(name)
            if blob_name(text) != name:
                raise ValueError(f"value {name} does not match its digest")
            self._seen[name] = self.unpack(text)
        return self._seen[name]
