"""Writes the JSON Schemas of a Python tool's parameters and of its result."""

from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from planrail import values
from planrail.errors import InputError
from planrail.tools.schemas import RESERVED
from planrail.tools.typed.comparison import OPAQUE, SECRET, json_form
from planrail.tools.typed.core_schemas import (
    SchemaNode,
    computed_names,
    fields_node,
    named_fields,
    schema_name,
    stored_name,
)

_RENAMED = "x-stored-names"  # a note from the writer to `parameters_schema`


class _SchemaWriter(GenerateJsonSchema):
    """Leaves titles only on named types, which is how the goal planner matches a result to a parameter."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        if _can_be_shown(schema.get("default")):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])

    def json_schema(self, schema: Any) -> dict[str, Any]:
        written = super().json_schema(schema)
        if self.mode != "validation":
            return written
        return {"anyOf": [written, written["contentSchema"]]}  # a result holds it parsed

    def model_schema(self, schema: Any) -> dict[str, Any]:
        written = super().model_schema(schema)
        return written if schema.get("custom_init") and self.mode == "validation" else self._stored(schema, written)

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return self._stored(schema, super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return self._stored(schema, super().typed_dict_schema(schema))

    def _stored(self, schema: SchemaNode, written: dict[str, Any]) -> dict[str, Any]:
        """Widens a class's schema to the form in which a result stores it."""
        config = schema.get("config", {})
        node = fields_node(schema)
        if "properties" not in written:
            return written
        fields = list(named_fields(node))
        if self.mode != "validation":
            has_excluded = any(field.get("serialization_exclude") for _, field in fields)
            has_subclasses = "cls" in schema and schema["type"] != "typed-dict" and schema["cls"].__subclasses__()
            if (has_excluded or has_subclasses) and written.get("additionalProperties") is False:
                del written["additionalProperties"]  # it may hold placeholders for the fields that are left out
            return written
        for name in computed_names(node):
            written["properties"].setdefault(name, {"readOnly": True, "description": "Computed. Leave it out."})
        names = {schema_name(name, field, config): stored_name(name, field) for name, field in fields}
        for name, field in fields:  # a generated value is recorded, even in a field that SkipJsonSchema hides
            key = schema_name(name, field, config)
            if key not in written["properties"] and key.isidentifier() and "default_factory" in field["schema"]:
                written.setdefault("patternProperties", {})[f"^{key}$"] = dict(RESERVED)
        listed = written["properties"]
        if renamed := {name: stored for name, stored in names.items() if name in listed and stored not in listed}:
            written[_RENAMED] = renamed
        return written


def _can_be_shown(default: Any) -> bool:
    """Whether a default can go in the schema. The gate passes what the schema shows, so that must be complete."""
    if values.is_plain(default):
        return True
    try:
        text = repr(json_form(default))
        return SECRET not in text and OPAQUE not in text and not values.withheld_name(values.to_json(default, "It"))
    except (InputError, ValueError):
        return False


def parameters_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_SchemaWriter)
    del schema["title"]
    schema.pop(_RENAMED, None)
    for name, definition in schema.get("$defs", {}).items():
        if "properties" in definition:  # pydantic would drop a misspelt field that an approver had been shown
            definition.setdefault("additionalProperties", False)
        if renamed := definition.pop(_RENAMED, None):
            stored = definition | {"properties": {renamed.get(k, k): v for k, v in definition["properties"].items()}}
            if "required" in definition:
                stored["required"] = [renamed.get(key, key) for key in definition["required"]]
            schema["$defs"][name] = {"anyOf": [definition, stored]}
    return schema


def result_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(mode="serialization", schema_generator=_SchemaWriter)
