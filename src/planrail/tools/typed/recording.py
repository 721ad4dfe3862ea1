"""Decides what JSON to record for a validated argument, some parts of which may have no JSON form."""

from collections.abc import Callable
from typing import Any

from planrail import values
from planrail.tools.schemas import Schema
from planrail.tools.typed.comparison import (
    ABSENT,
    OPAQUE,
    SECRET,
    Difference,
    JsonPath,
    is_conversion,
    is_marker,
    json_form,
)


class RoundTripError(Exception):
    """The recorded JSON does not read back as the value that it should, at these places."""

    def __init__(self, paths: list[JsonPath], why: str) -> None:
        self.paths = paths
        self.why = why


class Recording:
    """Makes the JSON to keep. Where the validated value has no JSON form, that is what was given, or nothing."""

    def __init__(self, given: Any, holds_secret: Callable[[Any], bool]) -> None:
        self.given = given
        self.holds_secret = holds_secret
        self.left_out: set[JsonPath] = set()
        self.hidden: dict[JsonPath, bool] = {}  # fields that the schema does not list, and whether each must be kept
        self.defaults: list[tuple[JsonPath, Schema, Any]] = []

    def argument(self, form: Any, takes: Schema, name: str) -> Any:
        self.defaults.clear()
        if self.given is ABSENT:
            return self._default(form, takes, (name,))
        return self._kept(form, self.given, takes.child(name), (name,))

    def adjust(self, faults: list[JsonPath]) -> bool:
        """Keeps the hidden fields that the faults lie in, or leaves out their defaults. False if it can do neither."""
        keep = set()
        leave = set()
        for fault in faults:
            untried = [path for path in _defaults_along(fault, self.given) if path not in self.left_out]
            if hidden := [path for path in untried if self.hidden.get(path) is False]:
                keep.update(hidden)
            else:
                leave.update(untried[:1])
        self.hidden |= dict.fromkeys(keep, True)
        self.left_out |= leave
        return bool(keep or leave)

    def _kept(self, form: Any, given: Any, schema: Schema | None, path: JsonPath) -> Any:
        if is_marker(form) and given is not ABSENT:
            return given
        if type(form) is dict:
            if any(self._is_unstorable(key) and not (type(given) is dict and key in given) for key in form):
                raise RoundTripError([path], "one of its keys is a secret, or has no JSON form")
            kept = {}
            for key, item in form.items():
                if schema and schema.declares(key) and part_of(given, key) is ABSENT:
                    kept[key] = self._default(item, schema, (*path, key))
                else:
                    kept[key] = self._kept(item, part_of(given, key), schema and schema.child(key), (*path, key))
            return {key: item for key, item in kept.items() if item is not ABSENT}
        if type(form) is list:
            return [
                self._kept(item, part_of(given, index), schema and schema.item(index), (*path, index))
                for index, item in enumerate(form)
            ]
        if form != given and self._is_unstorable(form):
            raise RoundTripError([path], "validation puts in it a secret, or something with no JSON form")
        return form

    def _default(self, form: Any, owner: Schema, path: JsonPath) -> Any:
        key = str(path[-1])
        if (schema := owner.child(key)) is None:
            self.left_out.add(path)
        if path in self.left_out or (key not in owner.fields and not self.hidden.setdefault(path, False)):
            return ABSENT
        try:
            kept = self._kept(form, ABSENT, schema, path)
        except RoundTripError:
            self.left_out.add(path)
            return ABSENT
        if schema:
            self.defaults.append((path, schema, kept))
        return kept

    def _is_unstorable(self, form: Any) -> bool:
        return is_marker(form) or not values.is_plain(form) or self.holds_secret(form)

    def may_differ(self, difference: Difference) -> bool:
        """Whether two parts may differ: a connection or a token that is made anew each time is the same argument."""
        path, first, second, is_default = difference
        if type(first) is not type(second):
            return False
        form = json_form(first)
        defaults = _defaults_along(path, self.given)
        if self.left_out.isdisjoint(defaults):
            return bool(form == OPAQUE) and not any("__eq__" in vars(kind) for kind in type(first).__mro__[:-1])
        return (is_default or defaults[-1] in self.left_out) and (is_marker(form) or self.holds_secret(form))


def marked(form: Any, given: Any, schema: Schema | None) -> Any:
    """Marks each default and each conversion that is a kind of JSON that the schema does not take."""
    if form == values.MASK:
        return SECRET
    if schema is None or schema.node == {}:
        return form
    kind = "integer" if type(form) is float and form.is_integer() else values.type_names.get(type(form))
    if kind not in schema.types:
        return OPAQUE if given is ABSENT or is_conversion(form, given) else form
    if type(form) is dict:
        return {key: marked(item, part_of(given, key), schema.child(key)) for key, item in form.items()}
    if type(form) is list:
        return [marked(item, part_of(given, index), schema.item(index)) for index, item in enumerate(form)]
    return form


def part_of(value: Any, key: str | int) -> Any:
    if type(value) is dict:
        return value.get(key if type(key) is str else str(key), ABSENT)
    return value[key] if type(value) is list and type(key) is int and key < len(value) else ABSENT


def _defaults_along(path: JsonPath, given: Any) -> list[JsonPath]:
    """Lists the path and the paths above it, innermost first, as far as they were not given."""
    for length, key in enumerate(path, 1):
        given = given if length == 1 else part_of(given, key)
        if given is ABSENT:
            return [path[:end] for end in range(len(path), length - 1, -1)]
    return []
