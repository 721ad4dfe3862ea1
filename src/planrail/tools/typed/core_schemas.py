"""Derives, from a type's pydantic core schema, validators and serializers that read back what they write."""

import base64
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, SchemaValidator

from planrail import values
from planrail.objects import SECRETS, Items
from planrail.tools.typed.comparison import OPAQUE, SECRET, in_order, json_form
from planrail.tools.typed.withheld import Withheld, WithheldSecret, with_withheld

SchemaNode = dict[str, Any]
NodeChange = Callable[
    [SchemaNode, SchemaNode], SchemaNode
]  # takes a copy of a node, and the configuration of the class that it is in

BINARY = "data:application/vnd.planrail.bytes;base64,"
_FIELDS = ("model-field", "dataclass-field", "typed-dict-field")
_CHILDREN = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "extras_keys_schema", "lax_schema"),
    *("strict_schema", "json_schema", "python_schema", "choices", "steps", "definitions", "fields"),
)


def validator(schema: SchemaNode, *changes: NodeChange) -> SchemaValidator:
    # Without the flag, each class would keep the validator that it was made with.
    return SchemaValidator(rewritten(schema, changes, {}), _use_prebuilt=False)


def serializer(schema: SchemaNode, *changes: NodeChange) -> SchemaSerializer:
    return SchemaSerializer(rewritten(schema, changes, {}), {"ser_json_inf_nan": "constants"}, _use_prebuilt=False)


