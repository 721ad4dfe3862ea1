"""The functions and constants that a Python expression can name. Each function takes the work that is left first."""

import ast
import decimal
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from planrail import values
from planrail.errors import class_names
from planrail.plans.cel.functions import Work
from planrail.plans.python import operations, patterns, standard_library, stored
from planrail.plans.python.failures import EXCEPTIONS, Caught, Raised, Unsupported
from planrail.plans.python.operations import CHARACTERS_FOR_ONE, iterate, weigh

Function = Callable[..., Any]
TESTABLE_TYPES: dict[str, type] = {it.__name__: it for it in (str, int, float, bool, list, tuple, set, dict)}


def _direct(function: Function) -> Function:
    """For one whose cost is at most that of reading its arguments."""

    def apply(work: Work, /, *given: Any, **named: Any) -> Any:
        work.spend(2 + sum(len(it) for it in given if isinstance(it, str)) // CHARACTERS_FOR_ONE)
        for value in given:
            if type(value) is stored.Opaque:
                bool(value)
        return function(*given, **named)

    return apply


def _over_items(function: Function) -> Function:
    def apply(work: Work, /, *given: Any, **named: Any) -> Any:
        return function(*(iterate(work, it) for it in given[:1]), *given[1:], **named)

    return apply


def _weighed(work: Work, items: Any) -> Iterator[Any]:
    return (weigh(work, item) for item in iterate(work, items))


def key_of(work: Work, key: Function | None) -> Function:
    """Sorting compares each key several times."""
    return lambda item: weigh(work, item if key is None else key(item))


def _sorted(work: Work, items: Any, /, *, key: Function | None = None, reverse: Any = False) -> list[Any]:
    return sorted(iterate(work, items), key=key_of(work, key), reverse=reverse)


def _extreme(choose: Function, work: Work, /, *given: Any, key: Function | None = None, **default: Any) -> Any:
    among = [iterate(work, given[0])] if len(given) == 1 else given
    return choose(*among, key=key_of(work, key), **default)


def _sum(work: Work, items: Any, /, start: Any = 0) -> Any:
    def paid_for(items: Any) -> Iterator[Any]:
        size = len(start) if isinstance(start, list | tuple) else 0
        for item in iterate(work, items):
            size += len(item) if isinstance(item, list | tuple) else 0
            work.spend(size // 10)
            yield weigh(work, item) if isinstance(item, dict) else item

    return sum(paid_for(items), start)


def _round(work: Work, number: Any, ndigits: Any = None) -> Any:
    if isinstance(ndigits, int) and abs(ndigits) > 400:
        raise Unsupported("round() takes at most 400 digits in a plan")
    return round(number, ndigits)


def pairs_of(work: Work, source: Any) -> Iterator[Any]:
    for pair in iterate(work, source.items() if isinstance(source, Mapping) else source):
        pair = list(iterate(work, pair)) if isinstance(pair, set | Iterator) else pair
        if isinstance(pair, list | tuple) and pair:
            weigh(work, pair[0])
        yield pair


def _dict(work: Work, source: Any = (), /, **named: Any) -> dict[Any, Any]:
    return dict(pairs_of(work, source), **named)


def counted_items(work: Work, source: Any) -> Any:
    return dict(pairs_of(work, source)) if isinstance(source, Mapping) else _weighed(work, source)


def _zip(work: Work, /, *sources: Any, strict: Any = False) -> Iterator[Any]:
    return zip(*(iterate(work, it) for it in sources), strict=strict)


def _next(work: Work, items: Any, /, *default: Any) -> Any:
    return next(items, *default)


def _json_text(work: Work, value: Any, /, **options: Any) -> str:
    if options.keys() - {"indent", "sort_keys", "ensure_ascii", "separators", "default"}:
        raise Unsupported("json.dumps takes indent, sort_keys, ensure_ascii, separators and default in a plan")
    indent = weigh(work, options).get("indent")
    if len(str(options.get("separators"))) + (indent if isinstance(indent, int) else len(str(indent))) > 50:
        raise Unsupported("json.dumps has too wide an indent or separator")
    parts = []
    for part in json.JSONEncoder(**options).iterencode(weigh(work, value)):
        work.spend(1 + len(part) // CHARACTERS_FOR_ONE)
        parts.append(part)
    return "".join(parts)


def _from_json(work: Work, text: Any, /) -> Any:
    work.spend(len(text) // 10 if isinstance(text, str) else 0)
    return weigh(work, json.loads(text, parse_int=lambda digits: stored.within_limits(int(digits))))


def _statistic(name: str, work: Work, items: Any, /) -> Any:
    import statistics

    numbers = list(_weighed(work, items))
    work.spend(len(numbers) * 5)
    return getattr(statistics, name)(numbers)


def _from_timestamp(work: Work, seconds: Any, /, tz: Any = None) -> datetime:
    if tz is None:
        raise Unsupported("a time with no zone would depend on the machine; write fromtimestamp(seconds, UTC)")
    return datetime.fromtimestamp(seconds, tz)


def _copy(work: Work, value: Any, depth: int = 0) -> Any:
    """Of all that could be changed in place."""
    kind = type(value)
    if not isinstance(value, list | tuple | set | dict):
        return value
    work.spend(1 + len(value) // 4)
    if depth >= values.MAX_DEPTH:
        raise Unsupported("a value is nested too deep, or contains itself")
    if not isinstance(value, dict):
        return kind(_copy(work, item, depth + 1) for item in value)
    made = value.copy()
    for key, item in value.items():
        made[key] = _copy(work, item, depth + 1)
    return made


def _exactly(work: Work, value: Any, *kinds: str) -> Any:
    """For a field of a pydantic model, which would convert or refuse anything else."""
    if (own := type(value).__name__) in kinds:
        return value
    if own == "int" and kinds[0] in ("float", "Decimal"):
        return float(value) if kinds[0] == "float" else Decimal(value)
    raise Unsupported(f"a model's field is given {own}, which is not its type; convert it first")


def _member(work: Work, value: Any, shape: Any) -> Any:
    first = next(iter(weigh(work, shape)[3].values()))
    return type(stored.typed(first, shape))(weigh(work, value))


def bound(work: Work, value: Any, name: str) -> Any:
    if value is stored.UNSET:
        raise UnboundLocalError(f"cannot access local variable '{name}' where it is not associated with a value")
    return value


def _printable(work: Work, value: Any) -> str:
    """A line for the log need not be exact, and must not stop the run."""
    try:
        return operations.as_str(work, value)
    except Unsupported:
        return f"<{type(value).__name__}>"


def _log_line(work: Work, message: Any, *given: Any) -> str:
    """As in `logging`, arguments that do not fit the message raise nothing."""
    text = _printable(work, message)
    parts = tuple(it if isinstance(it, int | float | Decimal) else _printable(work, it) for it in given)
    try:
        return operations.arithmetic(work, ast.Mod, text, parts) if parts else text
    except (TypeError, ValueError, OverflowError, Unsupported):
        return " ".join([text, *map(str, parts)])


def _last_set(work: Work, found: Any) -> Any:
    return next((value for value in reversed(list(iterate(work, found))) if value is not stored.UNSET), stored.UNSET)


def _exception(work: Work, types: Any, /, *given: Any) -> Caught:
    """`types` names the class, and then its bases as far as one of Python's own."""
    names = [types] if isinstance(types, str) else [operations.as_str(work, name) for name in iterate(work, types)]
    names += class_names(EXCEPTIONS.get(names[-1], Exception))
    is_quoted = "KeyError" in names or len(given) > 1
    shown = given[0] if len(given) == 1 else given
    message = "" if not given else (operations.as_repr if is_quoted else operations.as_str)(work, shown)
    return Caught(list(dict.fromkeys(names)), message)


def _as_caught(value: Any) -> Caught:
    if type(value) is not Caught:
        raise Raised(Caught(class_names(TypeError), "exceptions must derive from BaseException"))
    return value


def _is_instance(work: Work, value: Any, *names: str) -> bool:
    if type(value) is Caught:
        return any(name in value.types for name in names)
    return isinstance(value, tuple(TESTABLE_TYPES[name] for name in names if name in TESTABLE_TYPES))


def _field_or_none(work: Work, value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else field(value, name)


_FIELDS: tuple[tuple[type, frozenset[str]], ...] = (
    (datetime, frozenset({"year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo"})),
    (date, frozenset({"year", "month", "day"})),
    (timedelta, frozenset({"days", "seconds", "microseconds"})),
    (Enum, frozenset({"name", "value"})),
)


def field(value: Any, name: str) -> Any:
    """A record is a dict, so its fields are its keys."""
    if isinstance(value, dict):
        if name in value:
            return value[name]
    elif any(isinstance(value, kind) and name in names for kind, names in _FIELDS):
        return getattr(value, name)
    elif type(value) in (Caught, stored.Opaque) or hasattr(value, name):
        raise Unsupported(f'a plan cannot read "{name}" of this value')
    raise AttributeError(f"'{type(value).__name__}' object has no attribute '{name}'")


def raised(value: Any) -> Raised:
    return Raised(_as_caught(value))


# Those that a plan's source may name, as the expression spells them.
LIBRARY: dict[str, Function] = {
    **{it.__name__: _direct(it) for it in (len, abs, int, float, bool, divmod, ord, chr)},
    **{it.__name__: _direct(it) for it in (datetime, date, timedelta, timezone, Decimal)},
    **{it.__name__: _over_items(it) for it in (list, tuple, any, all, enumerate)},
    **{f"math.{it.__name__}": _direct(it) for it in (math.ceil, math.floor, math.trunc, math.sqrt, math.isclose)},
    **{f"statistics.{name}": partial(_statistic, name) for name in ("mean", "fmean", "median")},
    "str": lambda work, value="", /: operations.as_str(work, value),
    "repr": operations.as_repr,
    "ascii": lambda work, value, /: operations.converted(work, value, "a"),
    "format": operations.formatted,
    "round": _round,
    "range": operations.bounded_range,
    "set": lambda work, items=(), /: set(_weighed(work, items)),
    "dict": _dict,
    "dict.fromkeys": lambda work, keys, value=None, /: dict.fromkeys(_weighed(work, keys), value),
    "Counter": lambda work, source=(), /, **named: Counter(counted_items(work, source), **named),
    "sorted": _sorted,
    "reversed": lambda work, items, /: iterate(work, reversed(items)),
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "sum": _sum,
    "zip": _zip,
    "iter": iterate,
    "next": _next,
    **{f"re.{name}": partial(patterns.apply, name) for name in patterns.APPLICATIONS},
    **standard_library.LAZY,
    **standard_library.OF_TEXT,
    "re.compile": patterns.compiled,
    "re.escape": _direct(re.escape),
    "json.dumps": _json_text,
    "json.loads": _from_json,
    "datetime.fromisoformat": _direct(datetime.fromisoformat),
    "datetime.fromtimestamp": _from_timestamp,
    "datetime.strptime": _direct(datetime.strptime),
    "date.fromisoformat": _direct(date.fromisoformat),
}
# Those that only the compiler writes.
OWN: dict[str, Function] = {
    "dump": stored.dump,
    "as_json": stored.for_a_tool,
    "load": lambda work, form: stored.load(form),
    "typed": lambda work, form, shape: stored.typed(form, weigh(work, shape)),
    "each": lambda work, items: [stored.dump(work, item) for item in iterate(work, items)],
    "copy": _copy,
    "member": _member,
    "exactly": _exactly,
    "printable": _printable,
    "log_line": _log_line,
    "record": lambda work, fields: fields,
    "optional": _field_or_none,
    "unset": lambda work: stored.UNSET,
    "bound": bound,
    "last_set": _last_set,
    "exception": _exception,
    "class_of": lambda work, error: _as_caught(error).types[0],
    "isinstance": _is_instance,
    "defaultdict": lambda work, factory: defaultdict(stored.FACTORIES[factory]),
}
FUNCTIONS = LIBRARY | OWN
CONSTANTS: dict[str, Any] = {
    "UTC": UTC,
    **{name: it for name, it in vars(decimal).items() if name.startswith("ROUND_")},
}
# Only what these give is sure to be new, and so may be changed.
MAKE_A_CONTAINER = frozenset(
    {"list", "sorted", "set", "dict", "dict.fromkeys", "Counter", "defaultdict", "re.findall", "re.split"}
)
