"""What a tool declares about itself. Plain data: it is all that the check, the core and planners see."""

import os.path
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from planrail import values
from planrail.plans.conditions import TOOL_CRITERIA, Condition, compile_condition
from planrail.plans.definitions import ASK
from planrail.plans.facts import Fact, fill_placeholders, net_effects, parse_fact, placeholders
from planrail.plans.references import Unknown
from planrail.tools.attachments import without_attachments
from planrail.tools.resources import PATH_SCHEMES, normalise, scheme_of
from planrail.tools.schemas import Schema

Risk = Literal["low", "medium", "high", "critical"]
RISKS: tuple[Risk, ...] = ("low", "medium", "high", "critical")


@dataclass(frozen=True)
class ToolSpec:
    name: str
    parameters: dict[str, Any]
    returns: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    version: str = "1"
    risk: Risk = "high"
    idempotent: bool = False
    preconditions: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()
    success_criteria: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    on_conflict: Literal["refuse", "lock", "retry"] = "refuse"
    once: str | None = None
    retries: int = 0
    timeout: float = 300
    cost: float = 0
    duration: float = 0
    permissions: tuple[str, ...] = ()
    untrusted: bool = False
    sensitive: bool = False
    outbound: bool = False
    queue: str | None = None
    can_reconcile: bool = False
    can_compensate: bool = False
    describe: str | None = None
    can_describe: bool = False  # with a function
    on_repeat: Literal["fail", "skip"] = "fail"  # under a `once` key that a call with other arguments has taken

    @cached_property
    def has_side_effects(self) -> bool:
        return self.risk != "low"

    @property
    def keeps_files(self) -> bool:
        """Whether the runtime saves what the tool's `file:` writes replace."""
        return self.risk == "medium" and any(scheme_of(name) == "file" for name in self.writes)

    @property
    def can_undo(self) -> bool:
        return self.can_compensate or (self.keeps_files and all(scheme_of(name) == "file" for name in self.writes))

    @cached_property
    def takes(self) -> Schema:
        return Schema.of(self.parameters)

    @cached_property
    def gives(self) -> Schema:
        return Schema.of(self.returns)

    def _fault_in(self, result: Any) -> str | None:
        return self.gives.complaint(result) and self.gives.complaint(without_attachments(result))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The schema's defaults. They are passed like any argument, so policy and approvers see what the tool gets."""
        return {
            name: schema.node["default"]
            for name, schema in self.takes.fields.items()
            if isinstance(schema.node, dict) and "default" in schema.node and not self._rejects_default(name, schema)
        }

    def _rejects_default(self, name: str, schema: Schema) -> bool:
        errors = self.takes.validator.iter_errors({name: schema.node["default"]})
        return any(error.instance_path for error in errors)

    @cached_property
    def criteria(self) -> list[Condition]:
        return [compile_condition(text, TOOL_CRITERIA) for text in self.success_criteria]

    def needs(self, arguments: Mapping[str, Any]) -> list[Fact]:
        return [parse_fact(text).bind(arguments) for text in self.preconditions] if self.preconditions else []

    def makes(self, arguments: Mapping[str, Any]) -> list[Fact]:
        return net_effects([parse_fact(text).bind(arguments) for text in self.effects]) if self.effects else []

    def resources(self, arguments: Mapping[str, Any], folder: str) -> tuple[list[Any], list[Any]]:
        """What a call reads, and what it writes."""

        def named(patterns: tuple[str, ...]) -> list[Any]:
            names = [name for pattern in patterns for name in _resource_names(pattern, arguments)]
            return [name if type(name) is Unknown else normalise(name, folder) for name in names]

        return named(self.reads), named(self.writes)

    @cached_property
    def _path_parameters(self) -> list[str]:
        return [name for name, schema in self.takes.fields.items() if schema.text_format.endswith("path")]

    def _declared_paths(self, arguments: Mapping[str, Any]) -> list[str]:
        """Lists the paths of a call's `file:` and `git:` resources, as they are written."""
        patterns = [pattern for pattern in (*self.reads, *self.writes) if scheme_of(pattern) in PATH_SCHEMES]
        return [name.partition(":")[2] for pattern in patterns for name in _resource_names(pattern, arguments)]

    def _has_relative_paths(self, arguments: Mapping[str, Any]) -> bool:
        """Whether what the call acts on depends on the working folder, as far as the tool declares."""
        paths = [*self._declared_paths(arguments), *map(arguments.get, self._path_parameters)]
        return any(isinstance(path, str) and not os.path.isabs(path) for path in paths)

    def to_dict(self) -> dict[str, Any]:
        """Returns the specification as plain JSON, with defaults left out."""
        return {
            option.name: list(value) if isinstance(value, tuple) else values.copy(value)
            for option in fields(self)
            if (value := getattr(self, option.name)) != option.default or option.default is MISSING
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ToolSpec":
        given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else values.copy(v) for k, v in data.items()}
        return cls(**given)


# What an `ask` step calls. It is in no catalog, so that no planner is offered it.
ASK_SPEC = ToolSpec(
    ASK,
    {"type": "object", "properties": {"prompt": {"type": "string"}, "returns": {"type": "object"}}},
    description="Ask the model.",
    risk="low",
    idempotent=True,
    timeout=900,
)


def spec_named(specs: Mapping[str, ToolSpec], name: str | None) -> ToolSpec | None:
    return ASK_SPEC if name == ASK else specs.get(name or "")


def _resource_names(pattern: str, arguments: Mapping[str, Any]) -> list[Any]:
    """Fills in a resource pattern. A path whose argument is a list gives a name for each item."""
    name = fill_placeholders(pattern, arguments)
    if type(name) is str and ("[" not in name or scheme_of(pattern) not in PATH_SCHEMES):
        return [name]
    if scheme_of(pattern) not in PATH_SCHEMES:
        return [name]
    for placeholder in placeholders(pattern):
        if type(items := arguments.get(placeholder)) is list:
            return [name for item in items for name in _resource_names(pattern, {**arguments, placeholder: item})]
    return [name]