def rewritten(node: Any, changes: tuple[NodeChange, ...], config: SchemaNode) -> Any:
    """Copies the schema, making the changes to each node from the leaves up."""
    if isinstance(node, list | tuple):
        return type(node)(rewritten(item, changes, config) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # fields by name, or choices by tag
        return {key: rewritten(item, changes, config) for key, item in node.items()}
    config = node.get("config", config)
    node = node | {key: rewritten(node[key], changes, config) for key in _CHILDREN if key in node}
    written = node.get("serialization", {})
    if "schema" in written:
        node["serialization"] = written | {"schema": rewritten(written["schema"], changes, config)}
    return _changed(node, changes, config)


def _changed(node: SchemaNode, changes: tuple[NodeChange, ...], config: SchemaNode) -> SchemaNode:
    for index, change in enumerate(changes):
        new = change(node, config)
        if new.get("schema") is node:  # the later changes are for the node, not for what was put around it
            return new | {"schema": _changed(node, changes[index + 1 :], config)}
        node = new
    return node


def nodes(schema: SchemaNode) -> list[SchemaNode]:
    found: list[SchemaNode] = []

    def note(node: SchemaNode, config: SchemaNode) -> SchemaNode:
        found.append(node)
        return node

    rewritten(schema, (note,), {})
    return found


def around(node: SchemaNode, kind: str, function: Callable[..., Any]) -> SchemaNode:
    """Wraps the node in a validator function, which takes over its place among the definitions."""
    outer = {"type": kind, "function": {"type": "no-info", "function": function}, "schema": node}
    return outer | {"ref": node.pop("ref")} if "ref" in node else outer


def is_pydantics(function: Any) -> bool:
    function = function.func if isinstance(function, partial) else function
    return (getattr(function, "__module__", None) or "").partition(".")[0] in ("pydantic", "pydantic_core")


def is_secret(node: SchemaNode) -> bool:
    function = node.get("serialization", {}).get("function")
    return is_pydantics(function) and "serialize_secret" in getattr(function, "__name__", "")


def named_fields(node: SchemaNode) -> Iterator[tuple[str, SchemaNode]]:
    if node["type"] in ("model-fields", "typed-dict"):
        yield from node["fields"].items()
    elif node["type"] == "dataclass-args":
        yield from ((field["name"], field) for field in node["fields"])


def fields_node(node: SchemaNode) -> SchemaNode:
    """The node that lists a class's fields, under any validators that come before them."""
    while node["type"] in ("model", "dataclass", "function-before", "function-after", "function-wrap"):
        node = node["schema"]
    return node


def init_only_fields(node: SchemaNode) -> list[tuple[str, SchemaNode]]:
    """A dataclass's InitVars, which it takes and does not keep."""
    return [(name, field) for name, field in named_fields(fields_node(node)) if field.get("init_only")]


def schema_name(name: str, field: SchemaNode, config: SchemaNode) -> str:
    """The name that a field has in the JSON Schema of its input."""
    return next((path[0] for path in _alias_paths(field, config) if len(path) == 1 and isinstance(path[0], str)), name)


def stored_name(name: str, field: SchemaNode) -> str:
    """The name that a field has in a result."""
    return str(field.get("serialization_alias", name))


def computed_names(node: SchemaNode) -> list[str]:
    return [field.get("alias", field["property_name"]) for field in node.get("computed_fields", ())]


def _alias_paths(field: SchemaNode, config: SchemaNode) -> list[list[Any]]:
    alias = field.get("validation_alias")
    if alias is None or config.get("validate_by_alias") is False:
        return []
    return [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]


def _configure(node: SchemaNode, **settings: Any) -> None:
    if "config" in node:
        node["config"] = node["config"] | settings


def _written_by(node: SchemaNode, function: Callable[[Any, Any], Any]) -> None:
    node.setdefault("serialization", {"type": "function-wrap", "function": function})


def reading_input(node: SchemaNode, config: SchemaNode) -> SchemaNode:
    """Reads a value as a plan gives it, or as a result of the same type stores it."""
    taken = {schema_name(name, field, config) for name, field in named_fields(node)}
    for name, field in named_fields(node):
        paths = [*_alias_paths(field, config), [schema_name(name, field, config)]]
        field["validation_alias"] = paths if stored_name(name, field) in taken else [*paths, [stored_name(name, field)]]
    if node["type"] == "json":
        return around(node, "function-before", lambda given: given if type(given) is str else values.dumps(given))
    return _reading(node, config)


def reading_result(node: SchemaNode, config: SchemaNode) -> SchemaNode:
    """Reads a result as it is stored."""
    for name, field in named_fields(node):
        field["validation_alias"] = stored_name(name, field)
        if field.get("serialization_exclude") or field.get("serialization_exclude_if"):
            has_default = field["schema"]["type"] == "default"
            if not has_default:
                field["schema"] = {"type": "default", "schema": field["schema"]}
                field["schema"]["default_factory"] = partial(Withheld, name)
                field.pop("required", None)
            field["schema"]["schema"] = around(field["schema"]["schema"], "function-wrap", _unless_withheld)
    _configure(node, validate_by_name=False, extra_fields_behavior=_tolerant(config.get("extra_fields_behavior")))
    if node["type"] == "dataclass-field":
        node["init"] = True
    if node["type"] == "json":
        return dict(node.get("schema", {"type": "any"}))
    if node["type"] == "any":
        return around(node, "function-after", with_withheld)
    return _reading(node, config)


def _tolerant(extra_behaviour: str | None) -> str:
    return "allow" if extra_behaviour == "allow" else "ignore"


def _reading(node: SchemaNode, config: SchemaNode) -> SchemaNode:
    _configure(node, validate_by_alias=True)
    if computed := computed_names(node):
        node["extra_behavior"] = _tolerant(node.get("extra_behavior") or config.get("extra_fields_behavior"))
        if node["extra_behavior"] == "allow" and node["type"] == "model-fields":
            return around(node, "function-after", partial(_without_extras, computed))
    if is_secret(node):
        return around(node, "function-wrap", _unless_withheld_secret)
    if node["type"] == "generator":
        return around(node | {"type": "list"}, "function-after", Items)
    if node["type"] == "bytes" and config.get("val_json_bytes", "utf8") == "utf8":
        limits = {key: node.pop(key) for key in ("min_length", "max_length") if key in node}
        decoded = around(node, "function-after", _from_text)
        return {"type": "chain", "steps": [decoded, {"type": "bytes", **limits}]} if limits else decoded
    return node


def _without_extras(
    names: list[str], validated: tuple[SchemaNode, SchemaNode, set[str]]
) -> tuple[SchemaNode, SchemaNode, set[str]]:
    fields, extras, given = validated
    return fields, {key: item for key, item in extras.items() if key not in names}, given - set(names)


def _unless_withheld(given: Any, read: Callable[[Any], Any]) -> Any:
    name = values.withheld_name(given) if type(given) is str else None
    return Withheld(name) if name else read(given)


def _unless_withheld_secret(given: Any, read: Callable[[Any], Any]) -> Any:
    if given == values.MASK:  # from a journal that was written before there were placeholders
        return WithheldSecret("a secret")
    name = values.withheld_name(given) if type(given) is str else None
    return WithheldSecret(name) if name else read(given)


def _from_text(data: bytes) -> bytes:
    return base64.b64decode(data[len(BINARY) :], validate=True) if data.startswith(BINARY.encode()) else data


def _to_text(value: Any, write: Callable[[Any], Any]) -> Any:
    if not isinstance(value, bytes | bytearray):
        return write(value)
    try:
        text = value.decode()
    except UnicodeError:
        text = BINARY
    return BINARY + base64.b64encode(value).decode() if text.startswith(BINARY) else text


def writing_result(node: SchemaNode, config: SchemaNode) -> SchemaNode:
    """Writes as pydantic does, except that bytes take a form that they are read from."""
    _configure(node, ser_json_bytes=config.get("val_json_bytes", "utf8"))
    if node["type"] == "bytes" and config.get("val_json_bytes", "utf8") == "utf8":
        _written_by(node, _to_text)
    return node


def writing_input(node: SchemaNode, config: SchemaNode) -> SchemaNode:
    """Writes every field under the name that reads it, as it is and not as its serializers would show it.

    The serializer's context holds the texts that were given: no other secret is written.
    """
    kind = node["type"]
    written = node.get("serialization", {})
    own = written if "function" in written and not is_pydantics(written["function"]) else None
    if own or written.get("type") in ("any", "format", "include-exclude-sequence", "include-exclude-dict"):
        del node["serialization"]
    node.pop("computed_fields", None)
    _configure(node, ser_json_inf_nan="constants", ser_json_timedelta="iso8601", ser_json_temporal="iso8601")
    for name, field in named_fields(node):
        field["serialization_alias"] = schema_name(name, field, config)
    if kind in _FIELDS:
        node.pop("serialization_exclude", None)
        node.pop("serialization_exclude_if", None)
    elif is_secret(node):
        node["serialization"] = {"type": "function-plain", "function": _write_secret, "info_arg": True}
    elif kind in ("set", "frozenset", "list", "generator"):
        node["type"] = "list" if kind == "generator" else kind
        _written_by(node, _write_items)
    elif kind == "any":
        _written_by(node, lambda value, write: json_form(value))
    elif kind == "dataclass" and init_only_fields(node):
        unkept = {schema_name(name, field, config): OPAQUE for name, field in init_only_fields(node)}
        _written_by(node, lambda value, write: write(value) | unkept)
    node = writing_result(node, config)
    if own and kind not in ("model", "dataclass", "typed-dict"):
        declared = {key: item for key, item in node.items() if key != "ref"}
        settings = {"info_arg": True, "is_field_serializer": bool(own.get("is_field_serializer")), "schema": declared}
        node["serialization"] = {"type": "function-wrap", "function": partial(_write_custom, own), **settings}
    return node


def _write_secret(value: Any, info: Any) -> Any:
    if not isinstance(value, SECRETS):
        raise PydanticSerializationUnexpectedValue("Not a secret")
    text = str(value) if isinstance(value, WithheldSecret) else value.get_secret_value()
    return text if type(text) is str and text in info.context else SECRET


def _write_items(value: Any, write: Callable[[Any], Any]) -> Any:
    form = write(value.items if isinstance(value, Items) else value)
    return in_order(form) if isinstance(value, set | frozenset) else form


def _write_custom(own: SchemaNode, *arguments: Any) -> Any:
    """A type's own serializer may lose something, so it is used only for what pydantic cannot write."""
    *leading, value, write, info = arguments
    if own["type"] == "function-plain" and OPAQUE in values.dumps(json_form(value)):
        return json_form(own["function"](*leading, value, *([info] if own.get("info_arg") else [])))
    return write(value)
