"""Tools of another framework, whose own validators say what a call's arguments come to."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from planrail import values
from planrail.errors import InputError, ToolFailed, describe

Json = dict[str, Any]
Validator = Callable[[Json], Json]  # from arguments as a model writes them to the objects that the tool gets


class Validated(NamedTuple):
    given: Json
    objects: Json
    recorded: Json  # the objects as JSON: what policy reads, and an approver is shown


def validate(validator: Validator, given: Json) -> Validated:
    """Raises ToolFailed if the tool would refuse the arguments."""
    try:
        objects = validator(values.copy(given))
    except Exception as error:
        raise ToolFailed(f"Its arguments are not valid: {_faults(error)}") from None
    return Validated(given, objects, recorded_form(given, objects))


def _faults(error: Exception) -> str:
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return describe(error)
    return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10])


def recorded_form(given: Json, objects: Json) -> Json:
    """An object that has no JSON form, such as a row that a validator fetched, is recorded as it was given."""
    recorded = dict(given)
    for name, value in objects.items():
        try:
            recorded[name] = values.to_json(value, name)
        except InputError:
            continue
    if len(objects) == 1 and not objects.keys() & given.keys():
        # A tool whose one parameter is a model may offer that model's fields as its own.
        ((name, only),) = objects.items()
        if (
            not isinstance(only, dict)
            and isinstance(fields := recorded.get(name), dict)
            and given.keys() <= fields.keys()
        ):
            return fields if given else recorded
    return recorded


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
