"""The base of every document model, and pydantic's errors put into plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from planrail.documents.files import Document, Place
from planrail.errors import InputError
from planrail.text import brief, suggest

_EXPECTED = {
    "string_type": ("text", "Put quotes round it."),
    "list_type": ("a list", "Write it as [a, b]."),
    "tuple_type": ("a list", "Write it as [a, b]."),
    "dict_type": ("a mapping", "Write it as {name: value}."),
    "model_attributes_type": ("a mapping", "Write it as {name: value}."),
    "model_type": ("a mapping", "Write it as {name: value}."),
    "bool_type": ("true or false", ""),
    "bool_parsing": ("true or false", ""),
}
_OTHER_WORDS = {  # what other workflow formats call a step's fields
    **dict.fromkeys(["args", "params", "parameters", "input", "inputs", "with"], "arguments"),
    **dict.fromkeys(["needs", "requires", "deps", "dependencies"], "depends_on"),
    **dict.fromkeys(["if", "condition"], "when"),
}


class Shape(BaseModel):
    """A frozen model whose error for an unknown field suggests the nearest name."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, validate_by_name=True)

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_names(cls, data: Any, handler: Any) -> Any:
        if type(data) is dict and None in data.values():
            # `depends_on:` with nothing after it, or a model's `null`, means that the field was left out.
            fields = cls.model_fields
            data = {
                key: value
                for key, value in data.items()
                if value is not None or key not in fields or fields[key].default is None or fields[key].is_required()
            }
        try:
            return handler(data)
        except ValidationError as error:
            names = [field.alias or name for name, field in cls.model_fields.items()]
            details = [_restated(fault, names) for fault in error.errors()]
            raise ValidationError.from_exception_data(cls.__name__, details) from None


def _restated(fault: Any, names: list[str]) -> InitErrorDetails:
    kind = fault["type"]
    message = fault["msg"]
    if kind == "extra_forbidden":
        name = str(fault["loc"][-1])
        meant = _OTHER_WORDS[name] if _OTHER_WORDS.get(name) in names else name
        kind = "unknown_field"
        message = f'Unknown field "{name}". {suggest(meant, names)}'
    error = PydanticCustomError(kind, "{message}", {"message": message})
    return InitErrorDetails(type=error, loc=fault["loc"], input=fault["input"])


@dataclass(frozen=True)
class Fault:
    code: str
    place: Place
    message: str
    hint: str


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


def faults(error: _Invalid) -> list[Fault]:
    return [_fault(detail) for detail in error.errors()]


def _fault(detail: Mapping[str, Any]) -> Fault:
    place = tuple(detail["loc"])
    kind = detail["type"]
    message = detail["msg"].removeprefix("Value error, ")
    name = next((part for part in reversed(place) if isinstance(part, str)), "The document")
    if place and isinstance(place[-1], int):
        name = f"Each entry of {name}"
    if kind == "missing":
        return Fault("missing_field", place, f'The field "{name}" is missing.', "Add it.")
    if kind in ("unknown_field", "value_error"):
        problem, stop, hint = message.partition(". ")
        return Fault(kind if kind == "unknown_field" else "bad_field", place, problem + stop.strip(), hint)
    expected, hint = _EXPECTED.get(kind, (message.removeprefix("Input should be "), ""))
    if expected == message:
        return Fault("bad_field", place, f"{name} is not valid: {message}.", "Correct the value.")
    problem = f"{name} must be {expected}, not {brief(detail['input'], 40)}."
    return Fault("bad_field", place, problem, hint or "Correct the value.")


S = TypeVar("S", bound=BaseModel)


def validated(shape: type[S], source: Document | Mapping[str, Any], what: str = "") -> S:
    """Returns the model, or raises one InputError that lists each fault with its place."""
    try:
        return shape.model_validate(source.value if isinstance(source, Document) else source)
    except ValidationError as error:
        lines = [
            f"{source.where(fault.place) if isinstance(source, Document) else what}: {fault.message} {fault.hint}"
            for fault in faults(error)[:20]
        ]
        raise InputError("\n".join(line.strip() for line in lines)) from None
