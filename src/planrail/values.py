"""Values as a run holds them: plain JSON, so that a restart cannot change one."""

import contextlib
import hashlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

from planrail.errors import InputError

MAX_DEPTH = 100
MAX_VALUE_BYTES = 64 * 2**20
ITERATOR_SECONDS = 30.0  # for an iterator that no tool's time-out covers
MASK = "**********"  # how pydantic writes a secret

_PLACEHOLDER = re.compile(r"\[planrail: ([^\]]{1,200}) is not stored\]")

type_names = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


_COMPACT: dict[str, Any] = {"separators": (",", ":"), "check_circular": False}
dumps = json.JSONEncoder(**_COMPACT, ensure_ascii=False, allow_nan=False).encode
_sorted_dumps = json.JSONEncoder(**_COMPACT, sort_keys=True).encode


def to_json(value: object, what: str) -> Any:
    """A plain JSON copy of the value. Models, dates, decimals and enums take the form that pydantic gives them."""
    try:
        try:
            plain = _plain(value, 0)
        except _NotPlain:
            plain = _plain(_converted(value), 0)
        if type(plain) in (str, list, dict) and plain and len(dumps(plain).encode()) > MAX_VALUE_BYTES:
            raise ValueError(f"it is larger than {MAX_VALUE_BYTES // 2**20} MB")
    except UnicodeError:
        raise InputError(f"{what} cannot be stored: it holds bytes or text that are not valid Unicode.") from None
    except ValueError as error:
        raise InputError(
            f"{what} cannot be stored: {error}.", "Use JSON values, pydantic models or dataclasses, or pass a path."
        ) from None
    return plain


class _NotPlain(Exception):
    """The value holds something that pydantic must convert."""


def _converted(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    from planrail import objects

    value = objects.drained(value, ITERATOR_SECONDS)
    return objects.audited(value, to_jsonable_python(value))


def _plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        if value.bit_length() > 4096:
            raise ValueError("it holds an integer of more than 4,096 bits")
        return value
    if kind is float:
        if not math.isfinite(value):
            raise ValueError(f"JSON has no {value}")
        return value
    if depth >= MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
    if kind is list or kind is tuple:
        return [item if type(item) is str else _plain(item, depth + 1) for item in value]
    if kind is dict:
        plain = {}
        for key, item in value.items():
            if type(key) is not str:
                break
            plain[key] = item if type(item) is str else _plain(item, depth + 1)
        else:
            return plain
    raise _NotPlain


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether the value is JSON as it stands."""
    kind = type(value)
    if kind is list:
        return depth < MAX_DEPTH and all(type(item) is str or is_plain(item, depth + 1) for item in value)
    if kind is dict:
        return depth < MAX_DEPTH and all(type(key) is str and is_plain(item, depth + 1) for key, item in value.items())
    return math.isfinite(value) if kind is float else kind in type_names


def placeholder(name: str) -> str:
    """What is stored in place of a secret, or of a field that its model leaves out of JSON."""
    return f"[planrail: {name[:200].replace(']', ')') or 'a field'} is not stored]"


def withheld_name(value: Any) -> str | None:
    """The name in the first placeholder that plain JSON holds."""
    if type(value) in (dict, list):
        value = dumps(value)
    found = _PLACEHOLDER.search(value) if type(value) is str and "[planrail: " in value else None
    return found[1] if found else None


def copy(value: Any) -> Any:
    """A deep copy of plain JSON."""
    if type(value) is dict:
        return {key: copy(item) for key, item in value.items()}
    if type(value) is list:
        return [copy(item) for item in value]
    return value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in which all that is not a dict or a list has been put through `change`."""
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    if type(value) is list:
        return [map_leaves(item, change) for item in value]
    return change(value)


def digest(value: Any) -> str:
    """Equal for equal JSON, whatever the order of keys, and for 5 and 5.0."""
    text = _sorted_dumps(value)
    if ".0" in text:
        text = _sorted_dumps(_whole_numbers(value))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


def as_text(value: Any) -> str:
    """How a value reads inside text, a fact or a resource name."""
    return value if type(value) is str else dumps(_whole_numbers(value))


def loads(text: str) -> Any:
    """Strict JSON: NaN, repeated keys and nesting past the limit raise ValueError."""
    try:
        return _plain(json.loads(text, object_pairs_hook=_unique_keys), 0)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None


def structured(text: str) -> Any:
    """Reads text as JSON if it is an object or a list: a tool that can give only text often gives those so."""
    if text.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError):
            return loads(text)
    return text


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f'the key "{key}" appears twice in one object')
            seen.add(key)
    return mapping
