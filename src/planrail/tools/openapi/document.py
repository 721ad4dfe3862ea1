"""Follows an OpenAPI document's references, and turns its schemas into JSON Schema."""

import re
from typing import Any, Literal
from urllib.parse import unquote

from planrail.errors import InputError
from planrail.text import shorten

# In a large API, nearly every schema leads to every other. Those past this many allow anything.
_MOST_DEFINITIONS = 100
_ONE = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_SEVERAL = ("allOf", "anyOf", "oneOf", "prefixItems")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_DROPPED = ("nullable", "example", "examples", "xml", "externalDocs", "discriminator", "$schema", "$id", "$defs")


def pointed_at(document: Any, pointer: str) -> Any:
    if not pointer.startswith("#/"):
        raise InputError(f'"{shorten(pointer, 80)}" is outside the document.', "Bundle the API into one file.")
    node = document
    try:
        for part in pointer.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        raise InputError(f'"{shorten(pointer, 80)}" refers to nothing.') from None
    return node


def resolved(document: Any, node: Any) -> Any:
    seen = set()
    while isinstance(node, dict) and isinstance(pointer := node.get("$ref"), str):
        if pointer in seen:
            raise InputError(f'"{shorten(pointer, 80)}" refers to itself.')
        seen.add(pointer)
        node = pointed_at(document, pointer)
    return node


class Schemas:
    """For one direction of one operation. `hidden` marks the properties that never travel that way."""

    def __init__(self, document: Any, hidden: Literal["readOnly", "writeOnly"]) -> None:
        self._document, self._hidden = document, hidden
        self._names: dict[str, str] = {}
        self._pointers: list[str] = []

    def whole(self, schema: Any) -> dict[str, Any]:
        """The schema with the definitions that it needs, nearest first."""
        made, definitions = self._converted(schema), {}
        for pointer in self._pointers:  # it grows meanwhile
            name, converted = self._names[pointer], self._converted(pointed_at(self._document, pointer))
            is_named = isinstance(converted, dict) and pointer.startswith("#/components/schemas/")
            definitions[name] = {"title": name, **converted} if is_named else converted
        made = made if isinstance(made, dict) else {}
        return {**made, "$defs": definitions} if definitions else made

    def _converted(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        made = {key: value for key, value in schema.items() if key not in _DROPPED and not key.startswith("x-")}
        made |= {key: self._converted(made[key]) for key in _ONE if key in made}
        made |= {key: [*map(self._converted, made[key])] for key in _SEVERAL if key in made}
        self._leave_out_hidden(made)
        for key in made.keys() & _BY_NAME:
            made[key] = {name: self._converted(part) for name, part in made[key].items()}
        if "$ref" in made and (reference := self._reference(made.pop("$ref"))):
            made["$ref"] = reference
        if "oneOf" in made and "anyOf" not in made:  # what tells the branches apart may be hidden or cut off
            made["anyOf"] = made.pop("oneOf")
        if not isinstance(made.get("required", []), list):
            del made["required"]
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(made.get(flag), bool) and made.pop(flag) and bound in made:
                made[flag] = made.pop(bound)
        return _or_null(made) if schema.get("nullable") is True else made

    def _leave_out_hidden(self, schema: dict[str, Any]) -> None:
        def is_hidden(part: Any) -> bool:
            return any(isinstance(it, dict) and it.get(self._hidden) for it in (part, resolved(self._document, part)))

        if hidden := {name for name, part in schema.get("properties", {}).items() if is_hidden(part)}:
            schema["properties"] = {name: part for name, part in schema["properties"].items() if name not in hidden}
            if isinstance(schema.get("required"), list):
                schema["required"] = [name for name in schema["required"] if name not in hidden]

    def _reference(self, pointer: str) -> str | None:
        if pointer not in self._names:
            if len(self._names) >= _MOST_DEFINITIONS:
                return None
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", pointer.rpartition("/")[2]) or "_"
            self._names[pointer] = f"{name}_{len(self._names)}" if name in self._names.values() else name
            self._pointers.append(pointer)
        return f"#/$defs/{self._names[pointer]}"


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}
