"""What is asked of the CEL library."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

from planrail.text import shorten

_READERS = {datetime: "timestamp", timedelta: "duration"}  # the library takes no times as variables of any type
_NUMBER = r"(?:int|uint|double)"
# The library's check refuses to mix integers with doubles, or to choose between a value and null.
_ALLOWED_HERE = re.compile(
    rf"overload for '(?:_(?:[-+*/%]|[<>=!]=?)_|_\?_:_)' applied to '\((?:bool, )?{_NUMBER}, {_NUMBER}\)'"
    rf"|overload for '@in' applied to '\({_NUMBER}, list\({_NUMBER}\)\)'"
    r"|overload for '_\?_:_' applied to '\((?:bool|dyn), (?:null(?:_type)?, .*|.*, null(?:_type)?)\)'"
)


class ConditionError(ValueError):
    """An expression that does not compile, or that has no answer on these values."""


@cache
def _environment(variables: tuple[str, ...]) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings

    total = cel.Overload("sum_list", return_type=cel.Type.DOUBLE, parameters=[cel.Type.LIST], impl=sum)
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[ext_strings.ExtStrings(), ext_math.ExtMath(), ext_lists.ExtLists(), ext_bindings.ExtBindings()],
        functions=[cel.FunctionDecl("sum", [total])],
    )


@cache
def _parser() -> Any:
    """With no extensions, so that their macros stay calls."""
    from cel_expr_python import cel

    return cel.NewEnv()


def checked_kind(text: str, variables: tuple[str, ...]) -> str:
    """The type of the expression's value, in CEL's words."""
    try:
        return str(_environment(variables).compile(text).return_type().name())
    except RuntimeError as error:
        faults = [line for line in str(error).split("\n") if "ERROR: <input>" in line] or [str(error)]
        if fault := next((line for line in faults if not _ALLOWED_HERE.search(line)), None):
            raise ConditionError(_plain_words(fault)) from None
        return "DYN"


def parsed(text: str) -> bytes:
    """A `cel.expr.ParsedExpr`, in a `google.protobuf.Any`."""
    return bytes(_parser().compile(text, disable_check=True).serialize())


@lru_cache(maxsize=1024)
def _program(function: str, readers: tuple[str, ...] | None, is_method: bool) -> Any:
    names = tuple(f"a{number}" for number in range(len(readers or ())))
    read = [f"{reader}({name})" for reader, name in zip(readers or (), names, strict=True)]
    if readers is None:
        text = function
    elif is_method:
        text = f"{read[0]}.{function}({', '.join(read[1:])})"
    else:
        text = f"{function}({', '.join(read)})"
    return _environment(names).compile(text, disable_check=True)


def time_as_text(value: datetime | timedelta) -> str:
    """As `timestamp` or `duration` reads it back."""
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return f"{value.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"


def call(function: str, arguments: list[Any] | None, *, is_method: bool = False) -> Any:
    """With no arguments, not even an empty list, `function` names a constant such as a type."""
    readers = None if arguments is None else tuple(_READERS.get(type(value), "") for value in arguments)
    given = [time_as_text(value) if type(value) in _READERS else value for value in arguments or ()]
    try:
        outcome = _program(function, readers, is_method).eval(data={f"a{n}": value for n, value in enumerate(given)})
        kind, value = outcome.type().name(), outcome.plain_value()
    except (RuntimeError, ValueError, OverflowError) as error:
        raise ConditionError(_plain_words(str(error))) from None
    if kind == "ERROR":
        raise ConditionError(_plain_words(value))
    return bytes(value) if type(value) is bytearray else value


def _plain_words(message: str) -> str:
    noise = r"^([A-Z_]+: )?(ERROR: <input>:-?\d+:\d+: )?| \(in container ''\)| \[[A-Z_]+\]$"
    return shorten(re.sub(noise, "", message.split("\n")[0]), 200)
