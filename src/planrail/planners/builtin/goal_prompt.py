"""Asks a model for the final calls only, with the values that the goal states. Code derives every other step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planrail.models.base import Function
from planrail.planners.llm import prompts, tool_retrieval
from planrail.planners.llm.clauses import clauses
from planrail.plans.facts import parse_fact
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec
from planrail.tools.suppliers import sources_of

INSTRUCTIONS = """\
You turn the user's request into function calls. Make one call for each thing asked for, and no others: look-ups and \
preparations that a call needs are added for you.
Copy values from the user's words, untranslated, and leave out any that the user did not give.
If none of the functions is made for the request, say so and make no call."""


@dataclass(frozen=True)
class FlattenedTool:
    """A tool as the model sees it: with the parameters of the look-ups behind it, which a user would know."""

    spec: ToolSpec
    asked: dict[str, Schema]  # no tool can find these
    derived: dict[str, Schema]  # a look-up gives these, unless the goal does
    lookups: set[str]

    @classmethod
    def of(cls, spec: ToolSpec, specs: Sequence[ToolSpec]) -> "FlattenedTool":
        flattened = cls(spec, {}, {}, set())
        flattened._gather(spec, specs, {spec.name}, skip=set())
        return flattened

    def _gather(self, spec: ToolSpec, specs: Sequence[ToolSpec], seen: set[str], skip: set[str]) -> None:
        for name, schema in spec.takes.fields.items():
            if name in skip or (spec is not self.spec and name not in spec.takes.required):
                continue
            sources = [source for source in sources_of(spec, name, specs) if source.spec.name != self.spec.name]
            (self.derived if len(sources) == 1 else self.asked).setdefault(name, schema)
            if len(sources) == 1 and sources[0].spec.name not in seen:
                self.lookups.add(sources[0].spec.name)
                self._gather(sources[0].spec, specs, seen | {sources[0].spec.name}, set())
        for need in map(parse_fact, spec.preconditions):
            for other in specs:
                effect = next(
                    (e for e in map(parse_fact, other.effects) if (e.atom[0], e.holds) == (need.atom[0], need.holds)),
                    None,
                )
                if effect and other.name not in seen:
                    self._gather(other, specs, seen | {other.name}, {term.strip("{}") for term in effect.atom[1:]})
                    break

    @property
    def parameters(self) -> dict[str, Schema]:
        scalars = {name: schema for name, schema in self.derived.items() if not schema.types & {"object", "array"}}
        return self.asked | {name: schema for name, schema in scalars.items() if name not in self.asked}

    def function(self) -> Function:
        """Describes the tool to a model. No parameter is required: a model would make one up, where code can ask."""
        properties = {name: _simplified_schema(schema) for name, schema in self.parameters.items()}
        return Function(
            self.spec.name, prompts.summary(self.spec.description), {"type": "object", "properties": properties}
        )


def reminder(goal: str, specs: Sequence[ToolSpec]) -> str:
    """Numbers the parts of the goal that sound like actions, since small models stop after the first."""
    parts = [part for part in clauses(goal)[:100] if tool_retrieval.sounds_like_an_action(part, specs)]
    numbered = "".join(f"\n{number}. {part}" for number, part in enumerate(parts, 1))
    return f"\n\nThat request has {len(parts)} parts. Cover each:{numbered}" if 1 < len(parts) <= 10 else ""


def _simplified_schema(schema: Schema) -> dict[str, Any]:
    """Returns a small schema with no $ref, since parameters come from several tools. The check uses the real ones."""
    types = sorted(schema.types - ({"null", "integer"} if "number" in schema.types else {"null"}))
    loose: dict[str, Any] = {"type": types[0]} if len(types) == 1 else {}
    notes = [prompts.summary(schema.get("description"), 200), schema.text_format]
    if schema.choices:
        loose["enum"] = schema.choices
    elif types in (["array"], ["object"]):
        loose["items" if types == ["array"] else "additionalProperties"] = {}
        notes.append(prompts.type_of(schema))
    description = " ".join(filter(None, notes))
    return {**loose, "description": description} if description else loose
