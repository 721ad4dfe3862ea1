"""Tools of another framework, whose own validators say what a call's arguments come to."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from planrail import values
from planrail.errors import InputError, ToolFailed, describe

if TYPE_CHECKING:
    from pydantic import BaseModel

Json = dict[str, Any]


class Validator(NamedTuple):
    objects_of: Callable[[Json], Json]  # from arguments as a model writes them to the objects that the tool gets
    offered: tuple[str, ...] = ()  # the names that the model writes, in order, where the objects may have others


class Validated(NamedTuple):
    given: Json
    objects: Json
    recorded: Json  # the objects as JSON: what policy reads, and an approver is shown


def validate(validator: Validator, given: Json) -> Validated:
    """Raises ToolFailed if the tool would refuse the arguments."""
    try:
        objects = validator.objects_of(values.copy(given))
    except Exception as error:
        raise ToolFailed(f"its arguments are not valid: {_faults(error)}") from None
    return Validated(given, objects, recorded_form(given, objects, validator.offered))


def _faults(error: Exception) -> str:
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return describe(error)
    return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10])


def recorded_form(given: Json, objects: Json, offered: tuple[str, ...] = ()) -> Json:
    """What the tool gets, under the names that the model writes.

    An object that has no JSON form, such as a row that a validator fetched, is recorded as it was given.
    """
    plain = {}
    for name, value in objects.items():
        with contextlib.suppress(InputError):
            plain[name] = values.to_json(value, name)
    as_given = {name: given[name] for name in offered or objects if name in given}
    if len(objects) == 1 and (fields := _offered_fields(given, objects, plain, offered)) is not None:
        return as_given | fields
    own, aliases = [it for it in objects if it not in offered], [it for it in offered if it not in objects]
    alias_of = dict(zip(own, aliases, strict=True)) if len(own) == len(aliases) else {}
    return as_given | {alias_of.get(name, name): value for name, value in plain.items()}


def _offered_fields(given: Json, objects: Json, plain: Json, offered: tuple[str, ...]) -> Json | None:
    """A tool whose one parameter is a model may offer that model's fields as its own."""
    ((name, only),) = objects.items()
    if not (offered and isinstance(fields := plain.get(name), dict)):
        return None
    is_given_whole = isinstance(only, dict) if name in offered else name in given
    return fields if not is_given_whole and (len(offered) > 1 or offered[0] in fields) else None


def fields_of(validated: "BaseModel", given: Json) -> Json:
    """Under the names that a call must give them by."""
    declared, fields = type(validated).model_fields, {}
    for name, value in validated:
        alias = declared[name].validation_alias if name in declared else None
        fields[alias if isinstance(alias, str) and (alias in given or name not in given) else name] = value
    return fields


def validate_as_recorded(validator: Validator, requested: Json, recorded: Json) -> Validated:
    """Finds arguments from which the validator makes exactly the recorded ones. Raises ToolFailed if there are none.

    A default factory draws a new value each time, and a validator may change its own output again.
    """
    for given in _candidates(requested, recorded):
        try:
            found = validate(validator, given)
        except ToolFailed:
            continue
        if values.digest(found.recorded) == values.digest(recorded):
            return found
    raise ToolFailed("its validators no longer make the arguments that were recorded for it, so it was not called")


def _candidates(requested: Json, recorded: Json) -> Iterator[Json]:
    yield _with_additions(requested, recorded)
    yield recorded
    yield requested


def _with_additions(given: Any, made: Any) -> Any:
    if isinstance(given, dict) and isinstance(made, dict):
        return made | {key: _with_additions(value, made.get(key)) for key, value in given.items()}
    if isinstance(given, list) and isinstance(made, list) and len(given) == len(made):
        return list(map(_with_additions, given, made))
    return made if given is None else given
