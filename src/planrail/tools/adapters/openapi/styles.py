"""Writes a value in a parameter's style, where it stays one value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from planrail import values
from planrail.errors import InputError, ToolFailed

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}  # in any place, for Swagger 2
_STYLES = {
    "path": ["simple", "label", "matrix", *_SEPARATORS],
    "header": ["simple", *_SEPARATORS],
    "cookie": ["form"],
    "query": ["form", "deepObject", *_SEPARATORS],
}
_RESERVED = ":/?@!$'()*,"  # less those that would end the value, or change its meaning


@dataclass(frozen=True)
class ApiParameter:
    name: str
    place: str  # path, query, header or cookie
    style: str = "form"
    explode: bool = True
    is_json: bool = False
    allows_reserved: bool = False

    @classmethod
    def described(cls, name: str, place: str, given: dict[str, Any], *, is_json: bool = False) -> "ApiParameter":
        if place not in _STYLES:
            raise InputError(f'Its parameter "{name}" is in "{place}", which is not supported.')
        if (style := given.get("style", _STYLES[place][0])) not in _STYLES[place]:
            raise InputError(f'The style {style}, of its parameter "{name}", is not supported.')
        allows_reserved = place == "query" and given.get("allowReserved") is True
        return cls(name, place, style, given.get("explode", style == "form"), is_json, allows_reserved)


def path_text(parameter: ApiParameter, value: Any) -> str:
    if parameter.style == "matrix":
        return "".join(f";{name}={text}" if text else f";{name}" for name, text in pairs(parameter, value))
    parts = _listed(value, parameter.explode, _escaped)
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(parts)
    return quote(_SEPARATORS.get(parameter.style, ","), safe=",").join(parts)


def header_text(parameter: ApiParameter, value: Any) -> str:
    text = _SEPARATORS.get(parameter.style, ",").join(_listed(value, parameter.explode, values.as_text))
    if not re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", text):
        raise ToolFailed(f"The header {parameter.name} can hold only printable ASCII, with no space at either end.")
    return text


def pairs(parameter: ApiParameter, value: Any) -> list[tuple[str, str]]:
    """Names and values, both percent-encoded."""

    def text(item: Any) -> str:
        return quote(values.as_text(item), safe=_RESERVED if parameter.allows_reserved else "")

    if parameter.style == "deepObject":
        found = _flattened(parameter.name, value)
    elif not parameter.explode:
        separator = quote(_SEPARATORS.get(parameter.style, ","), safe=",")
        return [(_escaped(parameter.name), separator.join(_listed(value, False, text)))]
    elif isinstance(value, dict):
        found = [(key, item) for key, field in value.items() for item in _items(field)]
    else:
        found = [(parameter.name, item) for item in _items(value)]
    return [(_escaped(name), text(item)) for name, item in found]


def _escaped(value: Any) -> str:
    return quote(values.as_text(value), safe="")


def _items(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _listed(value: Any, explode: bool, text: Callable[[Any], str]) -> list[str]:
    if isinstance(value, dict):
        given = [(text(key), text(item)) for key, item in value.items() if item is not None]
        return [f"{key}={item}" for key, item in given] if explode else [part for pair in given for part in pair]
    return [*map(text, _items(value))]


def _flattened(name: str, value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        return [] if value is None else [(name, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [pair for key, item in items for pair in _flattened(f"{name}[{key}]", item)]
