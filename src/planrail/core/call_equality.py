"""When two calls are the same call.

They are if the plan asked for the same arguments, or if the tool got the same ones but for what its own types added.
So neither an approver's edit, a generated id, a new default nor a new version of the tool makes an old call look new.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

from planrail import values
from planrail.core.events import Json
from planrail.core.state import Call, RunState
from planrail.plans.definitions import ASK

Place = tuple[str | int, ...]
Places = frozenset[Place]
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?(E[-+][0-9]{1,3})?")


def call_digest(tool: str | None, version: str | None, arguments: Json | None) -> str:
    """Equal only for calls that are alike in every way. It is stored."""
    return values.digest([tool, version, arguments])


def content_keys(tool: str, definition: Json | None, unedited: Json | None, arguments: Json) -> tuple[str, str]:
    """Two calls are equal if they share either key. `definition` is the step's."""
    given = arguments if unedited is None else unedited
    planned = given if tool == ASK else {name: given.get(name) for name in (definition or {}).get("arguments", ())}
    return values.digest(["planned", tool, planned]), values.digest(["made", tool, arguments])


def keys_of(call: Call) -> tuple[str, str]:
    return content_keys(call.intent.tool, call.definition, call.unedited, call.intent.arguments)


def added_places(requested: Json | None, arguments: Json) -> Places:
    """Where the tool's types put a value that the call left out, or gave as null."""
    return frozenset(() if requested is None or requested is arguments else _added(requested, arguments, ()))


def _added(given: Any, made: Any, place: Place) -> Iterator[Place]:
    if isinstance(made, dict) and isinstance(given, dict):
        for key, value in made.items():
            yield from _added(given[key], value, (*place, key)) if key in given else _leaves(value, (*place, key))
    elif isinstance(made, list) and isinstance(given, list):
        for index, pair in enumerate(zip(given, made, strict=False)):
            yield from _added(*pair, (*place, index))
    elif given is None and made is not None and isinstance(place[-1], str):
        yield from _leaves(made, place)


def _leaves(value: Any, place: Place) -> Iterator[Place]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, (*place, key))
    else:
        yield place


def _without(value: Any, places: Places, place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _without(part, places, at) for key, part in value.items() if (at := (*place, key)) not in places}
    if isinstance(value, list):
        return [_without(part, places, (*place, index)) for index, part in enumerate(value)]
    return value


def _pure_additions(requested: Json | None, arguments: Json) -> Places:
    """Those in arguments that are otherwise as given. In any other, a validator may have moved a given value there."""
    added = added_places(requested, arguments)
    if requested is None or not added:
        return added
    rest = with_numbers_as_given(requested, arguments)
    changed = {name for name, given in requested.items() if not _survives(given, rest.get(name))}
    return frozenset(place for place in added if place[0] not in changed)


def _survives(given: Any, made: Any) -> bool:
    if isinstance(given, dict) and isinstance(made, dict):
        return all(key in made and _survives(part, made[key]) for key, part in given.items())
    if isinstance(given, list) and isinstance(made, list):
        return len(given) == len(made) and all(map(_survives, given, made))
    return given is None or bool(given == made)


def _shape_key(tool: str, arguments: Json) -> str:
    """Calls that are equal but for generated values have the same keys."""
    return values.digest([tool, _skeleton(arguments)])


def _skeleton(value: Any) -> Any:
    return {key: _skeleton(part) for key, part in value.items()} if isinstance(value, dict) else None


def with_generated_values_of(call: Call, requested: Json, arguments: Json) -> Json:
    """The arguments, with that call's value at each place that the tool's types filled in both."""
    merged: Json = values.copy(arguments)
    for *path, last in added_places(call.requested, call.intent.arguments) & added_places(requested, arguments):
        _at(merged, tuple(path))[last] = _at(call.intent.arguments, (*path, last))
    return merged


def have_other_generated_values(call: Call, requested: Json, arguments: Json) -> bool:
    """Whether the tool's types filled one place differently in the two calls."""
    places = added_places(call.requested, call.intent.arguments) & added_places(requested, arguments)
    return any(_at(call.intent.arguments, place) != _at(arguments, place) for place in places)


def _at(value: Any, place: Place) -> Any:
    for segment in place:
        value = value[segment]
    return value


def with_numbers_as_given(given: Any, made: Any) -> Any:
    """A Decimal is stored as text. Where the call gave a number, this has it as a number again."""
    if given is made:
        return made
    if isinstance(given, dict) and isinstance(made, dict):
        return {key: with_numbers_as_given(given.get(key), part) for key, part in made.items()}
    if isinstance(given, list) and isinstance(made, list):
        return [with_numbers_as_given(*pair) for pair in zip(chain(given, repeat(None)), made, strict=False)]
    if type(given) in (int, float) and isinstance(made, str) and _DECIMAL.fullmatch(made):
        return given if Decimal(made) == Decimal(str(given)) else float(made)
    return made


class _SameAdditions:
    """The calls of one tool to which its types added the same places."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._indexes: dict[Places, tuple[int, dict[str, list[Call]]]] = {}

    def equal_but_for(self, places: Places, arguments: Json) -> list[Call]:
        indexed, index = self._indexes.get(places, (0, {}))
        for call in self.calls[indexed:]:
            index.setdefault(values.digest(_without(call.intent.arguments, places)), []).append(call)
        self._indexes[places] = len(self.calls), index
        return index.get(values.digest(_without(arguments, places)), [])


class CallIndex:
    """Finds a run's calls by content. It is filled when asked, so a run that never asks pays nothing."""

    def __init__(self, state: RunState) -> None:
        self._state, self._calls, self._indexed = state, state.calls.all, 0
        self._by_key: dict[str, list[Call]] = {}
        self._by_additions: dict[str, dict[Places, _SameAdditions]] = {}  # by tool and keys

    def equal_to(self, keys: tuple[str, str], tool: str, requested: Json, arguments: Json) -> list[Call]:
        """Earliest first."""
        self._catch_up()
        found = {call for key in keys for call in self._by_key.get(key, ())}
        if self._by_additions and (added := _pure_additions(requested, arguments)):
            for places, group in self._by_additions.get(_shape_key(tool, arguments), {}).items():
                if shared := places & added:
                    found.update(group.equal_but_for(shared, arguments))
        return sorted(found, key=lambda call: call.id)

    def _catch_up(self) -> None:
        for call in self._calls[self._indexed :]:
            # A conversation never reuses a read.
            if call.intent.undoes is None and (call.intent.side_effects or not self._state.conversation):
                for key in keys_of(call):
                    self._by_key.setdefault(key, []).append(call)
                if added := _pure_additions(call.requested, call.intent.arguments):
                    groups = self._by_additions.setdefault(_shape_key(call.intent.tool, call.intent.arguments), {})
                    groups.setdefault(added, _SameAdditions()).calls.append(call)
        self._indexed = len(self._calls)
