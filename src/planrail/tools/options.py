"""The options that `@tool` and configuration share, and the rules that they must keep."""

import importlib
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from planrail.documents.shapes import Shape
from planrail.errors import InputError, describe
from planrail.plans.conditions import TOOL_CRITERIA, ConditionError, compile_condition
from planrail.plans.definitions import ASK
from planrail.plans.document import Name, Names, Seconds
from planrail.plans.facts import parse_fact, placeholders
from planrail.text import printable, suggest
from planrail.tools.bound import with_bound_values
from planrail.tools.failures import ReportedFailure
from planrail.tools.spec import Risk, ToolSpec


def imported(value: Any) -> Any:
    """Imports a hook or an exception type that configuration names as "module:name"."""
    if not isinstance(value, str):
        return value
    module, _, name = value.rpartition(":")
    try:
        return getattr(importlib.import_module(module or "builtins"), name)
    except Exception as error:
        raise ValueError(f'Cannot import "{value}": {describe(error)}. Write it as "module:name".') from None


def _error_types(value: Any) -> Any:
    """Reads `clean_errors`, where `true` stands for the errors that an MCP server reports."""
    if isinstance(value, bool):
        return [ReportedFailure] if value else []
    return [value] if isinstance(value, str | type) else value


Hook = Annotated[Callable[..., Any], BeforeValidator(imported)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ErrorTypes = Annotated[
    tuple[Annotated[type[BaseException], BeforeValidator(imported)], ...],
    BeforeValidator(_error_types),
]


class Options(Shape):
    """A tool's options. Each is None where it was not set, so that configuration can be laid over a tool's own."""

    name: str | None = None
    description: str | None = None
    version: Name | None = None
    risk: Risk | None = None
    idempotent: bool | None = None
    preconditions: Names | None = None
    effects: Names | None = None
    success_criteria: Names | None = None
    reads: Names | None = None
    writes: Names | None = None
    on_conflict: Literal["refuse", "lock", "retry"] | None = None
    reconcile: Hook | None = None
    once: str | None = None
    on_repeat: Literal["fail", "skip"] | None = None
    compensate: Hook | None = None
    retries: int | None = Field(default=None, ge=0)
    timeout: Seconds | None = None
    clean_errors: ErrorTypes | None = None
    cost: NonNegative | None = None
    duration: NonNegative | None = None
    permissions: Names | None = None
    untrusted: bool | None = None
    sensitive: bool | None = None
    outbound: bool | None = None
    queue: str | None = None
    returns: dict[str, Any] | None = None
    describe: str | Callable[..., Any] | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name in Options.model_fields if (value := getattr(self, name)) is not None}


def build_spec(parameters: dict[str, Any], options: Options, bound: Mapping[str, Any]) -> ToolSpec:
    given = options.given()
    given.pop("clean_errors", None)
    given["can_reconcile"] = bool(given.pop("reconcile", None))
    given["can_compensate"] = bool(given.pop("compensate", None))
    if callable(options.describe):
        given["can_describe"] = bool(given.pop("describe"))
    given.setdefault("idempotent", options.risk == "low")
    try:
        spec = ToolSpec.from_dict({**with_bound_values(given, bound), "parameters": parameters})
        _verify(spec)
    except InputError as error:
        raise InputError(f'Tool "{options.name}": {error.message}', error.hint) from None
    return spec


def _verify(spec: ToolSpec) -> None:
    if not re.fullmatch(r"[^\s<>]{1,200}", spec.name) or printable(spec.name) != spec.name or spec.name == ASK:
        raise InputError("that cannot be a name.", "Pass name=, with no spaces in it.")
    _ = spec.takes.validator, spec.gives.validator
    if "object" not in spec.takes.types:
        raise InputError("its parameters must be an object schema.", 'Write {"type": "object", "properties": {...}}.')
    if spec.queue is not None:
        require_queue_name(spec.queue)
    if spec.risk == "low" and (spec.writes or spec.once):
        raise InputError('it has "writes" or "once", but risk "low" says that it changes nothing.', "Raise its risk.")
    if spec.on_repeat == "skip" and not spec.once:
        raise InputError('it has "on_repeat", and no "once" key by which to tell a repeat.', 'Add once="NAME:{id}".')
    for name in (*spec.reads, *spec.writes):
        if not re.match(r"[A-Za-z][\w+.-]*:.", name):
            raise InputError(f'"{name}" is not a resource.', "Write scheme:name, as in file:{path} or service:api.")
    for fact in (*spec.preconditions, *spec.effects):
        parse_fact(fact)
    for pattern in (
        *spec.preconditions,
        *spec.effects,
        *spec.reads,
        *spec.writes,
        spec.once or "",
        spec.describe or "",
    ):
        require_parameters(pattern, spec)
    for text in spec.success_criteria:
        try:
            compile_condition(text, TOOL_CRITERIA)
        except ConditionError as error:
            raise InputError(f"`{text}` cannot be used: {error}.", "Write CEL over result and arguments.") from None


def require_queue_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise InputError(f'"{printable(name)}" cannot name a queue.', "Use up to 64 letters, digits, dots and hyphens.")


def require_parameters(pattern: str, spec: ToolSpec) -> None:
    for placeholder in placeholders(pattern):
        if spec.takes.child(placeholder) is None:
            hint = suggest(placeholder, spec.takes.fields, "Name one of the tool's parameters.")
            raise InputError(f'"{pattern}" names {{{placeholder}}}, which is not a parameter.', hint)
