"""The plan as people and models write it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    WrapValidator,
    model_validator,
)

from planrail import values
from planrail.documents.files import Document, read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError
from planrail.plans.references import NAME
from planrail.text import listed, printable, shorten

if TYPE_CHECKING:
    from planrail.tools.catalog import Catalog, Entry

MAX_STEPS = 100_000
LONGEST_WAIT = 10 * 365 * 86_400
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


def _seconds_or_reference(value: Any, handler: Any) -> Any:
    return value if isinstance(value, str) and value.startswith("${") else handler(value)


WaitSeconds = Annotated[
    float | str,
    GetPydanticSchema(lambda _, handler: handler(Annotated[Seconds, Field(le=LONGEST_WAIT)])),
    WrapValidator(_seconds_or_reference, float | str),
    PlainSerializer(lambda value: value),
]


class SourceLine(Shape):
    """Where a step of a compiled plan was written."""

    at: str = Field(description="The file and the line.")
    text: str

    def __str__(self) -> str:
        return f"{self.at}: {self.text}"


class Poll(Shape):
    """Repeat an idempotent step until its criteria hold."""

    every: Seconds = Field(description="Seconds between tries.")
    for_: Seconds = Field(alias="for", description="Seconds after which the step fails.")


class Repeat(Shape):
    """Do a step again and again, as for the pages of a list."""

    start: Json = Field(default=None, description="The first round's ${item}.")
    next: Expression = Field(description="CEL over a round's result and item: the next round's item, or null to end.")
    max: int = Field(ge=1, le=MAX_STEPS, description="Needing more rounds than this fails the step.")


class Wait(Shape):
    """Wait for some time, or for an event."""

    seconds: WaitSeconds | None = Field(default=None, description="A number, or a reference to one.")
    event: str | None = Field(default=None, min_length=1, description="Its name, which may hold references.")
    timeout: WaitSeconds | None = Field(default=None, description="Seconds after which the wait for an event fails.")
    trusted: bool = Field(default=False, description="The event's data is not labelled untrusted.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.seconds is None) == (self.event is None):
            raise ValueError('A wait needs exactly one of "seconds" and "event". Give one.')
        if self.event is not None and self.timeout is None:
            raise ValueError('A wait for an event needs a "timeout". Give it in seconds.')
        if self.seconds is not None and (self.timeout or self.trusted):
            raise ValueError(f'"{"timeout" if self.timeout else "trusted"}" does not go with "seconds". Remove it.')
        return self


class StepBudget(Shape):
    """An open step's own limits, inside the run's. When one is used up, the step fails."""

    max_steps: int | None = Field(default=None, ge=0)
    max_decisions: int | None = Field(default=None, ge=0)
    max_replans: int | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)


_LOOPS = ("for_each", "repeat")
# Each kind of step, and the fields that go with some kinds only.
_KINDS = {
    "tool": ("arguments", "poll", *_LOOPS),
    "goal": ("achieve", "planner", "parts", "output"),
    "compute": _LOOPS,
    "ask": ("returns", *_LOOPS),
    "steps": ("output", *_LOOPS),
    "plan": ("arguments", *_LOOPS),
    "wait": ("returns", *_LOOPS),
}
_OF_OTHER_KINDS = {
    kind: [name for name in dict.fromkeys(name for names in _KINDS.values() for name in names) if name not in own]
    for kind, own in _KINDS.items()
}


class Step(Shape):
    """A call of a tool, or another kind of work. It is done once, for each item of a list, or in rounds."""

    id: Annotated[Name, AfterValidator(_usable_id)] = Field(description="The name that references use.")
    tool: str | None = Field(default=None, description="The tool to call.")
    version: Name | None = Field(default=None, description="Refuse any other version of the tool.")
    arguments: Annotated[dict[str, Any], AfterValidator(_storable)] = Field(
        default_factory=dict, description="Values, and references such as ${step.field} or ${inputs.name}."
    )
    description: str | None = Field(default=None, description="Why the step is there.")
    depends_on: Names = Field(default_factory=list, description="Run only if these steps succeeded.")
    after: Names = Field(default_factory=list, description="Run once these steps have ended, in whatever way.")
    follows: Names = Field(
        default_factory=list, description="Run once these steps have succeeded or been skipped, and not if one fails."
    )
    when: Expression | None = Field(
        default=None, description="CEL over inputs, steps, states, item and now; false skips the step."
    )
    optional: bool = Field(default=False, description="This step's failure does not fail the run.")
    handled: bool = Field(
        default=False,
        description="With optional: other steps deal with its failure, so max_failures does not count it.",
    )
    for_each: Json = Field(
        default=None, description="A list, or a reference to one: the step is done for each ${item}."
    )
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
    output: Json = Field(default=None, description="The result of a body, or of an expanded step.")
    compute: Expression | None = Field(default=None, description="In place of a tool: CEL, whose value is the result.")
    ask: str | None = Field(
        default=None, min_length=1, description="In place of a tool: a prompt for the model. It may hold references."
    )
    returns: Annotated[dict[str, Any], AfterValidator(_storable)] | None = Field(
        default=None, description="The JSON Schema of the model's answer, or of an event's data."
    )
    steps: "list[Step] | None" = Field(
        default=None, max_length=MAX_STEPS, description="In place of a tool: a body. Its ids are its own."
    )
    plan: "PlanOrPath | None" = Field(
        default=None, description="In place of a tool: a saved plan, whose inputs are the arguments."
    )
    wait: Wait | None = None
    repeat: Repeat | None = None
    max_items: int | None = Field(
        default=None, ge=0, description="A longer list fails the step before any item starts."
    )
    on_item_failure: Literal["fail", "stop", "continue"] = Field(
        default="fail",
        description="fail: the other items go on, and the step fails. stop: no more start. continue: the step "
        "succeeds with the other items' results.",
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self.__dict__
        kinds = [kind for kind in _KINDS if given[kind] is not None]
        if len(kinds) > 1:
            raise ValueError(f'A step has exactly one kind, and this has both "{kinds[0]}" and "{kinds[1]}". Split it.')
        if not kinds:
            raise ValueError(f"A step needs exactly one of {listed(_KINDS)}. Name the tool that it calls.")
        for name in _OF_OTHER_KINDS[kinds[0]]:
            if given[name] is not None and given[name] not in _LEFT_OUT:
                raise ValueError(f'"{name}" does not go with "{kinds[0]}". Remove it.')
        if self.repeat and self.for_each is not None:
            raise ValueError('"repeat" does not go with "for_each". Put one of them on a step of a body.')
        if self.returns is not None and self.wait and self.wait.event is None:
            raise ValueError('"returns" does not go with a wait of seconds. Remove it.')
        if self.for_each is None and (self.max_items is not None or self.on_item_failure != "fail"):
            raise ValueError(
                f'"{"max_items" if self.on_item_failure == "fail" else "on_item_failure"}" needs "for_each". Remove it.'
            )
        if self.planner is None and (self.budget or self.partial):
            raise ValueError(f'"{"budget" if self.budget else "partial"}" needs "planner". Name one, or remove it.')
        if self.handled and not self.optional:
            raise ValueError('"handled" needs "optional". Add that, or remove it.')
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
    source_lines: dict[str, SourceLine] = Field(
        default_factory=dict, description="In a plan compiled from Python: the line of each step, by its path."
    )

    @classmethod
    def from_python(
        cls,
        source: Callable[..., Any] | str | os.PathLike[str],
        tools: "Catalog | Iterable[Entry]",
        *,
        previous: "Plan | None" = None,
    ) -> Self:
        """Compile a function, its source text or a file's path. The source is parsed, and never executed.

        A statement that `previous` has too keeps its step's id. What cannot be compiled raises InputError.
        """
        from planrail.compiler.loading import compiled_document

        return validated(cls, compiled_document(source, tools, previous), "The compiled plan")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a JSON or YAML plan, and the saved plans that its steps name."""
        from planrail.plans.sub_plans import read_with_sub_plans

        return validated(cls, read_with_sub_plans(path))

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


