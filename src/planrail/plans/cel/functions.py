"""Operators, and the functions that differ from the library's or would have to copy a large value into it."""

import math
import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any

from planrail import values
from planrail.plans.cel import library
from planrail.plans.cel.library import ConditionError
from planrail.text import brief

MAX_WORK = 2_000_000
_CHARACTERS_FOR_ONE = 100  # characters, or items that are only copied or compared as text, that count as one operation
_LIBRARY_CALL = 10
_NUMBERS = (int, float)
_TIMES = (datetime, timedelta)
_TAKE_DOUBLES = [f"math.{name}" for name in ("round", "floor", "ceil", "trunc", "isNaN", "isInf", "isFinite")]
_TAKE_INTEGERS = ("timestamp", "substring", "charAt", "indexOf", "lastIndexOf", "split", "replace")
_KINDS = {
    bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes", list: "list", dict: "map",
    type(None): "null", datetime: "timestamp", timedelta: "duration",
}  # fmt: skip
_TYPE_NAMES = _KINDS | {
    type(None): "null_type",
    datetime: "type(timestamp(0))",
    timedelta: "type(duration('0s'))",
}


class TooMuchWork(ConditionError):
    """Unlike another error, it is not made good by the other side of `&&` or `||`."""


class Work:
    """What one evaluation may still do."""

    __slots__ = ("left",)

    def __init__(self) -> None:
        self.left = MAX_WORK

    @property
    def spent(self) -> int:
        return MAX_WORK - self.left

    def spend(self, operations: int) -> None:
        self.left -= operations
        if self.left < 0:
            raise TooMuchWork(f"it needs more than {MAX_WORK:,} operations")


def misfit(what: str, *given: Any) -> ConditionError:
    kinds = " and ".join(_KINDS.get(type(value), "type") for value in given)
    return ConditionError(f"{what} does not apply to {kinds}")


def equal(work: Work, first: Any, second: Any) -> bool:
    kind = type(first)
    if kind is not type(second):
        return kind in _NUMBERS and type(second) in _NUMBERS and first == second
    if kind is not list and kind is not dict:
        return bool(first == second)
    if len(first) != len(second):
        return False
    work.spend(len(first))
    if kind is list:
        return all(map(partial(equal, work), first, second))
    return all(key in second and equal(work, value, second[key]) for key, value in first.items())


def _are_ordered(first: Any, second: Any) -> bool:
    kind = type(first)
    if kind in _NUMBERS:
        return type(second) in _NUMBERS
    return kind is type(second) and kind in (str, bytes, bool, datetime, timedelta)


def _comparison(symbol: str, compare: Callable[[Any, Any], bool]) -> Callable[..., bool]:
    def apply(work: Work, first: Any, second: Any) -> bool:
        if not _are_ordered(first, second):
            raise misfit(symbol, first, second)
        return compare(first, second)

    return apply


def _divide(first: Any, second: Any) -> Any:
    if type(first) is type(second) is int:  # towards zero
        return abs(first) // abs(second) * (1 if (first < 0) == (second < 0) else -1)
    if second == 0:
        return math.nan if first == 0 or first != first else math.copysign(math.inf, first) * math.copysign(1, second)
    return first / second


def _remainder(first: Any, second: Any) -> Any:
    if type(first) is type(second) is int:
        return first - second * _divide(first, second)
    return math.fmod(first, second)


_ALSO_APPLIES_TO: dict[str, set[tuple[type, type]]] = {
    "+": {
        (str, str),
        (bytes, bytes),
        (list, list),
        (datetime, timedelta),
        (timedelta, datetime),
        (timedelta, timedelta),
    },
    "-": {(datetime, datetime), (datetime, timedelta), (timedelta, timedelta)},
}


