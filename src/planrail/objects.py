"""Walks Python objects on their way to JSON, to catch what a serializer would lose or never finish."""

import copy
import dataclasses
import inspect
import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PlainSerializer, RootModel, Secret, SecretBytes, SecretStr, WrapSerializer
from pydantic_core import MISSING, PydanticUndefined, to_jsonable_python

from planrail import values

MAX_ITEMS = 1_000_000  # from all the iterators of one value
SECRETS = (SecretStr, SecretBytes, Secret)
COLLECTIONS = (list, tuple, set, frozenset, deque)
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Items(Iterator[Any]):
    """An iterator whose items have been read already, so that they can be looked at without using it up."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self._rest = iter(items)

    def __next__(self) -> Any:
        return next(self._rest)


@lru_cache(maxsize=256)
def _is_record_class(kind: Any) -> bool:
    return issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def is_record(value: Any) -> bool:
    kind: Any = type(value)
    return _is_record_class(kind)


def fields_of(record: Any) -> dict[str, Any]:
    """The fields of a model or a dataclass, by their names in Python."""
    if isinstance(record, BaseModel):
        declared = record.__pydantic_fields__
        fields = {name: item for name, item in vars(record).items() if name in declared}
        return fields | (record.__pydantic_extra__ or {})
    return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if hasattr(record, f.name)}


def set_field(record: Any, name: str, value: Any) -> None:
    """Sets a field without validation, even on a frozen record."""
    if not isinstance(record, BaseModel):
        object.__setattr__(record, name, value)
    elif record.__pydantic_extra__ and name in record.__pydantic_extra__:
        record.__pydantic_extra__[name] = value
    else:
        vars(record)[name] = value


def declared_fields(record: Any) -> Mapping[str, Any]:
    """Pydantic's FieldInfo for each field. A standard dataclass has none."""
    return getattr(type(record), "__pydantic_fields__", {})


class _Layout:
    """How pydantic writes the objects of one class."""

    def __init__(self, kind: Any) -> None:
        self.declared: Mapping[str, Any] = getattr(kind, "__pydantic_fields__", {})
        self.excluded = {name for name, field in self.declared.items() if field.exclude}
        self.keys = {name: field.serialization_alias or name for name, field in self.declared.items()}
        self.custom = {  # the fields that the class's own serializers write
            name
            for name, field in self.declared.items()
            if any(isinstance(note, PlainSerializer | WrapSerializer) for note in field.metadata)
        }
        self.computed: dict[str, str] = {}  # names, by their keys in JSON
        self.lazy: list[str] = []  # computed fields that give iterators
        self.is_reshaped = False
        if decorators := getattr(kind, "__pydantic_decorators__", None):
            self._read_decorators(decorators)
        self.fault = self._naming_fault(kind.__name__)

    def _read_decorators(self, decorators: Any) -> None:
        for serializer in decorators.field_serializers.values():
            self.custom.update(serializer.info.fields)
        for serializer in decorators.model_serializers.values():
            self.is_reshaped = True
            if serializer.info.mode == "plain":
                self.custom.add("*")
        for name, field in decorators.computed_fields.items():
            self.computed[field.info.alias or name] = name
            hint = field.info.return_type
            hint = inspect.signature(field.func).return_annotation if hint is PydanticUndefined else hint
            if re.search(r"\b(Iterable|Iterator|Generator)\b", str(hint)):
                self.lazy.append(name)

    def _naming_fault(self, class_name: str) -> str | None:
        written = {name: key for name, key in self.keys.items() if name not in self.excluded}
        if len(set(written.values())) < len(written):
            return f"two fields of {class_name} are written under one name"
        aliases = {name: field.validation_alias or name for name, field in self.declared.items()}
        read_as = {alias: name for name, alias in aliases.items() if isinstance(alias, str)}
        for name, key in written.items():
            if read_as.get(key, name) != name:
                return f'{class_name} writes "{name}" under the name by which it reads another'
        return None


_layout_of: Callable[[Any], _Layout] = lru_cache(maxsize=256)(_Layout)


def drained(value: Any, seconds: float) -> Any:
    """Returns the value with each iterator in it read to its end. Raises ValueError if one passes a limit."""
    return _Drain(seconds).read(value, 0)


