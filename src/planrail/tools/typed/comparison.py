"""Compares values, as Python objects and as JSON, where some of their parts have no JSON form."""

import secrets
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, RootModel
from pydantic_core import to_jsonable_python

from planrail import values
from planrail.objects import COLLECTIONS, SECRETS, Items, declared_fields, fields_of, is_record
from planrail.tools.schemas import Schema
from planrail.tools.typed.withheld import WithheldSecret

JsonPath = tuple[str | int, ...]

# These stand, in JSON that is never stored, for an object that has no JSON form and for a secret.
OPAQUE, SECRET = (f"<{kind} {secrets.token_hex(8)}>" for kind in ("object", "secret"))
ABSENT: Any = type("Absent", (), {})()


def json_form(value: Any, depth: int = 0) -> Any:
    """Returns a value as JSON, whatever its declared type and its serializers say."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, SECRETS):
        return SECRET
    if depth >= values.MAX_DEPTH:
        raise ValueError(f"it is nested more than {values.MAX_DEPTH} deep, or contains itself")
    if isinstance(value, RootModel):
        return json_form(value.root, depth + 1)
    if is_record(value):
        return {input_name(value, name): json_form(item, depth + 1) for name, item in fields_of(value).items()}
    if isinstance(value, dict):
        return {_key(key): json_form(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (*COLLECTIONS, Items)):
        items = [json_form(item, depth + 1) for item in (value.items if isinstance(value, Items) else value)]
        return in_order(items) if isinstance(value, set | frozenset) else items
    if isinstance(value, Iterator):
        return OPAQUE
    try:
        return to_jsonable_python(value)
    except ValueError:
        return OPAQUE


def _key(key: Any) -> str:
    form = json_form(key)
    return form if type(form) is str else repr(form)


def in_order(items: list[Any]) -> list[Any]:
    """Sorts the JSON of a set's items, in an order that is the same in every process."""
    return sorted(items, key=lambda item: (0, item) if type(item) in (int, float) else (1, values.dumps(item)))


def input_name(record: Any, name: str) -> str:
    field = declared_fields(record).get(name)
    alias = field.validation_alias if field else None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def is_marker(form: Any) -> bool:
    return type(form) is str and form in (OPAQUE, SECRET)


def is_conversion(form: Any, given: Any) -> bool:
    """Whether JSON of another kind may stand for what was given. Another amount, or nothing at all, may not."""
    if form is None or type(form) is bool:
        return False
    amount = _amount(form)
    return amount is None or amount == _amount(given)


def _amount(form: Any) -> Decimal | None:
    try:
        amount = Decimal(str(form)) if type(form) in (int, float, str) else None
    except InvalidOperation:
        return None
    return amount if amount is not None and amount.is_finite() else None


def mismatches(form: Any, wanted: Any, schema: Schema | None = None, path: JsonPath = ()) -> Iterator[JsonPath]:
    """Yields the places where JSON differs from what is wanted. A marker matches anything.

    A field that the schema declares may be missing from what is wanted: it is a default that was left out.
    """
    if type(form) is dict and type(wanted) is dict:
        for key in form.keys() | wanted.keys():
            if key in form and key in wanted:
                yield from mismatches(form[key], wanted[key], schema and schema.child(key), (*path, key))
            elif key in wanted or schema is None or not schema.declares(key):
                yield (*path, key)
    elif type(form) is list and type(wanted) is list and len(form) == len(wanted):
        for index, (item, other) in enumerate(zip(form, wanted, strict=True)):
            yield from mismatches(item, other, schema and schema.item(index), (*path, index))
    elif not is_marker(form) and (form != wanted or (type(form) is bool) != (type(wanted) is bool)):
        yield path


class Difference(NamedTuple):
    path: JsonPath  # in the objects' JSON
    first: Any
    second: Any
    is_default: bool  # the first object's model made this part itself


def differences(
    first: Any, second: Any, path: JsonPath, *, private: bool, is_default: bool = False
) -> Iterator[Difference]:
    """Yields the innermost parts in which two objects differ. With `private`, what is not a field counts too."""
    if first is second:
        return
    mine = _parts(first)
    theirs = _parts(second)
    if mine is None or theirs is None:
        if not _are_equal(first, second):
            yield Difference(path, first, second, is_default)
        return
    is_same_kind = type(first) is type(second) or not (is_record(first) or is_record(second))
    if not is_same_kind or mine.keys() != theirs.keys() or (private and _private(first) != _private(second)):
        yield Difference(path, first, second, is_default)
        return
    unset = fields_of(first).keys() - first.model_fields_set if isinstance(first, BaseModel) else ()
    defaults = {input_name(first, name) for name in unset}
    for key, item in mine.items():
        step = () if isinstance(first, RootModel) else (key if type(key) in (str, int) else _key(key),)
        yield from differences(item, theirs[key], (*path, *step), private=private, is_default=key in defaults)


def _parts(value: Any) -> dict[Any, Any] | None:
    if is_record(value):
        return {input_name(value, name): item for name, item in fields_of(value).items()}
    if isinstance(value, dict):
        return value
    if isinstance(value, set | frozenset):
        return dict(enumerate(sorted(value, key=lambda item: repr(json_form(item)))))
    if isinstance(value, Items):
        return dict(enumerate(value.items))
    return dict(enumerate(value)) if isinstance(value, COLLECTIONS) else None


def _private(value: Any) -> Any:
    """What a record holds besides its fields."""
    if not is_record(value):
        return None
    fields = fields_of(value)
    held = {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in fields}
    return json_form(value.__pydantic_private__ if isinstance(value, BaseModel) else held)


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, WithheldSecret) or isinstance(second, WithheldSecret):
        return type(first) is type(second)
    if (type(first) is bool) != (type(second) is bool):
        return False
    try:
        return bool(first == second) or (first != first and second != second)
    except Exception:  # an array, say, which compares item by item
        return type(first) is type(second)
