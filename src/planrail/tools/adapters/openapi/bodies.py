"""Writes the argument `body` in the media type that the operation takes."""

import base64
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal
from urllib.parse import unquote

from planrail import values
from planrail.errors import ToolFailed
from planrail.tools.adapters.openapi.styles import ApiParameter, pairs

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BYTES = "application/octet-stream"

Part = tuple[str, tuple[str | None, bytes, str | None]]  # a field's name; a file name, the content and its type


@dataclass(frozen=True)
class FormField:
    style: ApiParameter | None = None  # where the document gives one
    media_types: tuple[str, ...] = ()
    is_file: bool = False


@dataclass(frozen=True)
class Body:
    kind: Literal["json", "form", "multipart", "raw"]
    media_types: tuple[str, ...]  # the usual one first
    fields: dict[str, FormField] = field(default_factory=dict)
    takes_json_patch: bool = False  # which is what a list then is

    def written(self, value: Any, chosen: str | None) -> tuple[str, bytes]:
        """Gives the media type and the content."""
        if self.kind == "raw":
            return _file(value, self.media_types)
        if self.kind == "json":
            is_patch = self.takes_json_patch and isinstance(value, list)
            return chosen or (JSON_PATCH if is_patch else self.media_types[0]), values.dumps(value).encode()
        if not isinstance(value, dict):
            raise ToolFailed("The body of a form must be an object.")
        given = [(name, item) for name, item in value.items() if item is not None]
        if self.kind == "form":
            return FORM, "&".join("=".join(pair) for name, item in given for pair in self._pairs(name, item)).encode()
        return _multipart([part for name, item in given for part in self._parts(name, item)])

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        declared = self.fields.get(name)
        if declared and declared.style:
            return self._styled(declared.style, value)
        items = value if isinstance(value, list) else [value]
        if declared is None and any(isinstance(item, dict) for item in items):
            return pairs(ApiParameter(name, "query", "deepObject"), value)  # as web frameworks read it
        is_json = declared and declared.media_types and is_json_type(declared.media_types[0])
        return pairs(ApiParameter(name, "query"), [values.dumps(value)] if is_json else items)

    def _styled(self, style: ApiParameter, value: Any) -> list[tuple[str, str]]:
        found = pairs(style, value)
        for name in (unquote(name) for name, _ in found):
            if name != style.name and name in self.fields:
                raise ToolFailed(f'{style.name} cannot have the key "{name}", which names another field.')
        return found

    def _parts(self, name: str, value: Any) -> list[Part]:
        declared = self.fields.get(name) or FormField()
        items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
        if declared.is_file or any(map(_is_encoded, items)):
            return [_file_part(name, item, declared.media_types or (BYTES,)) for item in items]
        if declared.style:
            found = self._styled(declared.style, value)
            return [(unquote(key), (None, unquote(text).encode(), None)) for key, text in found]
        kind = next((it for it in declared.media_types if "*" not in it), None)
        if kind and is_json_type(kind):
            return [(name, (None, values.dumps(value).encode(), kind))]
        return [
            (name, (None, values.as_text(item).encode(), kind or (JSON if isinstance(item, dict | list) else None)))
            for item in items
        ]


def is_json_type(media_type: str) -> bool:
    return bool(re.match(r"(?i)(application|text)/([\w.*-]+\+)?json\s*(;|$)", media_type))


def _is_encoded(value: Any) -> bool:
    return isinstance(value, dict) and "base64" in value and value.keys() <= {"base64", "media_type", "filename"}


def _file(value: Any, media_types: tuple[str, ...]) -> tuple[str, bytes]:
    """Its own media type is used if the document allows it. Otherwise it goes as the document's first."""
    usual = next((it for it in media_types if "*" not in it), BYTES)
    if not _is_encoded(value):
        return usual, values.as_text(value).encode()
    try:
        content = base64.b64decode("".join(value["base64"].split()), validate=True)
    except (AttributeError, ValueError):
        raise ToolFailed("The field base64 of a file does not hold Base64.") from None
    if not (own := value.get("media_type")):
        return usual, content
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+(;[ -~]*[!-~])?", str(own), re.ASCII):
        raise ToolFailed("The media_type of a file must be one such as image/png.")
    is_allowed = any(fnmatchcase(own.partition(";")[0].lower(), it.lower()) for it in media_types)
    return own if is_allowed else usual, content


def _file_part(name: str, value: Any, media_types: tuple[str, ...]) -> Part:
    kind, content = _file(value, (*media_types, "*") if media_types == (BYTES,) else media_types)
    return name, (str((_is_encoded(value) and value.get("filename")) or name), content, kind)


def _multipart(parts: list[Part]) -> tuple[str, bytes]:
    import httpx2

    if not parts:
        return f"{MULTIPART}; boundary=empty", b"--empty--\r\n"
    request = httpx2.Request("POST", "/", files=parts)
    return request.headers["content-type"], request.read()