def _plan_or_path(value: Any, _: Any) -> Any:
    """As a union, each fault in a sub-plan would come with a complaint that the plan is no path."""
    return value if isinstance(value, str) else Plan.model_validate(value)


PlanOrPath = Annotated[Plan | str, WrapValidator(_plan_or_path)]
Step.model_rebuild()
Plan.model_rebuild()


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Those inside bodies and sub-plans too."""
    for step in steps:
        yield step
        yield from all_steps(step.plan.steps if isinstance(step.plan, Plan) else step.steps or ())


def plan_schema() -> dict[str, Any]:
    definitions = Plan.model_json_schema()["$defs"]  # a plan may hold another, so it is among them
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **definitions["Plan"], "$defs": definitions}


def is_python_file(path: str | os.PathLike[str]) -> bool:
    """`tidy.py`, or `tidy.py:function`."""
    return re.search(r"\.py(:\w+)?$", os.fspath(path), re.IGNORECASE) is not None


def read_plan(path: str | os.PathLike[str]) -> Document:
    if is_python_file(path):
        raise InputError(f"{os.fspath(path)} is Python, so it needs its tools.", "Use Plan.from_python(path, tools).")
    document = read_document(path)
    if not isinstance(document.value, dict):
        found = "is empty" if document.value is None else "does not hold a plan"
        raise InputError(f"{document.name} {found}.", 'A plan is a mapping with "goal" and a list of "steps".')
    return document
