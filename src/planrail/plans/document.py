"""The plan as people and models write it."""

import json
import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from planrail import values
from planrail.documents.files import Document, read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError
from planrail.plans.references import NAME
from planrail.text import printable, shorten

MAX_STEPS = 100_000
_ID = re.compile(NAME)
_LEFT_OUT: tuple[Any, ...] = (None, [], {})


def _usable_id(text: str) -> str:
    if text in ("inputs", "item"):
        raise ValueError(f'"{text}" is reserved for references. Give the step another id.')
    if not _ID.fullmatch(text) or len(text) > 200 or printable(text) != text:
        raise ValueError(f'"{shorten(text, 40)}" cannot be an id. Use up to 200 letters, digits, "_" and "-".')
    return text


def _storable(value: Any) -> Any:
    try:
        return values.to_json(value, "The value")
    except InputError as error:
        raise ValueError(f"{error.message} {error.hint}") from None


def _declarations(value: Any) -> Any:
    if not isinstance(value, dict) or not all(item is None or isinstance(item, dict) for item in value.values()):
        raise ValueError("inputs maps each name to a JSON Schema. Write, say, source: {type: string, default: app}.")
    return _storable({name: schema or {} for name, schema in value.items()})


# Models and YAML both like to write ids and versions as bare integers.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value, str | int)]
Names = Annotated[list[Name], BeforeValidator(lambda value: [value] if type(value) is str else value, list[Name] | str)]
Expression = Annotated[str, BeforeValidator(lambda v: values.dumps(v) if type(v) is bool else v, str | bool)]
Json = Annotated[Any, AfterValidator(_storable)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Poll(Shape):
    """Repeat an idempotent step until its criteria hold."""

    every: Seconds = Field(description="Seconds between tries.")
    for_: Seconds = Field(alias="for", description="Seconds after which the step fails.")


class StepBudget(Shape):
    """An open step's own limits, inside the run's. When one is used up, the step fails."""

    max_steps: int | None = Field(default=None, ge=0)
    max_decisions: int | None = Field(default=None, ge=0)
    max_replans: int | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)


class Step(Shape):
    """One call of a tool, one call for each item of a list, or a goal for a planner to expand."""

    id: Annotated[Name, AfterValidator(_usable_id)] = Field(description="The name that references use.")
    tool: str | None = Field(default=None, description="The tool to call.")
    version: Name | None = Field(default=None, description="Refuse any other version of the tool.")
    arguments: Annotated[dict[str, Any], AfterValidator(_storable)] = Field(
        default_factory=dict, description="Values, and references such as ${step.field} or ${inputs.name}."
    )
    description: str | None = Field(default=None, description="Why the step is there.")
    depends_on: Names = Field(default_factory=list, description="Run only if these steps succeeded.")
    after: Names = Field(default_factory=list, description="Run once these steps have ended, in whatever way.")
    when: Expression | None = Field(
        default=None, description="CEL over inputs, steps and states; false skips the step."
    )
    optional: bool = Field(default=False, description="This step's failure does not fail the run.")
    for_each: Json = Field(default=None, description="A list, or a reference to one: one call for each ${item}.")
    max_parallel: int | None = Field(default=None, ge=1, description="How many items run at once.")
    poll: Poll | None = None
    success_criteria: Names = Field(default_factory=list, description="CEL that the result must meet.")
    locked: bool = Field(default=False, description="No revision may change or remove the step.")
    goal: str | None = Field(default=None, description="In place of a tool: what a planner is to achieve here.")
    achieve: Names = Field(default_factory=list, description="Facts that an open step promises.")
    planner: str | None = Field(default=None, description="The planner that works on an open step until it is done.")
    budget: StepBudget | None = Field(default=None, description="That planner's own limits.")
    partial: bool = Field(default=False, description="That planner has not yet finished.")
    parts: Names | None = Field(default=None, description="The steps that an open step was expanded into.")
    output: Json = Field(default=None, description="The result of an expanded step.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.tool is None) == (self.goal is None):
            raise ValueError('A step needs exactly one of "tool" and "goal". Name the tool that it calls.')
        others = (
            ("achieve", "planner", "parts", "output") if self.tool is not None else ("arguments", "for_each", "poll")
        )
        for name in others:
            if getattr(self, name) not in _LEFT_OUT:
                raise ValueError(f'"{name}" does not go with "{"tool" if self.tool else "goal"}". Remove it.')
        if self.planner is None and (self.budget or self.partial):
            raise ValueError(f'"{"budget" if self.budget else "partial"}" needs "planner". Name one, or remove it.')
        if self.max_parallel and self.for_each is None:
            raise ValueError('"max_parallel" needs "for_each". Remove it, or set it in the budget.')
        return self


class Assumption(Shape):
    """Something that the plan takes to be true, and the step that finds out."""

    claim: str = Field(description="What is assumed.")
    source: str | None = Field(default=None, description="Where the belief comes from.")
    verified_by: Name = Field(description="The step that tests it.")
    holds: Expression | None = Field(
        default=None, description="CEL over that step's result; by default, that it succeeds."
    )
    needed_by: Names | None = Field(
        default=None, description="The steps that wait for the test; by default, all that can."
    )
    if_false: Literal["replan", "ask", "stop"] = "replan"


class Plan(Shape):
    """A graph of steps towards a goal."""

    schema_: str | None = Field(default=None, alias="$schema", exclude=True)
    goal: str = Field(default="", description="What the plan is for, in words.")
    inputs: Annotated[dict[str, dict[str, Any]], BeforeValidator(_declarations, dict[str, dict[str, Any] | None])] = (
        Field(default_factory=dict, description="The JSON Schema of each input; one with no default must be given.")
    )
    assumptions: list[Assumption] = Field(default_factory=list)
    steps: list[Step] = Field(max_length=MAX_STEPS)
    achieve: Names = Field(default_factory=list, description="Facts that must hold at the end.")
    success_criteria: Names = Field(default_factory=list, description="CEL that must hold at the end.")
    output: Json = Field(default=None, description="The run's output; it may hold references.")
    on_failure: Literal["keep", "compensate"] = Field(
        default="keep", description="Whether a failed run undoes its effects."
    )
    partial: bool = Field(
        default=False, description="More steps will follow, so the goal is checked only at the finish."
    )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a JSON or YAML plan."""
        return validated(cls, read_plan(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan: as JSON if the name ends in .json, else as YAML."""
        from planrail.documents.yaml12 import dump_yaml

        name = os.fspath(path)
        document = self.to_dict()
        is_json = name.lower().endswith(".json")
        text = json.dumps(document, ensure_ascii=False, indent=2) + "\n" if is_json else dump_yaml(document)
        try:
            with open(name, "w", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise InputError(f"Cannot write {name}: {error.strerror}.", "Check the path.") from None

    def to_dict(self) -> dict[str, Any]:
        """The plan as plain JSON, with defaults left out."""
        return self.model_dump(by_alias=True, exclude_defaults=True)


def plan_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Plan.model_json_schema()}


def read_plan(path: str | os.PathLike[str]) -> Document:
    document = read_document(path)
    if not isinstance(document.value, dict):
        found = "is empty" if document.value is None else "does not hold a plan"
        raise InputError(f"{document.name} {found}.", 'A plan is a mapping with "goal" and a list of "steps".')
    return document
