"""Looks through partials, decorators and callable objects, at the function that a tool will call."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from planrail.errors import InputError
from planrail.tools.context import StepContext

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Bound:
    """What `functools.partial` has bound: every name, and the values that were given by keyword."""

    names: frozenset[str] = frozenset()
    keywords: dict[str, Any] = field(default_factory=dict)


def _partial_in(function: Any) -> "functools.partial[Any] | None":
    def is_the_end(inner: Any) -> bool:
        return isinstance(inner, functools.partial) or inspect.ismethod(inner) or hasattr(inner, "__signature__")

    inner = inspect.unwrap(function, stop=is_the_end)
    return inner if isinstance(inner, functools.partial) else None


def bound_by(function: Callable[..., Any]) -> Bound:
    if (partial := _partial_in(function)) is None:
        return Bound()
    inner = bound_by(partial.func)
    try:
        by_position = _filled_by_position(open_signature(partial.func), len(partial.args))
    except ValueError:  # a built-in function may have no signature
        by_position = []
    return Bound(inner.names | {*by_position, *partial.keywords}, inner.keywords | partial.keywords)


def open_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Returns the parameters that are left for a caller to give."""
    if (partial := _partial_in(function)) is None:
        return inspect.signature(function)
    signature = open_signature(partial.func)
    inner = bound_by(partial.func)
    try:
        signature.bind_partial(*partial.args, **{k: v for k, v in partial.keywords.items() if k not in inner.keywords})
    except TypeError as error:
        raise InputError(
            f"The partial does not fit {name_of(function)}: {error}.", "Bind only what it takes."
        ) from None
    filled = {*_filled_by_position(signature, len(partial.args)), *partial.keywords}
    return signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name not in filled or p.kind in _VARIADIC]
    )


def _filled_by_position(signature: inspect.Signature, count: int) -> list[str]:
    return [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL][:count]


def _innermost(function: Any) -> Any:
    while True:
        if isinstance(function, functools.partial):
            function = function.func
        elif (inner := inspect.unwrap(function, stop=lambda f: isinstance(f, functools.partial))) is not function:
            function = inner
        else:
            return function


def type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Returns the annotations, less those of bound parameters, which may name types that are never imported."""
    target = _innermost(function)
    target = target if inspect.isroutine(target) else type(target).__call__
    try:
        if not (bound := bound_by(function).names):
            return typing.get_type_hints(target, include_extras=True)
        left = {name: hint for name, hint in getattr(target, "__annotations__", {}).items() if name not in bound}
        scope = getattr(inspect.unwrap(target), "__globals__", {})
        return typing.get_type_hints(SimpleNamespace(__annotations__=left), scope, include_extras=True)
    except NameError as error:
        raise InputError(
            f"Cannot read the annotations of {name_of(function)}: {error}.",
            "Define or import that type at the top level of the module, above the function.",
        ) from None


def context_parameter(function: Callable[..., Any]) -> str | None:
    hints = type_hints(function).items()
    return next((name for name, hint in hints if hint is StepContext or StepContext in typing.get_args(hint)), None)


def name_of(function: Any) -> str:
    """A function's name. A partial has its function's, and an object has its class's, in snake case."""
    if isinstance(name := getattr(function, "__name__", None), str):
        return name
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(function).__name__).lower()


def docstrings(function: Any) -> list[str]:
    """Lists a callable's docstrings, best first: an object has its class's and that of `__call__`."""
    if isinstance(function, functools.partial):
        own = vars(function).get("__doc__")
        return [inspect.cleandoc(own)] if own and own != functools.partial.__doc__ else docstrings(function.func)
    text = inspect.getdoc(function) or ""
    if text == inspect.getdoc(functools.partial) and hasattr(function, "__wrapped__"):
        return docstrings(function.__wrapped__)
    call = type(function).__call__
    if not inspect.isfunction(call) or hasattr(function, "__wrapped__"):
        return [text]
    is_generated = text.startswith(f"{type(function).__name__}(")  # a dataclass's lists its defaults
    return ["" if is_generated else text, inspect.cleandoc(call.__doc__ or "")]
