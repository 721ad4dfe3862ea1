"""A caller's `output_type`. The journal keeps its JSON Schema, and only the caller's process has the type itself."""

from dataclasses import replace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from planrail import values
from planrail.core.events import Decided
from planrail.errors import InputError, PlanrailError, describe
from planrail.plans.references import build, parse


class OutputType:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema: dict[str, Any] = values.to_json(self._adapter.json_schema(), "The output_type's schema")
        except (PydanticUserError, TypeError) as error:
            problem = str(error).partition("\n")[0].partition(". ")[0]
            raise InputError(
                f"{kind!r} cannot be an output_type: {problem}.", "Give a pydantic model, a dataclass or a JSON type."
            ) from None

    def built(self, output: Any, run: str) -> Any:
        try:
            return self._adapter.validate_json(values.dumps(output))
        except ValidationError as error:
            message = f"The output of run {run} fits its type's schema, but not its validators: {_complaint(error)}."
            raise PlanrailError(
                message, "The output is stored. Ask for it again with no output_type.", code="bad_output"
            ) from None

    def checked(self, decided: Decided) -> Decided:
        """The model hears what the type's own validators say, as it does what the schema says."""
        if not (isinstance(decided.decision, dict) and decided.decision.get("decision") == "finish"):
            return decided
        try:
            self._adapter.validate_json(values.dumps(build(parse(decided.decision.get("output")), str)))
        except Exception as error:  # whatever a validator raises, the reply has been paid for
            reason = f"The answer is not of the type asked for: {_complaint(error)}."
            return replace(
                decided, decision={"decision": "unreadable", "reason": reason, "output": decided.decision.get("output")}
            )
        return decided


def output_type_of(kind: Any) -> OutputType | None:
    return None if kind is None or kind is str else OutputType(kind)


def _complaint(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return describe(error)
    faults = [f"{'.'.join(map(str, it['loc']))}: {it['msg']}".removeprefix(": ") for it in error.errors()[:10]]
    return "; ".join(faults)
