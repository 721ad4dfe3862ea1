"""A tool's result on its way to the journal, and back to the hook that undoes it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaSerializer, SchemaValidator

from planrail import objects, values
from planrail.errors import InputError, describe
from planrail.tools.typed import core_schemas
from planrail.tools.typed.comparison import mismatches
from planrail.tools.typed.validator_guards import guarded
from planrail.tools.typed.withheld import with_withheld

SCALARS = (str, int, float, bool, type(None))  # annotated plainly, these need no conversion
_REMEDY = "Return JSON values, pydantic models or dataclasses, and lists in place of long iterators."


@dataclass(frozen=True)
class Unstorable:
    """The result of a call that ran, where reading an iterator in it failed."""

    why: str


def drained(result: Any, seconds: float) -> Any:
    """Returns the result with its iterators read. This never raises, since the call itself has succeeded."""
    if type(result) in SCALARS or type(result) is Unstorable or values.is_plain(result):
        return result
    try:
        return objects.drained(result, seconds)
    except Exception as error:
        return Unstorable(str(error) if type(error) is ValueError else describe(error))


def dump_untyped(result: Any, seconds: float) -> Any:
    return values.to_json(_storable(result, seconds), "The result")


def _storable(result: Any, seconds: float) -> Any:
    result = drained(result, seconds)
    if type(result) is Unstorable:
        raise InputError(f"The result cannot be stored: {result.why}.", _REMEDY)
    return result


class ResultType:
    """What a Python tool is annotated to return."""

    def __init__(self, hint: Any, adapter: TypeAdapter[Any]) -> None:
        self._hint = hint
        self._adapter = adapter
        self._core: Any = adapter.core_schema

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        if any(node["type"] == "bytes" for node in core_schemas.nodes(self._core)):
            return core_schemas.serializer(self._core, core_schemas.writing_result)
        return self._adapter.serializer

    @cached_property
    def _validators(self) -> tuple[SchemaValidator, SchemaValidator]:
        own = core_schemas.validator(self._core, core_schemas.reading_result)
        return own, core_schemas.validator(self._core, guarded, core_schemas.reading_result)

    def dump(self, result: Any, seconds: float) -> Any:
        if type(result) in SCALARS and type(result) is self._hint:
            return values.to_json(result, "The result")
        is_plain = values.is_plain(result)
        result = result if is_plain else _storable(result, seconds)
        try:
            form = self._serializer.to_python(result, mode="json", by_alias=True, warnings=False)
            form = form if is_plain else objects.audited(result, form)
        except (ValueError, TypeError) as error:
            raise InputError(f"The result cannot be stored: {str(error).splitlines()[0]}.", _REMEDY) from None
        return values.to_json(form, "The result")

    def load(self, stored: Any) -> Any:
        """Rebuilds the result as its type. Validators have run once, so they are guarded where they would change it."""
        found: list[tuple[int, Any]] = []
        for validator in self._validators:
            try:
                result = validator.validate_json(values.dumps(stored), strict=False)
            except Exception:
                continue
            faults = self._count_mismatches(result, stored)
            if not faults:
                return result
            found.insert(0, (faults, result))
        if not found:
            return with_withheld(stored)  # a call whose result broke its schema may still need undoing
        return min(found, key=lambda candidate: candidate[0])[1]

    def _count_mismatches(self, result: Any, stored: Any) -> int:
        try:
            unread = objects.drained(result, values.ITERATOR_SECONDS)
            form = self._serializer.to_python(unread, mode="json", by_alias=True, warnings=False)
        except (ValueError, TypeError):
            return len(values.dumps(stored))  # more than any that can be written
        return sum(1 for _ in mismatches(form, stored))
