"""One parameter of a Python tool: resolves its argument once, and builds exactly that value for each call and hook."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator

from planrail import values
from planrail.errors import InputError, ToolFailed, describe
from planrail.objects import is_record
from planrail.tools import core_schemas
from planrail.tools.comparing import (
    ABSENT,
    OPAQUE,
    SECRET,
    Difference,
    Path,
    differences,
    is_marker,
    mismatches,
    outline,
)
from planrail.tools.core_schemas import Node
from planrail.tools.guards import guarded
from planrail.tools.schemas import Schema
from planrail.tools.withheld import WithheldSecret, refuse_withheld

_PLAIN_NODES = ("any", "none", "bool", "int", "float", "str", "literal", "list", "dict", "nullable", "union", "default")
_CHANGING_SETTINGS = ("default_factory", "on_error", "strip_whitespace", "to_lower", "to_upper")


class _Unfaithful(Exception):
    """JSON does not give the value that it should, at these places."""

    def __init__(self, paths: list[Path], why: str) -> None:
        self.paths, self.why = paths, why


class Parameter:
    """Its methods take and give the argument's value, or ABSENT. Paths start at the parameter's name."""

    def __init__(self, name: str, python_name: str, node: Node, definitions: list[Node], takes: Schema) -> None:
        self.name, self.python_name, self._node, self._takes = name, python_name, node, takes
        field = {"type": "typed-dict-field", "schema": node, "required": node["type"] != "default"}
        self._core: Node = {"type": "typed-dict", "fields": {name: field}}
        if definitions:
            self._core = {"type": "definitions", "schema": self._core, "definitions": definitions}

    @cached_property
    def is_plain(self) -> bool:
        """Whether validation gives back the JSON that it is given."""
        return all(map(_is_plain, core_schemas.nodes(self._node)))

    @cached_property
    def _validator(self) -> SchemaValidator:
        return core_schemas.validator(self._core, core_schemas.reading_input)

    @cached_property
    def _guarded_validator(self) -> SchemaValidator:
        return core_schemas.validator(self._core, guarded, core_schemas.reading_input)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        return core_schemas.serializer(self._core, core_schemas.writing_input)

    def validate(self, given: Any) -> Any:
        """The value that the parameter's own validators make of an argument."""
        try:
            value = self._read(self._validator, given)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] != "value_error":
                refuse_withheld(self.name, fault["input"] if type(fault["input"]) is str else None)
            place = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("function-"))
            raise ToolFailed(f"Argument {place}: {fault['msg']}") from None
        except Exception as error:
            raise ToolFailed(f"Argument {self.name}: {describe(error)}") from None
        if isinstance(value, WithheldSecret):
            refuse_withheld(self.name, str(value))
        if values.withheld_name(given):  # only a secret field can stand in for one
            refuse_withheld(self.name, outline(value))
        return value

    def load(self, resolved: Any) -> Any:
        """A fresh object with exactly the resolved value."""
        try:
            return self._load(resolved)[0]
        except _Unfaithful as fault:
            raise ToolFailed(
                f"Argument {_spelled(fault.paths[0])} cannot be built as it was recorded: {fault.why}. "
                "Give the tool a new version when its types change."
            ) from None

    def resolve(self, given: Any, holds_secret: Callable[[Any], bool]) -> Any:
        """The complete argument as JSON that is known to load as the value that validation gave."""
        if self._is_filled_default(given, holds_secret):
            given = ABSENT
        value, left_out = self.validate(given), set[Path]()
        try:
            form = self._write(value, given)
            while True:
                try:
                    return self._proved(value, form, _Merge(given, holds_secret, left_out))
                except _Unfaithful as fault:
                    # A default that JSON cannot carry may still be supplied when loading.
                    choices = ([d for d in _defaults_along(path, given) if d not in left_out] for path in fault.paths)
                    defaults = {untried[0] for untried in choices if untried}
                    if not defaults:
                        raise
                    left_out |= defaults
        except _Unfaithful as fault:
            raise ToolFailed(
                f"Argument {_spelled(fault.paths[0])} cannot be recorded as the tool would get it: {fault.why}. "
                "Give it a type that reads back its own JSON, or work the value out inside the tool."
            ) from None

    def _is_filled_default(self, given: Any, holds_secret: Callable[[Any], bool]) -> bool:
        """Whether the argument is the schema's copy of a default that is better taken from the function."""
        shown = self._takes.node["properties"][self.name].get("default", ABSENT)
        return given is not ABSENT and given == shown and (is_record(self._node.get("default")) or holds_secret(given))

    def _proved(self, value: Any, form: Any, merge: "_Merge") -> Any:
        kept = merge.kept(form, merge.given, self._takes.child(self.name), (self.name,), is_field=True)
        if kept is not ABSENT:
            try:
                kept = values.to_json(kept, "it")
            except InputError as error:
                raise _Unfaithful([(self.name,)], error.message.rstrip(".")) from None
            if complaint := self._takes.fields[self.name].complaint(kept):
                invalid = [path for path, schema, part in merge.defaults if schema.complaint(part)]
                outer = {path[:length] for path in invalid for length in range(len(path))}
                invalid = [path for path in invalid if path not in outer]
                raise _Unfaithful(invalid or [(self.name,)], f"after validation it breaks the schema ({complaint})")
        loaded, was_guarded = self._load(kept)
        found = differences(value, loaded, (self.name,), private=was_guarded)
        if paths := [difference.path for difference in found if not merge.excuses(difference)]:
            raise _Unfaithful(paths, "it reads back as another value")
        return kept

    def _load(self, resolved: Any) -> tuple[Any, bool]:
        """The value, and whether its validators had to be held back."""
        try:
            return self._verified(self._validator, resolved), False
        except _Unfaithful:
            return self._verified(self._guarded_validator, resolved), True

    def _verified(self, validator: SchemaValidator, resolved: Any) -> Any:
        try:
            value = self._read(validator, resolved, strict=None if validator is self._validator else False)
        except ValidationError as error:
            paths = [_within(fault["loc"], {self.name: resolved}) for fault in error.errors()]
            raise _Unfaithful(paths, error.errors()[0]["msg"]) from None
        except Exception as error:
            raise _Unfaithful([(self.name,)], describe(error)) from None
        if resolved is not ABSENT:
            schema = self._takes.child(self.name)
            if paths := list(mismatches(self._write(value, resolved), resolved, schema, (self.name,))):
                raise _Unfaithful(paths, "it reads back as another value")
        return value

    def _read(self, validator: SchemaValidator, given: Any, strict: bool | None = None) -> Any:
        text = "{}" if given is ABSENT else values.dumps({self.name: given})
        return validator.validate_json(text, strict=strict)[self.name]

    def _write(self, value: Any, given: Any) -> Any:
        """The value as JSON, with a marker for each part that its schema has no form for."""
        options: Any = {"by_alias": True, "round_trip": True, "warnings": False, "fallback": lambda _: OPAQUE}
        try:
            form = self._serializer.to_python({self.name: value}, mode="json", context=set(_texts(given)), **options)
        except Exception as error:
            if given is ABSENT:
                return OPAQUE
            raise _Unfaithful([(self.name,)], describe(error)) from None
        return _marked(form.get(self.name, OPAQUE), self._takes.child(self.name))


