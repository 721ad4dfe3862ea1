"""Schemas for values that a plan puts together. Their parts may come from different tools' documents."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from planrail import values
from planrail.checks.arguments import ANYTHING, schema_of
from planrail.plans.references import Unknown
from planrail.tools.schemas import Schema

Key = str | int


@dataclass(frozen=True, eq=False)
class _Derived(Schema):
    find: Callable[[Key], Schema | None] = lambda _: None

    def child(self, key: Key) -> Schema | None:
        return self.find(key)


def _derived(types: Iterable[str], names: Iterable[str], find: Callable[[Key], Schema | None], **more: Any) -> Schema:
    return _Derived({"type": sorted(types), "properties": {name: {} for name in names}, **more}, {}, find=cache(find))


@cache
def of_type(name: str) -> Schema:
    return Schema.of({"type": name})


def list_of(item: Schema) -> Schema:
    return _derived(["array"], (), lambda key: item if isinstance(key, int) else None)


def tuple_of(items: Sequence[Schema]) -> Schema:
    """An index that it does not have, such as -1, stands for any of its items."""

    def find(key: Key) -> Schema | None:
        return None if isinstance(key, str) else items[key] if 0 <= key < len(items) else either(items)

    return _derived(["array"], (), find)


def object_of(fields: Mapping[str, Schema], *, is_record: bool = False) -> Schema:
    """A record has a class, and so a title."""
    title = {"title": "a record"} if is_record else {}
    return _derived(["object"], fields, lambda key: fields.get(key) if isinstance(key, str) else None, **title)


def mapping_of(value: Schema) -> Schema:
    return _derived(["object"], (), lambda key: value if isinstance(key, str) else None)


def either(choices: Sequence[Schema]) -> Schema:
    """With no choices, as for the items of an empty list, nothing is known."""
    distinct = list(dict.fromkeys(choices))
    if len(distinct) < 2:
        return distinct[0] if distinct else ANYTHING

    def find(key: Key) -> Schema | None:
        found = [child for choice in distinct if (child := choice.child(key))]
        return either(found) if found else None

    names = [name for choice in distinct for name in choice.fields]
    return _derived({name for choice in distinct for name in choice.types}, names, find)


def of_value(value: Any) -> Schema:
    """The value may be, or hold, Unknowns."""
    return of_values([value])


def of_values(found: Sequence[Any]) -> Schema:
    """What any one of these fits. A field is there if one of them has it."""
    unknown = [schema_of(value) for value in found if type(value) is Unknown]
    known = [value for value in found if type(value) is not Unknown]
    if not known:
        return either(unknown)
    lists, objects = [it for it in known if type(it) is list], [it for it in known if type(it) is dict]

    def find(key: Key) -> Schema | None:
        if isinstance(key, int):
            return of_values([item for items in lists for item in items]) if lists else None
        fields = [value[key] for value in objects if key in value]
        return of_values(fields) if fields else None

    types = {values.type_names[type(value)] for value in known}
    return either([_derived(types, (name for value in objects for name in value), find), *unknown])