def _arithmetic(symbol: str, operate: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    others = _ALSO_APPLIES_TO.get(symbol, set())

    def apply(work: Work, first: Any, second: Any) -> Any:
        if not (type(first) in _NUMBERS and type(second) in _NUMBERS):
            if (type(first), type(second)) not in others:
                raise misfit(symbol, first, second)
            if type(first) in (str, bytes, list):
                work.spend((len(first) + len(second)) // (10 if type(first) is list else _CHARACTERS_FOR_ONE))
        try:
            value = operate(first, second)
        except (ZeroDivisionError, ValueError):
            raise ConditionError("it divides by zero") from None
        except OverflowError:
            raise ConditionError(f"the result of {symbol} is out of range") from None
        if type(value) is int and not -(2**63) <= value < (2**63 if max(first, second) < 2**63 else 2**64):
            raise ConditionError(f"the result of {symbol} is an integer of more than 64 bits")
        return value

    return apply


def _negate(work: Work, value: Any) -> Any:
    if type(value) not in (*_NUMBERS, timedelta):
        raise misfit("-", value)
    return -value


def _not(work: Work, value: Any) -> bool:
    if type(value) is not bool:
        raise misfit("!", value)
    return not value


def _is_in(work: Work, value: Any, container: Any) -> bool:
    if type(container) is dict:
        if type(value) not in (str, int, float, bool):
            raise misfit("in", value, container)
        return value in container
    if type(container) is not list:
        raise misfit("in", value, container)
    if type(value) is str or (type(value) in _NUMBERS and value not in (0, 1)):  # Python takes those two for booleans
        work.spend(len(container) // _CHARACTERS_FOR_ONE)
        return value == value and value in container
    work.spend(len(container))
    return any(equal(work, value, item) for item in container)


def _whole(value: Any, what: str) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise ConditionError(f"{what} needs a whole number, and got {brief(value, 40)}")


def index(work: Work, container: Any, key: Any) -> Any:
    if type(container) is dict and type(key) in (str, int, float, bool):
        if key not in container:
            raise ConditionError(f"there is no field {brief(key, 60)}")
        return container[key]
    if type(container) is not list:
        raise misfit("[]", container, key)
    if not 0 <= (position := _whole(key, "an index")) < len(container):
        raise ConditionError(f"there is no item {position} in a list of {len(container)}")
    return container[position]


def _size(work: Work, value: Any) -> int:
    if type(value) not in (str, bytes, list, dict):
        raise misfit("size", value)
    return len(value)


def _listed(work: Work, value: Any, what: str) -> list[Any]:
    if type(value) is not list:
        raise misfit(what, value)
    work.spend(len(value))
    return value


def _sum(work: Work, items: Any) -> float:
    if any(type(item) not in (*_NUMBERS, bool) for item in _listed(work, items, "sum")):
        raise ConditionError("sum needs a list of numbers")
    try:
        if (total := sum(items)) == float(total):
            return float(total)
    except OverflowError:
        pass
    raise ConditionError("the sum is too large for a double to hold exactly")


def sorted_by(items: list[Any], keys: list[Any]) -> list[Any]:
    if odd := [key for key in keys if not _are_ordered(keys[0], key)][:1]:
        raise misfit("sorting", keys[0], odd[0])
    return [items[position] for position in sorted(range(len(keys)), key=keys.__getitem__)]


def _flatten(work: Work, items: Any, depth: Any = 1) -> list[Any]:
    flat = _listed(work, items, "flatten")
    for _ in range(min(_whole(depth, "flatten"), values.MAX_DEPTH)):
        work.spend(sum(len(item) if type(item) is list else 1 for item in flat))
        flat = [each for item in flat for each in (item if type(item) is list else [item])]
    return flat


def _distinct(work: Work, items: Any) -> list[Any]:
    first: dict[str, Any] = {}
    for item in _listed(work, items, "distinct"):
        first.setdefault(values.digest(as_json(work, item)), item)
    return list(first.values())


def _slice(work: Work, items: Any, start: Any, end: Any) -> list[Any]:
    """Unlike the library's, it takes an end past the list's, so that the first ten of three are three."""
    if not 0 <= (start := _whole(start, "slice")) <= (end := _whole(end, "slice")):
        raise ConditionError(f"slice cannot go from {start} to {end}")
    return _listed(work, items[start:end] if type(items) is list else items, "slice")


def _reverse(work: Work, value: Any) -> Any:
    return value[::-1] if type(value) is str else _listed(work, value, "reverse")[::-1]


def _range(work: Work, count: Any) -> list[int]:
    work.spend(max(_whole(count, "lists.range"), 0))
    return list(range(int(count)))


def _of_text(name: str, test: Callable[[str, str], bool]) -> Callable[..., bool]:
    def apply(work: Work, text: Any, part: Any) -> bool:
        if type(text) is not str or type(part) is not str:
            raise misfit(name, text, part)
        work.spend(len(text) // 10_000)
        return test(text, part)

    return apply


def _timestamp(work: Work, value: Any) -> Any:
    if type(value) is not str:
        return from_library(work, "timestamp", [value])
    work.spend(_LIBRARY_CALL)
    try:
        return _read_time("timestamp", f"{value}T00:00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", value) else value)
    except ConditionError:
        raise ConditionError(
            f'{brief(value, 60)} is not a date, or a time with its zone: "2025-01-31T09:30:00Z"'
        ) from None


def _duration(work: Work, value: Any) -> Any:
    if type(value) is not str:
        return from_library(work, "duration", [value])
    try:
        return _read_time("duration", value)
    except ConditionError:
        raise ConditionError(
            f'{brief(value, 60)} is not a duration in hours, minutes or seconds: "720h", "1m30s"'
        ) from None


@lru_cache(maxsize=256)
def _read_time(function: str, text: str) -> Any:
    return from_library(Work(), function, [text])


def from_library(work: Work, function: str, arguments: list[Any], is_method: bool = False) -> Any:
    work.spend(_LIBRARY_CALL)
    _require_fit(work, arguments, function)
    arguments = [_as_wanted(function, value) for value in arguments]
    if function in ("replace", "join") and type(arguments[0]) in (str, list):  # the result may be far larger
        pieces = (
            arguments[0].count(arguments[1]) if type(arguments[0]) is type(arguments[-1]) is str else len(arguments[0])
        )
        added = max((len(it) for it in arguments[1:] if type(it) is str), default=0)
        work.spend(pieces * added // _CHARACTERS_FOR_ONE)
    return library.call(function, arguments, is_method=is_method)


def _as_wanted(function: str, value: Any) -> Any:
    """JSON does not tell 2 from 2.0, and the library takes no times inside a list."""
    if type(value) is int and function in _TAKE_DOUBLES:
        return float(value)
    if type(value) is float and function in _TAKE_INTEGERS and value.is_integer() and abs(value) < 2**63:
        return int(value)
    if type(value) is list and function == "format":
        return [library.time_as_text(it) if type(it) in _TIMES else _as_wanted(function, it) for it in value]
    return value


def _require_fit(work: Work, value: Any, function: str) -> None:
    """The library cuts text short at a NUL, and has no larger integers."""
    kind = type(value)
    if kind is list or kind is dict:
        work.spend(len(value))
        for item in [*value, *value.values()] if kind is dict else value:
            _require_fit(work, item, function)
    elif kind is str:
        work.spend(len(value) // _CHARACTERS_FOR_ONE)
        if "\0" in value:
            raise ConditionError(f"{function} cannot take text that holds a NUL")
    elif kind is int and not -(2**63) <= value < 2**64:
        raise ConditionError(f"{function} cannot take an integer of more than 64 bits")


def as_json(work: Work, value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if kind is list or kind is dict:
        work.spend(1 + len(value) // 4)
        if depth >= values.MAX_DEPTH:
            raise ConditionError(f"its value is nested more than {values.MAX_DEPTH} deep")
        if kind is list:
            return [as_json(work, item, depth + 1) for item in value]
        if any(type(key) is not str for key in value):
            raise ConditionError("it gives a map with a key that is not text; use string()")
        return {key: as_json(work, item, depth + 1) for key, item in value.items()}
    if kind is datetime or kind is timedelta:
        return library.time_as_text(value)
    if kind is float and not math.isfinite(value):
        raise ConditionError("it gives a number that is not finite, as after a division by zero")
    if kind not in values.type_names:
        raise ConditionError(f"it gives a value of the kind {_KINDS.get(kind, 'type')}, which JSON does not have")
    work.spend(len(value) // 32 if kind is str else 0)
    return value


# Each takes the work that is left, and then its arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_==_": equal,
    "_!=_": lambda work, first, second: not equal(work, first, second),
    "_<_": _comparison("<", operator.lt),
    "_<=_": _comparison("<=", operator.le),
    "_>_": _comparison(">", operator.gt),
    "_>=_": _comparison(">=", operator.ge),
    "_+_": _arithmetic("+", operator.add),
    "_-_": _arithmetic("-", operator.sub),
    "_*_": _arithmetic("*", operator.mul),
    "_/_": _arithmetic("/", _divide),
    "_%_": _arithmetic("%", _remainder),
    "-_": _negate,
    "!_": _not,
    "@in": _is_in,
    "_[_]": index,
    "dyn": lambda work, value: value,
    "type": lambda work, value: library.call(_TYPE_NAMES.get(type(value), "type"), None),
    "size": _size,
    "sum": _sum,
    "sort": lambda work, items: sorted_by(_listed(work, items, "sort"), items),
    "flatten": _flatten,
    "distinct": _distinct,
    "slice": _slice,
    "reverse": _reverse,
    "lists.range": _range,
    "contains": _of_text("contains", operator.contains),
    "startsWith": _of_text("startsWith", str.startswith),
    "endsWith": _of_text("endsWith", str.endswith),
    "timestamp": _timestamp,
    "duration": _duration,
}
