"""Python's values as JSON, and back.

A shape says what plain JSON stands for. It is null where the JSON is the value itself, and otherwise one of:

    "datetime", "date", "timedelta", "timezone", "decimal", "float", "range", "error", "unset", "opaque",
    "pattern", "match"
    {field: shape}                       an object, some of whose fields have a shape
    ["list" | "tuple" | "set", shape…]   with one shape for all its items, or one for each
    ["object", key shape, shape]         an object whose keys are text, or the text of an "int" or another shape
    ["pairs", kind, shape]               a dict, a Counter or a defaultdict, as the list of its items
    ["enum", name, base, {member: value}]
"""

import enum
import json
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, NoReturn

from planrail import values
from planrail.plans.cel.functions import MAX_WORK, TooMuchWork, Work
from planrail.plans.python.failures import Caught, Unsupported
from planrail.plans.python.patterns import Match, Pattern

Shape = Any
MARK = "$python"
MAX_BITS = 4096
FACTORIES: dict[str, Callable[[], Any]] = {
    it.__name__: it for it in (int, float, str, list, set, dict, Decimal, Counter)
}
_ENUM_BASES: dict[str, Any] = {"StrEnum": enum.StrEnum, "IntEnum": enum.IntEnum}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_LEAVES = {datetime: "datetime", date: "date", timedelta: "timedelta", Decimal: "decimal"}


class _Unset:
    """What a variable holds on a path that never gave it a value."""


UNSET = _Unset()


class Opaque:
    """A value of a class that a plan does not know. It can be passed on, and nothing else."""

    def __init__(self, form: Any) -> None:
        self.form = form

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unsupported("it uses a value whose type a plan can only pass on to a tool")

    __eq__ = __hash__ = __bool__ = __lt__ = __gt__ = __le__ = __ge__ = __iter__ = __len__ = _refuse


def in_order(items: Any) -> list[Any]:
    """A set's items, in an order that every process agrees on."""
    if {type(item) for item in items} in ({str}, {int}):
        return sorted(items)
    by_text = sorted(items, key=repr)  # first, since a NaN has no place among numbers
    try:
        return sorted(by_text)
    except (TypeError, ArithmeticError):
        return by_text


def dump(work: Work, value: Any) -> Any:
    """JSON that `load` turns back into an equal value. Most values are their own."""
    form, shape = split(work, value)
    return form if shape is None and not (type(form) is dict and MARK in form) else {MARK: shape, "value": form}


def load(stored: Any) -> Any:
    return typed(stored["value"], stored[MARK]) if type(stored) is dict and MARK in stored else stored


def as_it_is(work: Work, value: Any) -> Any:
    form, shape = split(work, value)
    if shape is not None:
        raise Unsupported("its value is not JSON")
    return form


def for_a_tool(work: Work, value: Any) -> Any:
    """The JSON that pydantic would give, which a tool's own types read back."""
    return split(work, value, keeps_keys=False)[0]


