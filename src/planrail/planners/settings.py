"""How planners are set up: `planning:` for all of them, and `planners:` for those that a project names itself."""

import os
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from planrail.core.protocol import Role
from planrail.documents.shapes import Shape
from planrail.plans.document import Names, StepBudget
from planrail.tools.options import Estimate, Hook


class Price(Shape):
    """For a million tokens."""

    input: Estimate
    output: Estimate


class ModelChoice(Shape):
    name: str
    settings: dict[str, Any] = Field(default_factory=dict)
    price: Price | None = None


def _model(value: Any) -> Any:
    if isinstance(value, str | dict):
        return ModelChoice.model_validate({"name": value} if isinstance(value, str) else value)
    if not (isinstance(value, ModelChoice) or callable(getattr(value, "complete", None))):
        raise ValueError(f"{value!r} is not a model. Write PROVIDER:NAME, or a mapping with name and settings.")
    return value


def _several(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


class Planning(Shape):
    models: dict[Role, Annotated[Any, BeforeValidator(_model)]] = Field(default_factory=dict)
    plans: Annotated[list[Any], BeforeValidator(_several)] = Field(default_factory=list)
    critique: bool = False
    judge_every: int | None = Field(default=None, ge=1)
    memory: bool = False
    max_tools: int = Field(default=40, ge=1)
    native_tools: bool = True
    window: int = Field(default=3, ge=1)
    milestone_planner: str = "auto"
    milestone_budget: StepBudget = Field(default_factory=lambda: StepBudget(max_replans=1))


class Definition(Planning):
    """A planner under a name of the project's own. Any setting of `Planning` may be given anew for it."""

    use: Any = None  # a planner, its name, or "module:Class"
    machine: Any = None  # a state machine, or its file
    policy: Hook | None = None
    tools: Names | None = None
    description: str = ""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.use, self.machine, self.policy].count(None) != 2:
            raise ValueError('A planner needs exactly one of "use", "machine" and "policy". Write, say, use: react.')
        return self

    def over(self, common: Planning) -> Planning:
        own = {name: getattr(self, name) for name in self.model_fields_set & Planning.model_fields.keys()}
        return common.model_copy(update={**own, "models": {**common.models, **self.models}})
