"""Reads a plan document past its faulty fields, so that they and every other fault come in one report."""

from typing import Any

from pydantic import ValidationError

from planrail.checks.report import Diagnostic
from planrail.documents.shapes import Fault, faults
from planrail.plans.document import Plan, Step
from planrail.text import nearest


def read_leniently(document: Any) -> tuple[Plan | None, list[Diagnostic]]:
    """Returns the plan as its author most likely meant it, if that can be told, and the faults in its fields."""
    try:
        return Plan.model_validate(document), []
    except ValidationError as error:
        found = faults(error)
    diagnostics = [Diagnostic(f.code, f.message, f.hint, _step_id(document, f), path=f.place) for f in found]
    if any(fault.place in ((), ("steps",)) for fault in found):
        return None, diagnostics
    repaired = _without(document, [fault.place[0] for fault in found if fault.place[0] != "steps"], Plan)
    by_step: dict[Any, list[Any]] = {}
    for fault in found:
        if fault.place[0] == "steps":
            by_step.setdefault(fault.place[1], []).extend(fault.place[2:3])
    try:
        steps = [
            _repaired_step(step, by_step[at]) if at in by_step else step for at, step in enumerate(document["steps"])
        ]
        return Plan.model_validate({**repaired, "steps": steps}), diagnostics
    except (ValidationError, TypeError, KeyError):
        return None, diagnostics


def _repaired_step(step: Any, bad_fields: list[Any]) -> Step:
    if "arguments" not in bad_fields:
        try:
            return Step.model_validate(_without(step, bad_fields, Step))
        except ValidationError:
            pass
    return Step(id=step["id"], goal="", parts=[])  # others can still refer to it


def _without(fields: Any, names: list[Any], model: type[Plan] | type[Step]) -> dict[str, Any]:
    kept = {name: value for name, value in dict(fields).items() if name not in names}
    for name in names:
        meant = nearest(str(name), model.model_fields)
        if meant and meant not in fields and name in fields:
            kept[meant] = fields[name]
    return kept


def _step_id(document: Any, fault: Fault) -> str | None:
    try:
        return str(document["steps"][fault.place[1]]["id"]) if fault.place[0] == "steps" else None
    except (LookupError, TypeError):
        return None
