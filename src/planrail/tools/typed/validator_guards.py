"""Changes a pydantic core schema so that validators can neither change nor refuse a value that is already settled.

A validator still runs where it can, since it may convert a type or set a private attribute.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from planrail.objects import COLLECTIONS, fields_of, is_record, set_field
from planrail.tools.typed.comparison import is_conversion, json_form, mismatches
from planrail.tools.typed.core_schemas import SchemaNode, around, init_only_fields, is_pydantics

_TRANSFORMS = ("strip_whitespace", "to_lower", "to_upper")


def guarded(node: SchemaNode, config: SchemaNode) -> SchemaNode:
    kind = node["type"]
    if kind == "str":
        node |= dict.fromkeys(_TRANSFORMS, False)
    elif kind in ("date", "datetime"):
        node.pop("now_op", None)
    elif kind == "dataclass-field":
        node["init"] = True
    elif kind == "default":
        node.pop("on_error", None)
    elif kind in ("model", "dataclass"):
        return _guarded_class(node)
    elif kind.startswith("function-") and not _is_part_of_a_type(node):
        return _guarded_function(node)
    return node


def _is_part_of_a_type(node: SchemaNode) -> bool:
    """Whether pydantic reads one of its own types with this function, as it does a URL or base 64."""
    if not is_pydantics(node["function"]["function"]):
        return False
    return node["type"] != "function-after" or "serialization" in node


def _guarded_class(node: SchemaNode) -> SchemaNode:
    if node["type"] == "model":
        node["custom_init"] = False
    if not node.get("post_init") or init_only_fields(node):
        return node
    del node["post_init"]

    def post_init(record: Any) -> Any:
        if node["type"] == "model":
            record.model_post_init(None)
        else:
            record.__post_init__()
        return record

    return around(node, "function-after", partial(_unchanged_by, post_init))


def _guarded_function(node: SchemaNode) -> SchemaNode:
    kind = node["type"]
    function = node["function"]["function"]
    if kind == "function-after":
        return node | {"function": node["function"] | {"function": partial(_unchanged_by, function)}}
    if kind == "function-plain":
        if (declared := node.get("serialization", {}).get("schema")) is None:
            return node
        replacement = node["function"] | {"function": partial(_or_as_declared, function)}
        return node | {"type": "function-wrap", "function": replacement, "schema": declared}
    if kind == "function-before" and node["schema"]["type"] == "any":
        return node | {"function": node["function"] | {"function": partial(_unchanged_by, function)}}
    if node["schema"]["type"] == "is-instance" or "json_schema_input_schema" in node:
        return node  # only the function can read this JSON
    return around(node["schema"], "function-after", lambda value: value) | {k: node[k] for k in ("ref",) if k in node}


def _unchanged_by(validator: Callable[..., Any], value: Any, *info: Any) -> Any:
    return _or_as_declared(validator, value, lambda given: given, *info)


def _or_as_declared(validator: Callable[..., Any], given: Any, read: Callable[[Any], Any], *info: Any) -> Any:
    before = json_form(given)
    restorers = _restorers(given)
    with contextlib.suppress(Exception):
        result = validator(given, *info)
        if _stands_for(result, before):
            return result
    for restore in restorers:
        restore()
    return read(given)


def _stands_for(result: Any, form: Any) -> bool:
    """Whether a validator's result is the same value, or a conversion of it to another kind."""
    after = json_form(result)
    kinds = {float if type(item) is int else type(item) for item in (after, form)}
    is_converted = len(kinds) == 2 and form is not None and is_conversion(after, form)
    return is_converted or next(mismatches(after, form), None) is None


def _restorers(value: Any) -> list[Callable[[], None]]:
    """Returns functions that undo whatever a validator changes in place."""
    found: list[Callable[[], None]] = []
    parts: Any = ()
    if is_record(value):
        found += [partial(set_field, value, name, item) for name, item in fields_of(value).items()]
        parts = fields_of(value).values()
    elif isinstance(value, (dict, *COLLECTIONS)):
        parts = value.values() if isinstance(value, dict) else value
        if not isinstance(value, tuple | frozenset):
            found.append(partial(_refill, value, value.copy()))
    return found + [restore for part in parts for restore in _restorers(part)]


def _refill(collection: Any, content: Any) -> None:
    collection.clear()
    if isinstance(collection, dict | set):
        collection.update(content)
    else:
        collection.extend(content)
