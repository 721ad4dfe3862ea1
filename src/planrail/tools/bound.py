"""What a partial binds is hidden, except where the tool's own declarations or a policy rule name it."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from planrail import values
from planrail.errors import InputError
from planrail.plans.facts import fill_placeholders, parse_fact, placeholders

_PLACEHOLDER = re.compile(r"\{[^{}]*\}")


def with_bound_values(options: dict[str, Any], bound: Mapping[str, Any]) -> dict[str, Any]:
    """Writes each bound value into the facts, resources, `once` key and summary that name it."""

    def fill(text: str) -> str:
        return _fill(text, bound)

    def fill_fact(text: str) -> str:
        return str(parse_fact(text).with_terms(fill)) if bound.keys() & set(placeholders(text)) else text

    fillers: dict[str, Callable[[str], str]] = {
        "preconditions": fill_fact,
        "effects": fill_fact,
        "reads": fill,
        "writes": fill,
    }
    filled = {name: [*map(filler, options[name])] for name, filler in fillers.items() if name in options}
    return options | filled | {name: fill(options[name]) for name in ("once", "describe") if name in options}


def _fill(pattern: str, bound: Mapping[str, Any]) -> str:
    def replacement(placeholder: re.Match[str]) -> str:
        (name,) = placeholders(placeholder[0])
        if name not in bound:
            return placeholder[0]
        text: str = fill_placeholders(placeholder[0], {name: _as_json(name, bound)})
        if "{" in text or "}" in text:
            raise InputError(f'"{pattern}" names {name}, whose bound value holds a brace.', "Write the value out.")
        return text

    return _PLACEHOLDER.sub(replacement, pattern)


def read_by(conditions: Iterable[str], bound: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the bound values that these CEL conditions read as arguments."""
    names = {name for text in conditions for name in re.findall(r"""arguments\s*(?:\.|\[\s*["'])\s*(\w+)""", text)}
    return {name: _as_json(name, bound) for name in bound if name in names}


def _as_json(name: str, bound: Mapping[str, Any]) -> Any:
    return values.to_json(bound[name], f"The bound value {name}")
