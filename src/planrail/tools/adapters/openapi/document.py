"""Follows an OpenAPI document's references, and turns its schemas into JSON Schema."""

import re
from typing import Any
from urllib.parse import unquote

from planrail.errors import InputError
from planrail.text import shorten

# In a large API, nearly every schema leads to every other. Those past this many allow anything.
_MAX_DEFINITIONS = 100
_ONE = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_SEVERAL = ("allOf", "anyOf", "oneOf", "prefixItems")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_SHAPE = ("type", "properties", "items", "allOf", "anyOf", "oneOf", "$ref", "title", "description")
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
    """Converts the schemas of one operation's request, or of its reply.

    Of a reply, only the shape is kept, and any field may be null or absent. Servers often stray from their documents in
    such details, and by then the call has taken effect.
    """

    def __init__(self, document: Any, *, is_reply: bool) -> None:
        self._document = document
        self._is_reply = is_reply
        self._names: dict[str, str] = {}
        self._pointers: list[str] = []

    def whole(self, schema: Any) -> dict[str, Any]:
        """Converts a schema, with the definitions that it needs, nearest first."""
        made = self._converted(schema)
        definitions = {}
        for pointer in self._pointers:  # it grows meanwhile
            name = self._names[pointer]
            converted = self._converted(pointed_at(self._document, pointer))
            is_named = isinstance(converted, dict) and pointer.startswith("#/components/schemas/")
            definitions[name] = {"title": name, **converted} if is_named else converted
        made = made if isinstance(made, dict) else {}
        return {**made, "$defs": definitions} if definitions else made

    def _converted(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        made = {key: value for key, value in schema.items() if key not in _DROPPED and not key.startswith("x-")}
        made = {key: value for key, value in made.items() if key in _SHAPE or not self._is_reply}
        hidden = self._hidden_in(schema)
        made |= {key: self._converted(made[key]) for key in _ONE if key in made}
        made |= {key: [*map(self._converted, made[key])] for key in _SEVERAL if key in made}
        if hidden:
            for part in (made, *made.get("allOf", ())):
                if isinstance(part.get("required"), list):
                    part["required"] = [name for name in part["required"] if name not in hidden]
        for key in made.keys() & _BY_NAME:
            made[key] = {name: self._converted(part) for name, part in made[key].items() if name not in hidden}
        if self._is_reply and "properties" in made:
            made["properties"] = {name: _or_null(part) for name, part in made["properties"].items()}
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

    def _hidden_in(self, schema: Any, depth: int = 5) -> set[str]:
        """Names the properties, its own or inherited, that never travel in this direction."""
        if not (depth and isinstance(schema, dict)):
            return set()
        mark = "writeOnly" if self._is_reply else "readOnly"
        own = {
            name
            for name, part in schema.get("properties", {}).items()
            if any(isinstance(it, dict) and it.get(mark) for it in (part, resolved(self._document, part)))
        }
        return own.union(*(self._hidden_in(resolved(self._document, it), depth - 1) for it in schema.get("allOf", ())))

    def _reference(self, pointer: str) -> str | None:
        if pointer not in self._names:
            if len(self._names) >= _MAX_DEFINITIONS:
                return None
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", pointer.rpartition("/")[2]) or "_"
            self._names[pointer] = f"{name}_{len(self._names)}" if name in self._names.values() else name
            self._pointers.append(pointer)
        return f"#/$defs/{self._names[pointer]}"


def _or_null(schema: Any) -> Any:
    if not isinstance(schema, dict) or {"type": "null"} in schema.get("anyOf", ()):
        return schema
    notes: dict[str, Any] = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}
