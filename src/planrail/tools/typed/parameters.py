"""One parameter of a Python tool: resolves its argument once, and builds exactly that value for each call and hook."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator

from planrail import values
from planrail.errors import InputError, ToolFailed, describe
from planrail.objects import is_record
from planrail.tools.schemas import Schema
from planrail.tools.typed import core_schemas
from planrail.tools.typed.comparison import ABSENT, OPAQUE, JsonPath, differences, json_form, mismatches
from planrail.tools.typed.core_schemas import SchemaNode
from planrail.tools.typed.recording import Recording, RoundTripError, marked, part_of
from planrail.tools.typed.validator_guards import guarded
from planrail.tools.typed.withheld import WithheldSecret, refuse_withheld

_PLAIN_NODES = ("any", "none", "bool", "int", "float", "str", "literal", "list", "dict", "nullable", "union", "default")
_CHANGING_SETTINGS = ("default_factory", "on_error", "strip_whitespace", "to_lower", "to_upper")


class Parameter:
    """One parameter. Methods take and return its argument, or ABSENT, and paths start at its name."""

    def __init__(
        self, name: str, python_name: str, node: SchemaNode, definitions: list[SchemaNode], takes: Schema
    ) -> None:
        self.name = name
        self.python_name = python_name
        self._node = node
        self._takes = takes
        field = {"type": "typed-dict-field", "schema": node, "required": node["type"] != "default"}
        self._core: SchemaNode = {"type": "typed-dict", "fields": {name: field}}
        if definitions:
            self._core = {"type": "definitions", "schema": self._core, "definitions": definitions}

    @cached_property
    def is_plain(self) -> bool:
        """Whether validation gives back the JSON that it is given."""
        return not self._takes.reserves(self.name) and all(map(_is_plain, core_schemas.nodes(self._node)))

    @cached_property
    def _has_reserved(self) -> bool:
        return '"patternProperties"' in values.dumps(self._takes.root)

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
        """Returns the value that the parameter's own validators make of an argument."""
        if self._has_reserved and given is not ABSENT:
            for path in _reserved_in({self.name: given}, self._takes, ()):
                raise ToolFailed(f"Argument {_spelled(path)}: the tool does not take it from a plan. Remove it.")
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
            refuse_withheld(self.name, json_form(value))
        return value

    def load(self, resolved: Any) -> Any:
        """Builds a fresh object with exactly the resolved value."""
        try:
            return self._load(resolved)[0]
        except RoundTripError as fault:
            if self._is_past_its_schema(resolved):
                return resolved
            raise ToolFailed(
                f"Argument {_spelled(fault.paths[0])} cannot be built as it was recorded: {fault.why}. "
                "Give the tool a new version when its types change."
            ) from None

    def resolve(self, given: Any, holds_secret: Callable[[Any], bool]) -> Any:
        """Returns the complete argument, as JSON that is known to load as the value that validation gave."""
        if self._is_filled_default(given, holds_secret):
            given = ABSENT
        value = self.validate(given)
        recording = Recording(given, holds_secret)
        try:
            form = self._write(value, given)
            while True:
                try:
                    return self._verified_record(value, form, recording)
                except RoundTripError as fault:
                    if not recording.adjust(fault.paths):
                        raise
        except RoundTripError as fault:
            if self._is_past_its_schema(value) and not holds_secret(value):
                return value
            raise ToolFailed(
                f"Argument {_spelled(fault.paths[0])} cannot be recorded as the tool would get it: {fault.why}. "
                "Give it a type that reads back its own JSON, or work the value out inside the tool."
            ) from None

    def _is_past_its_schema(self, value: Any) -> bool:
        """Whether a validator has made a scalar that no plan could give, as 1000 from "$10". It is passed as it is."""
        if type(value) not in (str, int, float, bool, type(None)) or not values.is_plain(value):
            return False
        has_validator = self._node.get("schema", {}).get("type", "").startswith("function-")
        has_validator |= self._node["type"].startswith("function-")
        return has_validator and (self._takes.child(self.name) or Schema.of({})).complaint(value) is not None

    def _is_filled_default(self, given: Any, holds_secret: Callable[[Any], bool]) -> bool:
        """Whether the argument is the schema's copy of a default that is better taken from the function."""
        shown = self._takes.node["properties"].get(self.name, {}).get("default", ABSENT)
        return given is not ABSENT and given == shown and (is_record(self._node.get("default")) or holds_secret(given))

    def _verified_record(self, value: Any, form: Any, recording: Recording) -> Any:
        kept = recording.argument(form, self._takes, self.name)
        if kept is not ABSENT:
            try:
                kept = values.to_json(kept, "it")
            except InputError as error:
                raise RoundTripError([(self.name,)], error.message.rstrip(".")) from None
            if complaint := (self._takes.child(self.name) or Schema.of(False)).complaint(kept):
                invalid = [path for path, schema, part in recording.defaults if schema.complaint(part)]
                outer = {path[:length] for path in invalid for length in range(len(path))}
                invalid = [path for path in invalid if path not in outer]
                raise RoundTripError(invalid or [(self.name,)], f"after validation it breaks the schema ({complaint})")
        loaded, was_guarded = self._load(kept)
        found = differences(value, loaded, (self.name,), private=was_guarded)
        if paths := [difference.path for difference in found if not recording.may_differ(difference)]:
            raise RoundTripError(paths, "it reads back as another value")
        return kept

    def _load(self, resolved: Any) -> tuple[Any, bool]:
        """Returns the value, and whether its validators had to be guarded."""
        try:
            return self._verified(self._validator, resolved), False
        except RoundTripError:
            return self._verified(self._guarded_validator, resolved), True

    def _verified(self, validator: SchemaValidator, resolved: Any) -> Any:
        try:
            value = self._read(validator, resolved, strict=None if validator is self._validator else False)
        except ValidationError as error:
            paths = [_within(fault["loc"], {self.name: resolved}) for fault in error.errors()]
            raise RoundTripError(paths, error.errors()[0]["msg"]) from None
        except Exception as error:
            raise RoundTripError([(self.name,)], describe(error)) from None
        if resolved is not ABSENT:
            schema = self._takes.child(self.name)
            if paths := list(mismatches(self._write(value, resolved), resolved, schema, (self.name,))):
                raise RoundTripError(paths, "it reads back as another value")
        return value

    def _read(self, validator: SchemaValidator, given: Any, strict: bool | None = None) -> Any:
        text = "{}" if given is ABSENT else values.dumps({self.name: given})
        return validator.validate_json(text, strict=strict)[self.name]

    def _write(self, value: Any, given: Any) -> Any:
        """Returns the value as JSON, with a marker for each part that its schema has no form for."""
        options: Any = {"by_alias": True, "round_trip": True, "warnings": False, "fallback": lambda _: OPAQUE}
        try:
            form = self._serializer.to_python({self.name: value}, mode="json", context=set(_texts(given)), **options)
        except Exception as error:
            if given is ABSENT:
                return OPAQUE
            raise RoundTripError([(self.name,)], describe(error)) from None
        return marked(form.get(self.name, OPAQUE), given, self._takes.child(self.name))


