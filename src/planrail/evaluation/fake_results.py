"""A stand-in for a result that nobody recorded: it follows the tool's schema, and is the same for the same call."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from planrail import values
from planrail.plans.conditions import ConditionError
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec

_DEEPEST = 8  # a schema may contain itself
_MAX_TRIES = 500


def made_up_result(name: str, returns: dict[str, Any], /, **arguments: Any) -> Any:
    return _made_up(Schema.of(returns), values.digest([name, arguments]), _DEEPEST, ())


def passing_result(spec: ToolSpec, arguments: dict[str, Any]) -> Any:
    """Makes up a result that also meets the tool's criteria, if the values that they mention lead to one."""
    text = " ".join(spec.success_criteria)
    quoted = [double or single for double, single in re.findall(r""""([^"]*)"|'([^']*)'""", text)]
    numbers = [
        values.loads(found) + off for found in re.findall(r"\b(?:0|[1-9]\d*)(?:\.\d+)?", text) for off in (-1, 0, 1)
    ]
    likely: list[Any] = [*quoted, *numbers, *arguments.values(), True, False, "", [], None]
    if not spec.criteria:
        return made_up_result(spec.name, spec.returns, **arguments)
    for attempt in range(_MAX_TRIES):
        result = _made_up(spec.gives, values.digest([spec.name, arguments, attempt]), _DEEPEST, likely)
        variables = {"result": result, "arguments": arguments}
        with contextlib.suppress(ConditionError):
            if all(criterion.holds(variables) for criterion in spec.criteria) and spec.gives.validator.is_valid(result):
                return result
    return made_up_result(spec.name, spec.returns, **arguments)


def _made_up(schema: Schema, seed: str, depth: int, likely: Sequence[Any]) -> Any:
    number = int(seed[:6], 16)
    kinds = schema.types
    # One time in four it takes none of them, or no list would ever have an item.
    fitting = [value for value in likely if values.type_names.get(type(value)) in kinds] if seed[-1] > "3" else []
    if choices := schema.choices or fitting:
        return choices[number % len(choices)]
    if not depth and "null" in kinds:
        return None
    if schema.fields or kinds - {"null"} == {"object"}:
        fields = schema.fields if depth else {}
        return {name: _made_up(field, values.digest([seed, name]), depth - 1, likely) for name, field in fields.items()}
    if "string" in kinds:
        day = f"{2000 + number % 99}-01-{1 + number % 28:02}"
        return {"date": day, "date-time": f"{day}T00:00:00Z"}.get(schema.text_format, seed[:8])
    if "array" in kinds:
        item = schema.child(0) if depth else None
        return [_made_up(item, values.digest(seed) if likely else seed, depth - 1, likely)] if item else []
    if kinds & {"integer", "number"}:
        return next((limit for name in ("minimum", "maximum") if (limit := schema.get(name)) is not None), number)
    return bool(number % 2) if "boolean" in kinds else None
