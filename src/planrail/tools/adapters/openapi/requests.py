"""Puts a call's arguments into an HTTP request, where each stays one value."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from planrail import values
from planrail.errors import ToolFailed

FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}


@dataclass(frozen=True)
class ApiParameter:
    name: str
    place: str  # path, query, header or cookie
    style: str = "form"
    explode: bool = True
    is_json: bool = False


@dataclass
class HttpRequest:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


@dataclass(frozen=True)
class Operation:
    method: str
    base: str
    path: str
    parameters: dict[str, ApiParameter]  # by the argument's name
    media_type: str | None  # of the argument `body`
    credentials: dict[ApiParameter, str] = field(repr=False)

    def message(self, arguments: dict[str, Any], idempotency_key: str) -> HttpRequest:
        given = {parameter: arguments.get(name) for name, parameter in self.parameters.items()} | self.credentials
        places: dict[str, dict[ApiParameter, Any]] = {"path": {}, "query": {}, "header": {}, "cookie": {}}
        for parameter, value in given.items():
            if value is not None:
                places[parameter.place][parameter] = values.dumps(value) if parameter.is_json else value
        path, _, fixed = self.path.partition("#")[0].partition("?")
        query = "&".join([*filter(None, [fixed]), *self._own_pairs(places["query"], fixed)])
        headers = {"accept": "application/json, */*;q=0.5"}
        if self.method not in ("GET", "HEAD", "OPTIONS"):
            headers["idempotency-key"] = idempotency_key
        headers |= {it.name.lower(): _header(it, value) for it, value in places["header"].items()}
        if cookies := self._own_pairs(places["cookie"]):
            headers["cookie"] = "; ".join(cookies)
        body = None
        if self.media_type and "body" in arguments:
            headers["content-type"] = self.media_type
            body = _body(self.media_type, arguments["body"])
        url = self.base + _filled_path(path, places["path"]) + (f"?{query}" if query else "")
        return HttpRequest(self.method, url, headers, body)

    def _own_pairs(self, given: dict[ApiParameter, Any], fixed: str = "") -> list[str]:
        """Encodes parameters as name=value. An object spreads into pairs, and none may pass for another parameter."""
        found = []
        for parameter, value in given.items():
            others = [it.name for it in (*self.parameters.values(), *self.credentials) if it.place == parameter.place]
            taken = {name.lower() for name in (*others, *dict(parse_qsl(fixed, True))) if name != parameter.name}
            pairs = _pairs(parameter, value)
            found += pairs
            if not isinstance(value, dict):
                continue
            for name in (unquote(pair.partition("=")[0]) for pair in pairs):
                if name.lower() in taken:
                    raise ToolFailed(f'{parameter.name} cannot have the key "{name}", which names another parameter.')
        return found


def _filled_path(path: str, given: dict[ApiParameter, Any]) -> str:
    texts = {it.name: ",".join(_listed(value, it.explode, _escaped)) for it, value in given.items()}
    parts = path.split("/")
    filled = [PLACEHOLDER.sub(lambda placeholder: texts.get(placeholder[1], ""), part) for part in parts]
    for part, text in zip(parts, filled, strict=True):
        if text != part and text in ("", ".", ".."):
            raise ToolFailed(f'{part} cannot be "{text}", which would name another path.')
    return "/".join(filled)


def _escaped(value: Any) -> str:
    return quote(values.as_text(value), safe="")


def _listed(value: Any, explode: bool, text: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{text(key)}{'=' if explode else ','}{text(item)}" for key, item in value.items()]
    return [*map(text, value if isinstance(value, list) else [value])]


def _pairs(parameter: ApiParameter, value: Any) -> list[str]:
    name = _escaped(parameter.name)
    if parameter.style == "deepObject":
        return [urlencode([pair], quote_via=quote) for pair in _flattened(parameter.name, value)]
    parts = _listed(value, parameter.explode, _escaped)
    if not parameter.explode:
        return [f"{name}={_SEPARATORS.get(parameter.style, ',').join(parts)}"]
    return parts if isinstance(value, dict) else [f"{name}={part}" for part in parts]


def _flattened(name: str, value: Any) -> list[tuple[str, str]]:
    if not isinstance(value, dict | list):
        return [] if value is None else [(name, values.as_text(value))]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [pair for key, item in items for pair in _flattened(f"{name}[{key}]", item)]


def _header(parameter: ApiParameter, value: Any) -> str:
    text = ",".join(_listed(value, parameter.explode, values.as_text))
    if not re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", text):
        raise ToolFailed(f"The header {parameter.name} can hold only printable ASCII, with no space at either end.")
    return text


def _body(media_type: str, value: Any) -> bytes:
    if media_type != FORM:
        return (values.as_text(value) if media_type.startswith("text/") else values.dumps(value)).encode()
    if not isinstance(value, dict):
        raise ToolFailed("The body of a form must be an object.")
    pairs: list[str] = []
    for name, item in value.items():
        is_nested = any(isinstance(it, dict) for it in (item if isinstance(item, list) else [item]))
        if item is not None:
            pairs += _pairs(ApiParameter(name, "query", "deepObject" if is_nested else "form"), item)
    return "&".join(pairs).encode()
