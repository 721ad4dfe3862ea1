"""A stand-in for a result that nobody recorded: it follows the tool's schema, and is the same for the same call."""

from typing import Any

from planrail import values
from planrail.tools.schemas import Schema

_DEEPEST = 8  # a schema may contain itself


def made_up_result(name: str, returns: dict[str, Any], /, **arguments: Any) -> Any:
    return _made_up(Schema.of(returns), values.digest([name, arguments]), _DEEPEST)


def _made_up(schema: Schema, seed: str, depth: int) -> Any:
    number, kinds = int(seed[:6], 16), schema.types
    if choices := schema.choices:
        return choices[number % len(choices)]
    if not depth and "null" in kinds:
        return None
    if schema.fields or kinds - {"null"} == {"object"}:
        fields = schema.fields if depth else {}
        return {name: _made_up(field, values.digest([seed, name]), depth - 1) for name, field in fields.items()}
    if "string" in kinds:
        day = f"{2000 + number % 99}-01-{1 + number % 28:02}"
        return {"date": day, "date-time": f"{day}T00:00:00Z"}.get(schema.text_format, seed[:8])
    if "array" in kinds:
        return [_made_up(item, seed, depth - 1)] if depth and (item := schema.child(0)) else []
    if kinds & {"integer", "number"}:
        return next((limit for name in ("minimum", "maximum") if (limit := schema.get(name)) is not None), number)
    return bool(number % 2) if "boolean" in kinds else None
