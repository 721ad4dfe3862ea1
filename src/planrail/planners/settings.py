"""How planners are set up: `planning:` for all of them, and `planners:` for those that a project names itself."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from planrail.core.planner_api import Role
from planrail.documents.shapes import Shape
from planrail.models.provider_settings import is_pydantic_ai_model
from planrail.plans.document import Names, StepBudget
from planrail.tools.options import Hook, NonNegative, imported


class Price(Shape):
    """A model's price for a million tokens."""

    input: NonNegative
    output: NonNegative


def _name_or_object(value: Any) -> Any:
    if not (isinstance(value, str) or is_pydantic_ai_model(value)):
        raise ValueError(f"{value!r} is not a model's name. Write PROVIDER:NAME, or give a Pydantic AI Model.")
    return value


class ModelChoice(Shape):
    name: Annotated[Any, BeforeValidator(_name_or_object, str)]
    settings: dict[str, Any] = Field(default_factory=dict)
    price: Price | None = None


def _model(value: Any) -> Any:
    if isinstance(value, str | dict):
        return ModelChoice.model_validate({"name": value} if isinstance(value, str) else value)
    if is_pydantic_ai_model(value):
        return ModelChoice(name=value)
    if not (isinstance(value, ModelChoice) or callable(getattr(value, "complete", None))):
        raise ValueError(f"{value!r} is not a model. Write PROVIDER:NAME, or a mapping with name and settings.")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) or callable(value) else value


def _simulator(value: Any) -> Any:
    if value in (None, "model"):
        return value
    value = imported(value)
    if not callable(value):
        raise ValueError(f'{value!r} is not a simulator. Give a function, its "module:name", or "model".')
    return value


class Search(Shape):
    method: Literal["beam", "depth_first"] = "beam"  # of the planner `tree`
    width: int = Field(default=2, ge=1)
    branch: int = Field(default=3, ge=1)
    depth: int = Field(default=8, ge=1)
    max_calls: int = Field(default=60, ge=1)


class Planning(Shape):
    models: dict[Role, Annotated[Any, BeforeValidator(_model)]] = Field(default_factory=dict)
    plans: Annotated[list[Any], BeforeValidator(_as_list)] = Field(default_factory=list)
    instructions: str = ""
    critique: bool = False
    judge_every: int | None = Field(default=None, ge=1)
    memory: bool = False
    max_tools: int = Field(default=40, ge=1)
    native_tools: bool = True
    plan_language: Literal["json", "python"] | None = None  # if unset, each planner has its own
    profile: Literal["auto", "small", "capable"] = "auto"
    max_result_characters: int | None = Field(default=None, ge=200)
    context_tokens: int | None = Field(default=None, ge=1000)
    window: int = Field(default=3, ge=1)
    milestone_planner: str = "auto"
    milestone_budget: StepBudget = Field(default_factory=lambda: StepBudget(max_replans=1))
    critics: Annotated[list[Hook], BeforeValidator(_as_list)] = Field(default_factory=list)
    optimal: bool = False
    solver_seconds: float = Field(default=30, gt=0, le=10**6)
    explain: bool = True
    search: Search = Field(default_factory=Search)
    simulator: Annotated[Any, BeforeValidator(_simulator)] = None  # a function, or "model"
    feasibility: Hook | None = None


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