def split(work: Work, value: Any, depth: int = 0, *, keeps_keys: bool = True) -> tuple[Any, Shape]:
    kind = type(value)
    if kind is str:
        return _storable(work, value), None
    if kind is int or kind is bool or value is None or (kind is float and math.isfinite(value)):
        return value, None
    if not isinstance(value, list | tuple | set | dict):
        return _split_leaf(work, value, keeps_keys)
    work.spend(1 + len(value) // 4)
    if depth >= values.MAX_DEPTH - 10:
        raise Unsupported("its value is nested too deep, or contains itself")
    if not isinstance(value, dict):
        parts = [
            split(work, it, depth + 1, keeps_keys=keeps_keys) for it in (in_order(value) if kind is set else value)
        ]
        shapes = [shape for _, shape in parts]
        shapes = shapes if any(shape != shapes[0] for shape in shapes) else shapes[:1] or [None]
        return [form for form, _ in parts], None if kind is list and shapes == [None] else [kind.__name__, *shapes]
    if keeps_keys and (kind is not dict or any(type(key) is not str for key in value)):
        form, shape = split(work, list(value.items()), depth + 1)
        factory = getattr(value, "default_factory", None)
        return form, ["pairs", f"defaultdict {factory.__name__}" if factory else kind.__name__, shape]
    fields = {_key_text(work, key): split(work, it, depth + 1, keeps_keys=keeps_keys) for key, it in value.items()}
    if len(fields) < len(value):
        raise Unsupported("two of a dict's keys are the same as text")
    shaped = {key: shape for key, (_, shape) in fields.items() if shape is not None}
    return {key: form for key, (form, _) in fields.items()}, shaped or None


def _storable(work: Work, text: str) -> str:
    work.spend(len(text) // 32)
    if not text.isascii() and text != text.encode(errors="replace").decode():
        raise Unsupported("it gives text that is not valid Unicode")
    return text


def _key_text(work: Work, key: Any) -> str:
    if type(key) is str:
        return _storable(work, key)
    form = for_a_tool(work, key)
    if type(form) is list:
        return ",".join(map(values.as_text, form))
    return "None" if form is None else form if type(form) is str else json.dumps(form)


def _split_leaf(work: Work, value: Any, is_for_a_step: bool) -> tuple[Any, Shape]:
    from pydantic_core import to_jsonable_python

    kind = type(value)
    if kind in _LEAVES:
        return to_jsonable_python(value), _LEAVES[kind]
    if isinstance(value, enum.Enum):
        return as_it_is(work, value.value), shape_of_enum(kind)
    if kind is Opaque:
        return as_it_is(work, value.form), "opaque"
    if not is_for_a_step:
        if kind is range:
            work.spend(len(value))
            return list(value), "range"
        raise Unsupported(f"JSON has no {value if kind is float else 'value of the type ' + kind.__name__}")
    if kind is float:
        return repr(value), "float"
    if kind is range:
        return [value.start, value.stop, value.step], "range"
    if kind is timezone:
        return value.utcoffset(None).total_seconds(), "timezone"
    if kind is Caught:
        return {"types": list(value.types), "message": _storable(work, value.message)}, "error"
    if kind is Pattern or kind is Match:
        return as_it_is(work, vars(value)), kind.__name__.lower()
    if value is UNSET:
        return "unset", "unset"
    raise Unsupported(f"a value of the type {kind.__name__} cannot be kept for a later step; put list() round it")


def shape_of_enum(kind: type[enum.Enum]) -> Shape:
    bases = (*_ENUM_BASES.values(), str, int, enum.Enum)
    base = next(base.__name__ for base in bases if issubclass(kind, base))
    return ["enum", kind.__name__, base, {name: member.value for name, member in kind.__members__.items()}]


@lru_cache(maxsize=1024)
def _enum(definition: str) -> Any:
    name, base, members = json.loads(definition)
    if base in _ENUM_BASES:
        return _ENUM_BASES[base](name, members)
    return enum.Enum(name, members, type={"str": str, "int": int}.get(base))


@cache
def _durations() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(timedelta)


def within_limits(value: Any) -> Any:
    kind = type(value)
    is_a_large_decimal = kind is Decimal and max(abs(value.adjusted()), len(value.as_tuple().digits)) > MAX_BITS // 4
    if is_a_large_decimal or (kind is int and value.bit_length() > MAX_BITS):
        raise TooMuchWork(f"it needs a number of more than {MAX_BITS:,} bits")
    if kind is complex:
        raise Unsupported("it gives a complex number")
    return value


def _decimal(form: Any) -> Any:
    return within_limits(Decimal(repr(form) if type(form) is float else form))


_READERS: dict[str, Callable[[Any], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "timedelta": lambda form: _durations().validate_python(form),
    "timezone": lambda seconds: timezone(timedelta(seconds=seconds)),
    "decimal": _decimal,
    "float": float,
    "int": lambda form: within_limits(int(form)),
    "range": lambda form: range(*form)[: MAX_WORK + 1],
    "error": lambda form: Caught([str(name) for name in form["types"]] or ["Exception"], str(form["message"])),
    "unset": lambda _: UNSET,
    "opaque": Opaque,
    "pattern": lambda form: Pattern(str(form["text"]), int(form["flags"])),
    "match": lambda form: Match(**form),
}

# Each item of a loop may read one large value, and rebuilding it each time would cost the square of its size.
_LARGE = 20
_recent: deque[tuple[Any, Shape, Any]] = deque(maxlen=8)


def typed(form: Any, shape: Shape) -> Any:
    """The value is shared, and must not be changed."""
    for earlier_form, earlier_shape, value in list(_recent):
        if earlier_form is form and (earlier_shape is shape or earlier_shape == shape):
            return value
    try:
        value = _typed(form, shape)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise Unsupported("a value does not fit the type that its tool or its input declares") from None
    if type(form) in (list, dict) and len(form) > _LARGE:
        _recent.append((form, shape, value))
    return value


def _typed(form: Any, shape: Shape) -> Any:
    if shape is None or form is None:
        return form
    if type(shape) is str:
        return _READERS[shape](form)
    if type(shape) is dict:
        return {key: _typed(field, shape.get(key)) for key, field in form.items()}
    kind, *parts = shape
    if kind in _SEQUENCES:
        shapes = parts * len(form) if len(parts) == 1 else parts
        return _SEQUENCES[kind](_typed(item, each) for item, each in zip(form, shapes, strict=True))
    if kind == "object":
        return {_typed(key, parts[0]): _typed(field, parts[1]) for key, field in form.items()}
    if kind == "enum":
        return _enum(json.dumps(parts))(form)
    pairs, (name, _, factory) = dict(_typed(form, parts[1])), parts[0].partition(" ")
    return defaultdict(FACTORIES[factory], pairs) if factory else Counter(pairs) if name == "Counter" else pairs
