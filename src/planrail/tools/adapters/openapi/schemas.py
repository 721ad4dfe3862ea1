"""Turns a document's schemas into JSON Schema. Each is converted and checked once, and the tools share it."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any, Literal

from planrail import values
from planrail.errors import InputError
from planrail.tools.adapters.openapi.document import Description, located
from planrail.tools.schemas import Schema, explain

FILE: dict[str, Any] = {
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {name: {"type": "string"} for name in ("base64", "media_type", "filename")},
            "required": ["base64"],
            "additionalProperties": False,
        },
    ],
}

# In a large API, nearly every schema leads to every other, and a run records the schemas of all its tools.
# Those past these limits allow anything.
_MAX_DEFINITIONS = 100
_MAX_REPLY_CHARACTERS = 20_000
_ONE = frozenset(
    [
        "items",
        "additionalProperties",
        "not",
        "contains",
        "propertyNames",
        "if",
        "then",
        "else",
        "unevaluatedItems",
        "unevaluatedProperties",
        "contentSchema",
    ]
)
_SEVERAL = frozenset(("allOf", "anyOf", "oneOf", "prefixItems"))
_BY_NAME = frozenset(("properties", "patternProperties", "dependentSchemas"))
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SHAPE = frozenset(("type", "properties", "items", "allOf", "anyOf", "oneOf", "title", "description"))
_DROPPED = frozenset(("nullable", "example", "examples", "xml", "externalDocs", "discriminator", "definitions"))
_NAMED = re.compile(r"#/(components/schemas|definitions)/|[^#]")


class Arguments(dict[str, Any]):
    """The schema of a tool's arguments. A parameter is sent even if its type is marked readOnly, as an id's is."""


@dataclass
class _Definition:
    name: str
    source: Any
    scope: Any  # the schema that "#" means inside it
    is_named: bool
    schema: Any = None
    size: int = 0
    needs: tuple["_Definition", ...] = ()


class Schemas:
    """Converts the schemas of requests, of requests that may hold files, or of replies.

    Of a reply, only the shape is kept, and any field may be null or absent. Servers often stray from their documents in
    such details, and by then the call has taken effect.
    """

    def __init__(self, description: Description, use: Literal["request", "upload", "reply"]) -> None:
        self._description = description
        self._is_reply, self._has_files = use == "reply", use == "upload"
        self._definitions: dict[int, _Definition] = {}  # by the identity of the source
        self._names: set[str] = set()
        self._patterns: set[str] = set()
        self._found: list[_Definition] = []

    def whole(self, schema: Any) -> dict[str, Any]:
        """Converts a schema, with the definitions that it needs, nearest first."""
        made, needs = self._checked(schema, None)
        definitions: dict[str, Any] = {}
        queue, size = list(needs), 0
        for it in queue:  # it grows meanwhile
            if it.name in definitions:
                continue
            if len(definitions) >= _MAX_DEFINITIONS or size > _MAX_REPLY_CHARACTERS:
                definitions[it.name] = {}
                continue
            if it.schema is None:
                converted, it.needs = self._checked(it.source, it.scope)
                is_named = it.is_named and isinstance(converted, dict)
                it.schema = {"title": it.name, **converted} if is_named else converted
                it.size = len(values.dumps(it.schema)) if self._is_reply else 0
            definitions[it.name] = it.schema
            size += it.size
            queue += it.needs
        made = made if isinstance(made, dict) else {}
        return {**made, "$defs": definitions} if definitions else made

    def _checked(self, schema: Any, scope: Any) -> tuple[Any, tuple[_Definition, ...]]:
        """Makes sure, without compiling it, that the result will compile."""
        import jsonschema_rs

        self._found = []
        made = self._converted(schema, scope)
        try:
            jsonschema_rs.meta.validate(made)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path[-3:]))
            raise InputError(
                f"It has a schema that is not valid{place and f' at {place}'}: {explain(error)}."
            ) from None
        return made, tuple(self._found)

    def _converted(self, schema: Any, scope: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        if "$id" in schema or "$recursiveAnchor" in schema:
            scope = schema
        if self._has_files and is_file(schema):
            return FILE | ({"description": schema["description"]} if schema.get("description") else {})
        may_hide = ("properties" in schema or "allOf" in schema) and not isinstance(schema, Arguments)
        hidden = self._hidden_in(schema) if may_hide else ()
        made: dict[str, Any] = {}
        for key, value in schema.items():
            if key not in _SHAPE and (self._is_reply or key in _DROPPED or key.startswith(("x-", "$"))):
                continue
            if value is None and key not in ("const", "default"):
                continue
            if key == "items" and isinstance(value, list):  # as drafts before 2020 write a tuple
                if value and not self._is_reply:
                    made["prefixItems"] = [self._converted(part, scope) for part in value]
            elif key in _ONE:
                made[key] = self._converted(value, scope)
            elif key in _SEVERAL:
                made[key] = [self._converted(part, scope) for part in value]
            elif key in _BY_NAME:
                parts = self._description.resolved(value).items()
                made[key] = {name: self._converted(part, scope) for name, part in parts if name not in hidden}
            else:
                made[key] = value
        if made.get("type") == "file":  # Swagger 2's, in a reply
            del made["type"]
        if "oneOf" in made and "anyOf" not in made:  # what tells the branches apart may be hidden or cut off
            made["anyOf"] = made.pop("oneOf")
        if not self._is_reply:
            self._update_constraints(made, hidden)
        elif "properties" in made:
            made["properties"] = {name: _or_null(part) for name, part in made["properties"].items()}
        for key in _REFERENCES:
            if key in schema:
                made["$ref"] = self._reference(key, schema[key], scope)
        return _or_null(made) if schema.get("nullable") is True or schema.get("x-nullable") is True else made

    def _update_constraints(self, made: dict[str, Any], hidden: Any) -> None:
        if not isinstance(made.get("required", []), list):
            del made["required"]
        for part in (made, *made.get("allOf", ())):
            if isinstance(part, dict) and "required" in part:
                part["required"] = [name for name in dict.fromkeys(part["required"]) if name not in hidden]
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(made.get(flag), bool) and made.pop(flag) and bound in made:
                made[flag] = made.pop(bound)
        if isinstance(made.get("pattern"), str):  # to the validator, these two escapes would be the edges of a word
            made["pattern"] = re.sub(r"\\([<>])|(\\.)", r"\1\2", made["pattern"])
        for pattern in (made.get("pattern"), *made.get("patternProperties", ())):
            if isinstance(pattern, str) and pattern not in self._patterns:
                _ = Schema.of({"pattern": pattern}).validator
                self._patterns.add(pattern)

    def _hidden_in(self, schema: Any, depth: int = 5) -> set[str]:
        """Names the properties, its own or inherited, that never travel in this direction."""
        if not (depth and isinstance(schema, dict)):
            return set()
        mark = "writeOnly" if self._is_reply else "readOnly"
        properties = self._description.resolved(schema.get("properties")) or {}
        own = {name for name, part in properties.items() if self._followed(part).get(mark)}
        return own.union(*(self._hidden_in(self._followed(it), depth - 1) for it in schema.get("allOf") or ()))

    def _followed(self, schema: Any) -> dict[str, Any]:
        try:
            schema = self._description.resolved(schema)
        except InputError:
            return {}  # converting it finds it under an $id, or gives the error
        return schema if isinstance(schema, dict) else {}

    def _reference(self, keyword: str, reference: str, scope: Any) -> str:
        if keyword == "$recursiveRef":
            if scope is None:
                raise InputError("It has a $recursiveRef outside any named schema.")
            target = scope
        elif isinstance(scope, dict) and "$id" in scope and re.match(r"#(?!/components/)", reference):
            target = located(scope, reference[1:], reference)
        else:
            scope = target = self._description.target(reference)
            if isinstance(target, dict) and "$ref" in target:
                self._description.resolved(target)  # refuses references that only lead back
        if (definition := self._definitions.get(id(target))) is None:
            file, _, fragment = reference.partition("#")
            last = fragment.rpartition("/")[2] or posixpath.splitext(posixpath.basename(file))[0]
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", last) or "_"
            while name in self._names:
                name = f"{name}_{len(self._names)}"
            self._names.add(name)
            definition = self._definitions[id(target)] = _Definition(name, target, scope, bool(_NAMED.match(reference)))
        self._found.append(definition)
        return f"#/$defs/{definition.name}"


def is_file(schema: dict[str, Any]) -> bool:
    """Whether it describes raw bytes, in the words of OpenAPI 3.0, Swagger 2 or OpenAPI 3.1."""
    is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
    return schema.get("format") == "binary" or schema.get("type") == "file" or is_raw


def _or_null(schema: Any) -> Any:
    if not isinstance(schema, dict) or {"type": "null"} in schema.get("anyOf", ()):
        return schema
    notes: dict[str, Any] = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}
