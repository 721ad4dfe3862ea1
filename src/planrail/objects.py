"""Walks Python objects on their way to JSON, to catch what a serializer would lose or never finish."""

import copy
import dataclasses
import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, get_origin

from pydantic import BaseModel, PlainSerializer, RootModel, Secret, SecretBytes, SecretStr, WrapSerializer
from pydantic_core import MISSING, to_jsonable_python

from planrail import values

MAX_ITEMS = 1_000_000  # from all the iterators of one value
SECRETS = (SecretStr, SecretBytes, Secret)
COLLECTIONS = (list, tuple, set, frozenset, deque)


class Items(Iterator[Any]):
    """An iterator whose items have been read already, so that they can be looked at without using it up."""

    def __init__(self, items: list[Any]) -> None:
        self.items, self._rest = items, iter(items)

    def __next__(self) -> Any:
        return next(self._rest)


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def fields_of(record: Any) -> dict[str, Any]:
    """The fields of a model or a dataclass, by their names in Python."""
    if isinstance(record, BaseModel):
        declared = {name: item for name, item in vars(record).items() if name in type(record).model_fields}
        return declared | (record.__pydantic_extra__ or {})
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


def _decorators(record: Any) -> Any:
    return getattr(type(record), "__pydantic_decorators__", None)


def _custom_fields(record: Any) -> frozenset[str]:
    """The fields that the class's own serializers write. "*" stands for all of them."""
    decorators = _decorators(record)
    if decorators is None:
        return frozenset()
    if any(serializer.info.mode == "plain" for serializer in decorators.model_serializers.values()):
        return frozenset("*")
    names = {name for serializer in decorators.field_serializers.values() for name in serializer.info.fields}
    for name, field in declared_fields(record).items():
        if any(isinstance(note, PlainSerializer | WrapSerializer) for note in field.metadata):
            names.add(name)
    return frozenset(names)


def _computed_fields(record: Any) -> dict[str, Any]:
    decorators = _decorators(record)
    return {name: field.info for name, field in decorators.computed_fields.items()} if decorators else {}


def drained(value: Any, seconds: float) -> Any:
    """The value with each iterator in it read to its end. Raises ValueError for one that has no end in sight."""
    return _Drain(seconds).read(value, 0)


class _Drain:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        self.items = self.size = 0
        self.open: set[int] = set()

    def read(self, value: Any, depth: int) -> Any:
        self.size += len(value) if isinstance(value, str | bytes) else 2
        if type(value) in values.type_names and not isinstance(value, dict | list):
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
        if isinstance(value, dict):
            entries = {key: self.read(item, depth) for key, item in value.items()}
            return value if all(entries[key] is item for key, item in value.items()) else entries
        if isinstance(value, COLLECTIONS):
            items = [self.read(item, depth) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if is_record(value):
            return self._read_record(value, depth)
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
        custom, declared, fields = _custom_fields(record), declared_fields(record), fields_of(record)
        if "*" in custom:
            return record
        for name, computed in _computed_fields(record).items():
            if (get_origin(computed.return_type) or computed.return_type) in (Iterable, Iterator, Generator):
                fields[name] = getattr(record, name)
        changed = None
        for name, item in fields.items():
            if name in custom or (name in declared and declared[name].exclude):
                continue
            if (new := self.read(item, depth)) is not item:
                changed = copy.copy(record) if changed is None else changed
                set_field(changed, name, new)
        return record if changed is None else changed


def audited(value: Any, form: Any, name: str = "the value") -> Any:
    """The JSON that pydantic made of a value, with a placeholder for each secret and each field that it left out.

    Raises ValueError where the JSON would stand for another value.
    """
    if type(value) in (str, int, bool) or value is None:
        return form
    if isinstance(value, SECRETS):
        return values.placeholder(name) if form and form == str(value) else form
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
    declared, fields, decorators = declared_fields(record), fields_of(record), _decorators(record)
    computed = {field.alias or name: name for name, field in _computed_fields(record).items()}
    keys = {name: (declared[name].serialization_alias if name in declared else None) or name for name in fields}
    if not declared and len(form) == len(fields) and not form.keys() & computed.keys():
        keys = dict(zip(fields, form, strict=True))  # a standard dataclass keeps its aliases in its annotations
    written = [key for name, key in keys.items() if not (name in declared and declared[name].exclude)]
    if len(set(written)) < len(written):
        raise ValueError(f"two fields of {type(record).__name__} are written under one name")
    read_as = {field.validation_alias or name: name for name, field in declared.items() if _has_text_alias(field)}
    is_reshaped = (decorators and decorators.model_serializers) or not form.keys() <= {*keys.values(), *computed}
    for name, key in keys.items():
        if name in declared and declared[name].exclude and key in written:
            continue
        if key in form:
            if read_as.get(key, name) != name:
                raise ValueError(f'{type(record).__name__} writes "{name}" under the name by which it reads another')
            form[key] = audited(fields[name], form[key], name)
        elif not is_reshaped:
            form |= _left_out(name, key, fields[name], declared.get(name))
    for key, name in computed.items():
        if key in form and (form[key] in (None, values.MASK) or isinstance(form[key], dict | list)):
            item = getattr(record, name)
            form[key] = form[key] if isinstance(item, Iterator) else audited(item, form[key], name)
    return form


def _has_text_alias(field: Any) -> bool:
    return field.validation_alias is None or isinstance(field.validation_alias, str)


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