class _Drain:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        self.items = self.size = 0
        self.open: set[int] = set()

    def read(self, value: Any, depth: int) -> Any:
        self.size += len(value) if isinstance(value, (str, bytes)) else 2
        if type(value) in _SCALARS:
            return value
        if id(value) in self.open:
            return value  # the serializer refuses it, unless it leaves that part out
        if depth >= values.MAX_DEPTH:
            raise ValueError(f"it is nested more than {values.MAX_DEPTH} deep, or contains itself")
        self.open.add(id(value))
        result = self._read_parts(value, depth + 1)
        self.open.remove(id(value))
        return result

    def _read_parts(self, value: Any, depth: int) -> Any:
        if is_record(value):
            return self._read_record(value, depth)
        if isinstance(value, dict):
            entries = {key: self.read(item, depth) for key, item in value.items()}
            return value if all(entries[key] is item for key, item in value.items()) else entries
        if isinstance(value, COLLECTIONS):
            items = [self.read(item, depth) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if isinstance(value, range) and value[values.MAX_VALUE_BYTES // 8 :]:
            raise ValueError(f"it holds a range that is larger than {values.MAX_VALUE_BYTES // 2**20} MB")
        if isinstance(value, Items):
            return Items([self.read(item, depth) for item in value.items])
        if isinstance(value, Iterator):
            return Items([self._counted(self.read(item, depth)) for item in value])
        return value

    def _counted(self, item: Any) -> Any:
        self.items += 1
        if self.items > MAX_ITEMS:
            raise ValueError(f"it holds an iterator of more than {MAX_ITEMS:,} items")
        if self.size > values.MAX_VALUE_BYTES:
            raise ValueError(f"it is larger than {values.MAX_VALUE_BYTES // 2**20} MB")
        if time.monotonic() > self.deadline:
            raise ValueError(f"it holds an iterator that has not ended after {self.seconds:g} s")
        return item

    def _read_record(self, record: Any, depth: int) -> Any:
        layout = _layout_of(type(record))
        if "*" in layout.custom:
            return record
        fields = fields_of(record) | {name: getattr(record, name) for name in layout.lazy}
        changed = None
        for name, item in fields.items():
            if name in layout.custom or name in layout.excluded:
                continue
            if (new := self.read(item, depth)) is not item:
                changed = copy.copy(record) if changed is None else changed
                set_field(changed, name, new)
        return record if changed is None else changed


def audited(value: Any, form: Any, name: str = "the value") -> Any:
    """Adds to `form`, pydantic's JSON for the value, a placeholder for each secret and each field left out.

    Raises ValueError where the JSON would stand for another value.
    """
    if type(value) in (str, int, bool) or value is None:
        return form
    if isinstance(value, SECRETS):
        return values.placeholder(name) if form and form in (values.MASK, str(value)) else form
    if isinstance(value, float) and form is None and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if isinstance(value, RootModel):
        return audited(value.root, form, name)
    if isinstance(value, Items):
        value = value.items
    if isinstance(value, COLLECTIONS) and type(form) is list and len(value) == len(form):
        return [audited(item, written, name) for item, written in zip(value, form, strict=True)]
    if isinstance(value, dict) and type(form) is dict:
        return _audited_dict(value, form)
    return _audited_record(value, form) if type(form) is dict and is_record(value) else form


def _audited_dict(value: dict[Any, Any], form: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(key, SECRETS) for key in value):
        raise ValueError("one of its keys is a secret")
    if len(value) == len(form):
        pairs = zip(value.values(), form.items(), strict=True)
        return {key: audited(value.get(key, item), written, key) for item, (key, written) in pairs}
    if len(to_jsonable_python(dict.fromkeys(value), fallback=repr)) < len(value):
        raise ValueError("two of its keys are the same as text")
    return {key: audited(value.get(key), written, key) for key, written in form.items()}


def _audited_record(record: Any, form: dict[str, Any]) -> dict[str, Any]:
    layout = _layout_of(type(record))
    fields = fields_of(record)
    if layout.fault and not layout.is_reshaped:
        raise ValueError(layout.fault)
    keys = {name: layout.keys.get(name, name) for name in fields}
    if not layout.declared and len(form) == len(fields):
        keys = dict(zip(fields, form, strict=True))  # a standard dataclass keeps its aliases in its annotations
    missing = []
    for name, key in keys.items():
        if key not in form:
            missing.append(name)
        elif name not in layout.excluded:
            form[key] = audited(fields[name], form[key], name)
    if missing and not layout.is_reshaped and form.keys() <= {*keys.values(), *layout.computed}:
        for name in missing:
            form |= _left_out(name, keys[name], fields[name], layout.declared.get(name))
    for key, name in layout.computed.items():
        if key in form and (form[key] in (None, values.MASK) or isinstance(form[key], dict | list)):
            form[key] = audited(getattr(record, name), form[key], name)
    return form


def _left_out(name: str, key: str, value: Any, field: Any) -> dict[str, Any]:
    """What to store for a field that is excluded, or that belongs to a subclass of the declared type."""
    if value is MISSING or (field and (field.exclude or field.exclude_if) and _is_default(value, field)):
        return {}
    if field and field.exclude_if and values.is_plain(value) and not value:
        return {key: values.copy(value)}  # an empty value gives nothing away
    return {key: values.placeholder(name)}


def _is_default(value: Any, field: Any) -> bool:
    if field.default_factory in (list, dict, set):
        return type(value) is field.default_factory and not value
    return value is field.default or (values.is_plain(value) and value == field.default)