def _is_plain(node: SchemaNode) -> bool:
    if node["type"] not in _PLAIN_NODES or any(node.get(setting) for setting in _CHANGING_SETTINGS):
        return False
    if node.get("keys_schema", {"type": "str"})["type"] not in ("str", "any"):
        return False
    return values.is_plain(node.get("default")) and values.is_plain(node.get("expected"))


def _reserved_in(given: Any, schema: Schema | None, path: JsonPath) -> Iterator[JsonPath]:
    if schema and type(given) is dict:
        for key, item in given.items():
            yield from [(*path, key)] if schema.reserves(key) else _reserved_in(item, schema.child(key), (*path, key))
    elif schema and type(given) is list:
        for index, item in enumerate(given):
            yield from _reserved_in(item, schema.item(index), (*path, index))


def _within(location: JsonPath, value: Any) -> JsonPath:
    """Strips from an error's location the labels that pydantic adds for the choices of a union."""
    path: JsonPath = ()
    for key in location:
        if (part := part_of(value, key)) is not ABSENT:
            path = (*path, key)
            value = part
    return path or location[:1]


def _texts(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (dict, list):
        for item in [*value, *value.values()] if type(value) is dict else value:
            yield from _texts(item)


def _spelled(path: JsonPath) -> str:
    return ".".join(map(str, path))
