"""Reads a JSON or YAML file to the same value, however an editor saved it."""

import codecs
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from planrail import values
from planrail.errors import InputError

MAX_FILE_BYTES = 16 * 2**20

Place = tuple[str | int, ...]

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    value: Any
    included: Mapping[Place, "Document"] = field(default_factory=dict)  # other files, by where their content now stands

    def line(self, place: Sequence[str | int]) -> int | None:
        """The line of the value at this place, or of the nearest thing around it."""
        for length in range(len(place), 0, -1):
            if line := self._lines.get(tuple(place[:length])):
                return line
        return None

    def where(self, place: Sequence[str | int]) -> str:
        for length in range(len(place) - 1, 0, -1):
            if inner := self.included.get(tuple(place[:length])):
                return inner.where(place[length:])
        line = self.line(place)
        return f"{self.name}:{line}" if line else self.name

    @cached_property
    def _lines(self) -> dict[Place, int]:
        from planrail.documents.yaml12 import parse_yaml

        lines: dict[Place, int] = {}
        try:
            parse_yaml(self.text, self.name, lines)
        except InputError:
            return {}  # valid JSON that YAML cannot read, such as an escaped emoji
        return lines


def read_document(path: str | os.PathLike[str]) -> Document:
    """Reads a file. Its value is None if it holds nothing."""
    return parse_document(read_text(path), os.fspath(path))


def parse_document(text: str, name: str) -> Document:
    return Document(name, text, _parse(text, name))


def read_text(path: str | os.PathLike[str]) -> str:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.", "Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(
            f"{name} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.", "Pass large data by its path."
        )
    return decode_text(data, name)


def decode_text(data: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line} is not {encoding.upper()} text.", "Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str, name: str) -> Any:
    if not text.strip():
        return None
    is_json = name.lower().endswith(".json")
    if is_json or text.lstrip()[0] in "{[":
        try:
            return values.to_json(values.loads(text), name)
        except json.JSONDecodeError as error:
            if is_json:
                raise InputError(
                    f"{name}:{error.lineno}:{error.colno} is not valid JSON: {error.msg}.",
                    "Remove the ``` lines round it."
                    if text.lstrip().startswith("```")
                    else "JSON needs straight double quotes, and allows no comments or trailing commas; YAML does.",
                ) from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"Cannot read {name}: {error}.") from None
    from planrail.documents.yaml12 import parse_yaml

    return parse_yaml(text, name)
