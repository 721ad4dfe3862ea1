"""Finds where a type's values are more than their JSON, such as a datetime inside a model."""

import collections.abc
import dataclasses
import enum
import types
import typing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, NaiveDatetime, RootModel
from typing_extensions import is_typeddict

from planrail.plans.python.stored import Shape, shape_of_enum

_LEAVES: dict[Any, Shape] = {
    **dict.fromkeys((datetime, AwareDatetime, NaiveDatetime), "datetime"),
    **dict.fromkeys((time, bytes, PurePath), "opaque"),
    date: "date",
    timedelta: "timedelta",
    Decimal: "decimal",
    UUID: None,  # its text is the same
}
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)


def shape_of(kind: Any, inside: tuple[Any, ...] = ()) -> Shape:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "__supertype__") or type(kind).__name__ == "TypeAliasType":
        return (
            None
            if kind in inside
            else shape_of(getattr(kind, "__supertype__", None) or kind.__value__, (*inside, kind))
        )
    if origin in _WRAPPERS:
        return shape_of(parts[0], inside)
    if origin in (typing.Union, types.UnionType):
        return _of_either([shape_of(part, inside) for part in parts if part is not type(None)])
    if not isinstance(kind := origin or kind, type):
        return None
    if issubclass(kind, enum.Enum):
        is_plain = all(type(member.value) in (str, int) for member in kind) and not issubclass(kind, enum.Flag)
        return shape_of_enum(kind) if is_plain else "opaque"
    if leaf := next((base for base in kind.__mro__ if base in _LEAVES), None):
        return _LEAVES[leaf]
    if (fields := _fields_of(kind)) is not None:
        return _of_a_record(kind, fields, inside)
    shapes = [shape_of(part, inside) for part in parts if part is not ...] or [None]
    if issubclass(kind, collections.abc.Mapping):
        key = "int" if parts[:1] == (int,) else shapes[0]
        return ["object", key, shapes[-1]] if key or shapes[-1] else None
    if issubclass(kind, tuple):
        named = [shape_of(it, inside) for it in getattr(kind, "__annotations__", {}).values()]
        return ["tuple", *(named or shapes)]
    if issubclass(kind, collections.abc.Set):
        return ["set", shapes[0]]
    return ["list", shapes[0]] if issubclass(kind, collections.abc.Iterable) and shapes[0] else None


def _fields_of(kind: Any) -> dict[str, Any] | None:
    """By the names that its JSON has."""
    if issubclass(kind, BaseModel):
        own = {it.serialization_alias or name: it.annotation for name, it in kind.model_fields.items()}
        return own | {it.alias or name: it.return_type for name, it in kind.model_computed_fields.items()}
    if dataclasses.is_dataclass(kind) or is_typeddict(kind):
        try:
            return typing.get_type_hints(kind)
        except NameError:  # a class inside a function, whose annotations are text
            return dict(kind.__annotations__)
    return None


def _of_a_record(kind: Any, fields: dict[str, Any], inside: tuple[Any, ...]) -> Shape:
    if kind in inside:  # a shape cannot hold itself
        return "opaque" if inside[0] is not None and shape_of(kind, (None,)) else None
    shapes = {name: shape for name, field in fields.items() if (shape := shape_of(field, (*inside, kind)))}
    return shapes.get("root") if issubclass(kind, RootModel) else shapes or None


def _of_either(shapes: list[Shape]) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    if not all(type(shape) is dict for shape in shapes):
        return "opaque"
    names = dict.fromkeys(name for shape in shapes for name in shape)
    return {name: _of_either([shape[name] for shape in shapes if name in shape]) for name in names}
