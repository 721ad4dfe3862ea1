"""The keys of planrail.yaml."""

from typing import Any

from pydantic import Field, model_validator

from planrail.documents.shapes import Shape
from planrail.planners.settings import Definition, Planning, Price
from planrail.plans.document import Names
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.project.server_settings import ServerSettings
from planrail.tools.adapters.openapi.loading import Api
from planrail.tools.adapters.programs import Program
from planrail.tools.options import Options


class Config(Shape):
    tools: Names = Field(default_factory=list)
    mcp: Names = Field(default_factory=list)
    programs: dict[str, Program] = Field(default_factory=dict)
    openapi: dict[str, Api] = Field(default_factory=dict)
    tool_options: dict[str, Options] = Field(default_factory=dict)
    inputs: Any = None  # a mapping, or the name of a file
    facts: Names = Field(default_factory=list)
    achieve: Names = Field(default_factory=list)
    model: str | None = None
    model_settings: dict[str, Any] = Field(default_factory=dict)
    model_price: Price | None = None
    planner: str | None = None
    planning: Planning | None = None
    planners: dict[str, Definition] = Field(default_factory=dict)
    store: str | None = None
    temporal: str | None = None
    secrets: Names = Field(default_factory=list)
    policy: Policy | None = None
    budget: Budget | None = None
    server: ServerSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_the_options_are_spelt(cls, data: Any) -> Any:
        plural = {one: f"{one}s" for one in ("input", "fact") if f"{one}s" not in data}
        return {plural.get(key, key): value for key, value in data.items()}
