"""Reads a plan that a caller sent as text, and finds the line of that text for each fault."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.compiler.plan_files import is_python
from planrail.documents.files import Document, Place, parse_document
from planrail.errors import InputError
from planrail.plans.document import Plan
from planrail.text import brief
from planrail.tools.catalog import Catalog

NAME = "plan"
_BEGINS_AS_PYTHON = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]*(?:async +)?def +\w")
_SURROGATE = re.compile(r"(?i)\\ud[89a-f][0-9a-f]{2}")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_PLACE = re.compile(rf"(?:{NAME}:|line )(\d+)(: | (?=is )|$)")


def read_plan_text(text: str, catalog: Catalog) -> Document:
    """It may take many seconds. Saved plans are left as names."""
    if _BEGINS_AS_PYTHON.match(text) or is_python(text):
        from planrail.compiler.loading import compile_text, tools_of

        return Document(NAME, "", compile_text(text, tools_of(catalog)))
    file = parse_document(text, NAME)
    if not isinstance(file.value, dict) or not file.value.keys() & Plan.model_fields.keys():
        hint = 'A plan is a Python function, or a mapping with "goal" and a list of "steps".'
        raise InputError("The text does not hold a plan.", hint)
    # The text is kept for its lines. YAML finds those, and cannot read an emoji as JSON escapes it.
    return replace(file, text=_SURROGATE.sub("?", text), value=values.to_json(file.value, "The plan"))


def line_of(file: Document, path: Place, step: str | None) -> int | None:
    """A fault inside a saved plan is on the line that names that plan."""
    if file.text:
        return file.line(path)
    lines, parts = file.value.get("source_lines"), (step or "").split("/")
    for length in range(len(parts), 0, -1) if isinstance(lines, dict) else ():
        written = lines.get("/".join(parts[:length]))
        if isinstance(written, dict) and (place := _PLACE.match(str(written.get("at")))):
            return int(place[1])
    return None


def _saved_plans(holder: Any, path: Place, ids: tuple[str, ...]) -> Iterator[tuple[str, Place, str]]:
    """Each name of a saved plan, with its place and its step."""
    steps = holder.get("steps") if isinstance(holder, dict) else None
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        if isinstance(step, dict):
            place, inside = (*path, "steps", index), (*ids, str(step.get("id")))
            if isinstance(step.get("plan"), str):
                yield step["plan"], (*place, "plan"), "/".join(inside)
            yield from _saved_plans(step, place, inside)
            yield from _saved_plans(step.get("plan"), (*place, "plan"), inside)


def unreadable(error: InputError, text: str, file: Document | None) -> dict[str, Any]:
    """The refusal of a text, as a fault with its line. With `file`, the text was read and its saved plans were not."""
    line, message = None, error.message
    if message.startswith(f"Cannot read {NAME}"):  # JSON's reader has no line for a repeated key, and YAML's has
        from planrail.documents.yaml12 import parse_yaml

        try:
            parse_yaml(text, NAME)
        except InputError as again:
            error, message = again, again.message
    if file:
        named = _saved_plans(file.value, (), ())
        line = next((line_of(file, path, step) for name, path, step in named if brief(name) in message), None)
    elif place := _PLACE.match(message):
        line, message = int(place[1]), message[place.end() :].partition("\n  | ")[0]
        message = f"This {message}" if place[2] == " " else message[:1].upper() + message[1:]
    elif control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
    if text.lstrip()[:1] == "{":
        message = message.replace("is not valid YAML", "is not valid JSON or YAML", 1)
    line = line and min(line, text.rstrip().count("\n") + 1)  # what is never closed is noticed past the end
    return {"line": line, "code": error.code, "severity": "error", "step": None, "message": message, "hint": error.hint}
