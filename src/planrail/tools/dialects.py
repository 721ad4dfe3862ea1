"""Rewrites what older JSON Schemas and ECMAScript patterns may say, and the validator does not read."""

import re
from typing import Any

_DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
_DATA = ("const", "default", "enum", "example", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_ESCAPE = (
    r"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}"
    r"|[pPu]\{[^{}]+\}|k<\w+>|c[A-Za-z]|0[0-7]{0,2}|.)"
)
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{\d+(?:,\d*)?\}}|.", re.DOTALL)
_MEMBER = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_GROUP = re.compile(r"\((?:\?<(\w+)>|(?!\?))")
_SET = re.compile(r"\\(?:[dDsSwW]|[pP]\{.*)")
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_SURROGATES = range(0xD800, 0xE000)
_ANY = r"\x00-\x{10FFFF}"


def for_validator(schema: Any) -> Any:
    """A copy of the schema that means the same."""
    if isinstance(schema, list):
        return [*map(for_validator, schema)]
    if not isinstance(schema, dict):
        return schema
    made: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            rename = _pattern if key == "patternProperties" else str
            made[key] = {rename(name): for_validator(part) for name, part in value.items()}
        elif key == "pattern" and isinstance(value, str):
            made[key] = _pattern(value)
        else:
            made[key] = value if key in _DATA else for_validator(value)
    if made.get("$recursiveAnchor") is True:
        made.setdefault("$schema", _DRAFT_2019)
    return made


def _pattern(pattern: str) -> str:
    """One that the validator reads is left alone, since it may be written for Python or Rust."""
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        opening = (_GROUP.match(pattern, it.start()) for it in _TOKEN.finditer(pattern))
        numbers = {f"\\k<{it[1]}>": f"(?:\\{number})" for number, it in enumerate(filter(None, opening), 1)}
        return _TOKEN.sub(lambda token: numbers.get(token[0]) or _outside_a_class(token[0]), pattern)
    return pattern


def _outside_a_class(token: str) -> str:
    if token in ("[]", "[^]"):
        return f"[^{_ANY}]" if token == "[]" else f"[{_ANY}]"
    if token[0] == "[" and len(token) > 1:
        opening = "[^" if token[1] == "^" else "["
        return f"{opening}{''.join(_members(*pair) for pair in _MEMBER.findall(token[len(opening) : -1]))}]"
    if token in ("{", "}", "]"):
        return f"\\{token}"
    # \A, \Z and \z are letters to ECMAScript, but whoever writes them means the anchors of other languages.
    if token[0] != "\\" or len(token) == 1 or _SET.match(token) or re.match(r"\\[bBAz1-9k]", token):
        return token
    return r"\z" if token == r"\Z" else _written(_code(token))


def _members(first: str, last: str) -> str:
    """A character, a set such as \\w, or a range. Beside a set, a hyphen stands for itself."""
    if not last:
        return first if _SET.match(first) else _written(_code(first))
    if _SET.match(first) or _SET.match(last):
        return _members(first, "") + _members("-", "") + _members(last, "")
    low, high = _code(first), _code(last)
    if low in _SURROGATES or high in _SURROGATES:  # halves of the characters past U+FFFF
        low, high = (0x10000 if low in _SURROGATES else low), 0x10FFFF
    return f"{_written(low)}-{_written(high)}"


def _code(token: str) -> int:
    if len(token) == 1:
        return ord(token)
    kind, rest = token[1], token[2:]
    if kind in "xu" and "\\u" in rest:
        return ord(bytes.fromhex(rest.replace("\\u", "")).decode("utf-16-be"))
    if kind in "xu" and re.fullmatch(r"\{?[0-9a-fA-F]+\}?", rest):
        return int(rest.strip("{}"), 16)
    if kind == "c" and rest:
        return ord(rest) % 32
    return int(token[1:], 8) if kind == "0" else _CONTROLS.get(kind, ord(kind))


def _written(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\x{{{code:X}}}"