class _Merge:
    """Makes the JSON to keep. Where the validated value has no JSON form, that is what was given, or nothing."""

    def __init__(self, given: Any, holds_secret: Callable[[Any], bool], left_out: set[Path]) -> None:
        self.given, self.holds_secret, self.left_out = given, holds_secret, left_out
        self.defaults: list[tuple[Path, Schema, Any]] = []

    def kept(self, form: Any, given: Any, schema: Schema | None, path: Path, *, is_field: bool) -> Any:
        if given is ABSENT and is_field:
            return self._default(form, schema, path)
        if is_marker(form) and given is not ABSENT:
            return given
        if type(form) is dict:
            if any(self._is_unstorable(key) and not (type(given) is dict and key in given) for key in form):
                raise _Unfaithful([path], "one of its keys is a secret, or has no JSON form")
            fields, kept = schema.fields if schema else {}, {}
            for key, item in form.items():
                place = schema and schema.child(key), (*path, key)
                kept[key] = self.kept(item, _part(given, key), *place, is_field=key in fields)
            return {key: item for key, item in kept.items() if item is not ABSENT}
        if type(form) is list:
            return [
                self.kept(item, _part(given, index), schema and schema.item(index), (*path, index), is_field=False)
                for index, item in enumerate(form)
            ]
        if form != given and self._is_unstorable(form):
            raise _Unfaithful([path], "validation puts in it a secret, or something with no JSON form")
        return form

    def _default(self, form: Any, schema: Schema | None, path: Path) -> Any:
        if path not in self.left_out:
            try:
                kept = self.kept(form, ABSENT, schema, path, is_field=False)
            except _Unfaithful:
                self.left_out.add(path)
            else:
                if schema:
                    self.defaults.append((path, schema, kept))
                return kept
        return ABSENT

    def _is_unstorable(self, form: Any) -> bool:
        return is_marker(form) or not values.is_plain(form) or self.holds_secret(form)

    def excuses(self, difference: Difference) -> bool:
        """Whether two parts may differ: a connection or a token that is made anew each time is the same argument."""
        path, first, second, is_default = difference
        if type(first) is not type(second):
            return False
        form, defaults = outline(first), _defaults_along(path, self.given)
        if self.left_out.isdisjoint(defaults):
            return bool(form == OPAQUE) and type(first).__eq__ is object.__eq__
        return (is_default or defaults[-1] in self.left_out) and (is_marker(form) or self.holds_secret(form))


