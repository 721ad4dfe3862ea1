"""Describes a planner as it is set up, so that a decision can later be traced to what made it."""

import os
from typing import Any

from pydantic import BaseModel

from planrail import values
from planrail.models.local import PREFIX
from planrail.planners import registry
from planrail.planners.deps import PlannerDeps
from planrail.planners.settings import Definition, Planning
from planrail.rollout import digests

_RECORDED_SEPARATELY = ("models", "instructions", "max_tools", "plans")


def basis_of(given: Definition, deps: PlannerDeps) -> dict[str, Any]:
    """Describes a planner for the record of each decision. Settings go in as digests, since they can hold keys."""
    code = given.use if given.use is not None else given.policy
    settings = {
        name: getattr(deps.settings, name) for name in Planning.model_fields if name not in _RECORDED_SEPARATELY
    }
    basis: dict[str, Any] = {"kind": "machine"}
    if code is not None:
        basis["kind"] = code if isinstance(code, str) else _name_of(code)
    if code is not None and not registry.is_built_in(code):
        basis["code"] = digests.of_code(code) if isinstance(code, str) else digests.of_object(code)
    if deps.settings.instructions:
        basis["instructions"] = deps.settings.instructions
    if deps.models:
        basis["models"] = {role: str(getattr(m, "name", _name_of(m))) for role, m in deps.models.items()}
        folders = [name.removeprefix(PREFIX) for name in basis["models"].values() if name.startswith(PREFIX)]
        weights = [digests.of_files(folder) for folder in folders if os.path.isdir(folder)]
        basis["model_settings"] = _digest([[getattr(m, "_settings", None) for m in deps.models.values()], weights])
    return basis | {"settings": _digest([settings, given.machine, [saved.plan for saved in deps.saved]])}


def _name_of(code: Any) -> str:
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def _digest(value: Any) -> str:
    return values.digest(_plain(value))[:12]


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel | dict):
        return {str(key): _plain(item) for key, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return repr(value) if isinstance(value, str | int | float | None) else _name_of(value)
