"""Python's operators, iteration and formatting. Each pays for its work before it does it."""

import ast
import enum
import operator
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta, timezone
from decimal import Decimal
from typing import Any

from planrail import values
from planrail.plans.cel.functions import MAX_WORK, TooMuchWork, Work
from planrail.plans.python.failures import Caught, Unsupported
from planrail.plans.python.stored import MAX_BITS, Opaque, in_order, within_limits

CHARACTERS_FOR_ONE = 50  # characters, or items that are only copied, that count as one operation
_WIDEST_FORMAT = 10_000
VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
CONTAINERS: tuple[type, ...] = (list, tuple, set, dict, *VIEWS)
_SIZED: tuple[type, ...] = (str, *CONTAINERS)
_PRINTABLE = (str, int, float, type(None), date, timedelta, timezone, Decimal, enum.Enum, range)

ARITHMETIC: dict[type, tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]] = {
    ast.Add: (operator.add, operator.iadd),
    ast.Sub: (operator.sub, operator.isub),
    ast.Mult: (operator.mul, operator.imul),
    ast.Div: (operator.truediv, operator.itruediv),
    ast.FloorDiv: (operator.floordiv, operator.ifloordiv),
    ast.Mod: (operator.mod, operator.imod),
    ast.Pow: (operator.pow, operator.ipow),
    ast.BitOr: (operator.or_, operator.ior),
    ast.BitAnd: (operator.and_, operator.iand),
    ast.BitXor: (operator.xor, operator.ixor),
}
UNARY: dict[type, Callable[[Any], Any]] = {ast.Not: operator.not_, ast.USub: operator.neg, ast.UAdd: operator.pos}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def weigh(work: Work, value: Any, depth: int = 0) -> Any:
    """Pays for going through all of a value, as comparing or hashing it may. Its parts can repeat without limit."""
    if isinstance(value, str):
        work.spend(len(value) // (CHARACTERS_FOR_ONE * 20))
    elif isinstance(value, CONTAINERS):
        if depth >= values.MAX_DEPTH:
            raise Unsupported("a value is nested too deep, or contains itself")
        parts: Any = value
        work.spend(1 + len(parts) // 2)
        for part in (*parts, *parts.values()) if isinstance(parts, dict) else parts:
            weigh(work, part, depth + 1)
    elif type(value) is int and value.bit_length() > 60:  # many of these can have one hash
        work.spend(100)
    return value


def iterate(work: Work, items: Any) -> Iterator[Any]:
    return _counted(work, iter(in_order(weigh(work, items)) if type(items) is set else items))


def _counted(work: Work, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        work.spend(1)
        yield item


def to_add(work: Work, items: Any) -> Any:
    """A generator may read the list that it is being added to, so it stays lazy."""
    return iterate(work, items) if isinstance(items, Iterator) else list(iterate(work, items))


def arithmetic(work: Work, kind: type, left: Any, right: Any, *, in_place: bool = False) -> Any:
    if type(left) is Opaque or type(right) is Opaque:
        raise Unsupported("it uses a value whose type a plan can only pass on to a tool")
    if kind is ast.Mod and isinstance(left, str):
        return _percent(work, left, right)
    if kind is ast.Pow and isinstance(left, int) and isinstance(right, int) and abs(left) > 1:
        within_limits(1 << min(max((left.bit_length() - 1) * right - 1, 0), MAX_BITS))
    elif kind is ast.Mult:
        for items, times in ((left, right), (right, left)):
            if isinstance(items, str | list | tuple) and isinstance(times, int):
                work.spend(_copying(items) * max(times, 0) // CHARACTERS_FOR_ONE)
    elif in_place and kind is ast.Add and type(left) is list:
        right = to_add(work, right)
    elif isinstance(left, str | list | tuple) and isinstance(right, str | list | tuple):
        work.spend((_copying(left) + _copying(right)) // CHARACTERS_FOR_ONE)
    elif isinstance(left, CONTAINERS) or isinstance(right, CONTAINERS):
        right = list(iterate(work, right)) if isinstance(right, Iterator) else right
        weigh(work, right if in_place else (left, right))
    return within_limits(ARITHMETIC[kind][in_place](left, right))


def _copying(items: Sequence[Any]) -> int:
    return len(items) * (1 if isinstance(items, str) else 5)


def compare(work: Work, kind: type, left: Any, right: Any) -> Any:
    if kind is ast.Is or kind is ast.IsNot:
        if not any(it is None or isinstance(it, bool | enum.Enum) for it in (left, right)):
            raise Unsupported("`is` compares only with None, True, False or an enum's member; write ==")
        return (left is right) == (kind is ast.Is)
    if kind is ast.In or kind is ast.NotIn:
        return contains(work, right, left) == (kind is ast.In)
    if isinstance(left, _SIZED) and isinstance(right, _SIZED):
        weigh(work, min(left, right, key=operator.length_hint))
    return _COMPARISONS[kind](left, right)


def contains(work: Work, container: Any, value: Any) -> bool:
    if isinstance(container, Iterator):
        return any(compare(work, ast.Eq, item, value) for item in iterate(work, container))
    pay_for_search(work, container, value)
    return value in container


def pay_for_search(work: Work, container: Any, value: Any) -> None:
    before = work.left
    weigh(work, value)
    if isinstance(container, str):
        work.spend(len(container) // (CHARACTERS_FOR_ONE * 20))
    elif isinstance(container, list | tuple | range | VIEWS[1]):
        work.spend(operator.length_hint(container) * (1 + before - work.left) // CHARACTERS_FOR_ONE)


# Text


def as_str(work: Work, value: Any) -> str:
    return str(value) if isinstance(value, (*_PRINTABLE, Caught)) else as_repr(work, value)


def as_repr(work: Work, value: Any) -> str:
    return _repr(work, weigh(work, value))


def _repr(work: Work, value: Any) -> str:
    kind = type(value)
    if kind is dict:
        return "{" + ", ".join(f"{_repr(work, key)}: {_repr(work, it)}" for key, it in value.items()) + "}"
    if kind is Caught:  # as for one that was given only its text
        shown = value.message if "KeyError" in value.types or not value.message else _repr(work, value.message)
        return f"{value.types[0]}({shown})"
    if kind is Counter:
        return f"Counter({_repr(work, dict(value.most_common())) if value else ''})"
    if kind is list or kind is tuple or (kind is set and value):
        items = ", ".join(_repr(work, it) for it in (in_order(value) if kind is set else value))
        if kind is tuple:
            return f"({items},)" if len(value) == 1 else f"({items})"
        return f"[{items}]" if kind is list else f"{{{items}}}"
    if not (kind is set or isinstance(value, _PRINTABLE)):
        raise Unsupported(f"a value of the type {kind.__name__} has no repr in a plan")
    work.spend(len(text := repr(value)) // CHARACTERS_FOR_ONE)
    return text


def formatted(work: Work, value: Any, spec: str = "") -> str:
    if not isinstance(spec, str):
        raise TypeError(f"format() argument 2 must be str, not {type(spec).__name__}")
    if not spec:
        text = as_str(work, value)
    else:
        _require_narrow(work, spec)
        if isinstance(value, date) and re.search(r"%[-_0^#\d]*s", spec.replace("%%", "")):
            raise Unsupported("%s would depend on the machine's time zone; use timestamp()")
        text = format(value, spec) if type(value) is not Opaque else as_repr(work, value)
    work.spend(len(text) // CHARACTERS_FOR_ONE)
    return text


def _require_narrow(work: Work, spec: str) -> None:
    for width in re.findall(r"\d+", spec):
        if len(width) > 20 or int(width) > _WIDEST_FORMAT:
            raise TooMuchWork(f"a format is wider than {_WIDEST_FORMAT:,} characters")
        work.spend(int(width) // CHARACTERS_FOR_ONE)
    work.spend(len(spec) // 5)


def converted(work: Work, value: Any, conversion: str | None) -> Any:
    if conversion is None:
        return value
    if conversion not in "sra":
        raise ValueError(f"Unknown conversion specifier {conversion}")
    text = as_str(work, value) if conversion == "s" else as_repr(work, value)
    return text.encode("ascii", "backslashreplace").decode() if conversion == "a" else text


def _percent(work: Work, template: str, given: Any) -> Any:
    parts = list(given.values()) if isinstance(given, dict) else given if type(given) is tuple else [given]
    fields = re.findall(r"%(?:\([^)]{0,200}\))?([-#0 +*.\d]*)", template)
    if not all(isinstance(part, (*_PRINTABLE, Caught)) for part in parts) or any("*" in it for it in fields):
        raise Unsupported("% takes only single values and fixed widths in a plan; write an f-string")
    _require_narrow(work, " ".join(fields))
    longest = max((len(str(part)) for part in parts), default=0)
    work.spend((len(template) + len(fields) * longest) // CHARACTERS_FOR_ONE)
    return template % given


class Formatter(string.Formatter):
    """For `str.format`, whose own fields could reach any attribute."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if "." in field_name or "[" in field_name:
            raise Unsupported("format() takes only plain names and numbers in a plan; write an f-string")
        self._work.spend(2)
        if field_name.isdecimal() and int(field_name) >= len(args):
            raise IndexError(f"Replacement index {field_name} out of range for positional args tuple")
        return super().get_field(field_name, args, kwargs)

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return converted(self._work, value, conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        return formatted(self._work, value, format_spec)


def bounded_range(work: Work, *bounds: Any) -> range:
    if (made := range(*bounds))[MAX_WORK:]:
        raise TooMuchWork(f"a range has more than {MAX_WORK:,} numbers")
    return made