def _is_plain(node: Node) -> bool:
    if node["type"] not in _PLAIN_NODES or any(node.get(setting) for setting in _CHANGING_SETTINGS):
        return False
    if node.get("keys_schema", {"type": "str"})["type"] not in ("str", "any"):
        return False
    return values.is_plain(node.get("default")) and values.is_plain(node.get("expected"))


def _marked(form: Any, schema: Schema | None) -> Any:
    """Marks each part that a validator has converted to a kind of JSON that the schema does not take."""
    if form == values.MASK:
        return SECRET
    if schema is None or schema.node == {}:
        return form
    kind = "integer" if type(form) is float and form.is_integer() else values.type_names.get(type(form))
    if kind not in schema.types:
        return OPAQUE
    if type(form) is dict:
        return {key: _marked(item, schema.child(key)) for key, item in form.items()}
    return [_marked(item, schema.item(index)) for index, item in enumerate(form)] if type(form) is list else form


def _part(value: Any, key: str | int) -> Any:
    if type(value) is dict:
        return value.get(key if type(key) is str else str(key), ABSENT)
    return value[key] if type(value) is list and type(key) is int and key < len(value) else ABSENT


def _defaults_along(path: Path, given: Any) -> list[Path]:
    """The path and the paths above it, innermost first, as far as they were not given."""
    for length, key in enumerate(path, 1):
        given = given if length == 1 else _part(given, key)
        if given is ABSENT:
            return [path[:end] for end in range(len(path), length - 1, -1)]
    return []


def _within(location: Path, value: Any) -> Path:
    """An error's location without the labels that pydantic adds for the choices of a union."""
    path: Path = ()
    for key in location:
        if (part := _part(value, key)) is not ABSENT:
            path, value = (*path, key), part
    return path or location[:1]


def _texts(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (dict, list):
        for item in [*value, *value.values()] if type(value) is dict else value:
            yield from _texts(item)


def _spelled(path: Path) -> str:
    return ".".join(map(str, path))
