"""Puts a call's arguments into an HTTP request, where each stays one value."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from planrail import values
from planrail.errors import ToolFailed
from planrail.tools.adapters.openapi.bodies import Body
from planrail.tools.adapters.openapi.styles import ApiParameter, header_text, pairs, path_text

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
READS = ("GET", "HEAD", "OPTIONS")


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
    body: Body | None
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
        if self.method not in READS:
            headers["idempotency-key"] = idempotency_key
        headers |= {it.name.lower(): header_text(it, value) for it, value in places["header"].items()}
        if cookies := self._own_pairs(places["cookie"]):
            headers["cookie"] = "; ".join(cookies)
        body = None
        if self.body and "body" in arguments:
            chosen = None if "content_type" in self.parameters else arguments.get("content_type")
            headers["content-type"], body = self.body.written(arguments["body"], chosen)
        url = self.base + _filled_path(path, places["path"]) + (f"?{query}" if query else "")
        return HttpRequest(self.method, url, headers, body)

    def _own_pairs(self, given: dict[ApiParameter, Any], fixed: str = "") -> list[str]:
        """Encodes parameters as name=value. An object spreads into pairs, and none may pass for another parameter."""
        found = []
        for parameter, value in given.items():
            others = [it.name for it in (*self.parameters.values(), *self.credentials) if it.place == parameter.place]
            taken = {name.lower() for name in (*others, *dict(parse_qsl(fixed, True))) if name != parameter.name}
            for name, text in pairs(parameter, value):
                if isinstance(value, dict) and (key := unquote(name)).lower() in taken:
                    raise ToolFailed(f'{parameter.name} cannot have the key "{key}", which names another parameter.')
                found.append(f"{name}={text}")
        return found


def _filled_path(path: str, given: dict[ApiParameter, Any]) -> str:
    texts = {it.name: path_text(it, value) for it, value in given.items()}
    parts = path.split("/")
    filled = [PLACEHOLDER.sub(lambda placeholder: texts.get(placeholder[1], ""), part) for part in parts]
    for part, text in zip(parts, filled, strict=True):
        if text != part and text in ("", ".", ".."):
            raise ToolFailed(f'{part} cannot be "{text}", which would name another path.')
    return "/".join(filled)
