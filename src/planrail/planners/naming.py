"""Asks a model for the final calls only, with the values that the goal states. Code derives every other step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planrail import values
from planrail.checks.risk import is_stated
from planrail.core.protocol import PlannerContext
from planrail.models.base import Message
from planrail.planners import prompts
from planrail.planners.sources import sources_of
from planrail.plans.facts import parse_fact
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec

_INSTRUCTIONS = """\
Name the tool calls that do what the user asks. Reply with JSON: {"calls": [{"tool": "name", "arguments": {...}}]}
- One call for each thing asked for, and no others. Look-ups that a call needs are added for you.
- Copy values from the user's words, untranslated. Leave out any that the user did not give.
- If no tool does what is asked, reply {"calls": []}.

Tools:
"""
# About no real catalog, so that they teach the form and not an answer.
_EXAMPLE_TOOLS = "(An example, with other tools: find_book(title), lend_book(title, member), renew_card(member).)\n"
_EXAMPLES: tuple[tuple[str, list[Any]], ...] = (
    ("Lend Dune to Kim.", [{"tool": "lend_book", "arguments": {"title": "Dune", "member": "Kim"}}]),
    ("Order a pizza.", []),
    (
        "Renew Lee's card, and tell me where Emma is shelved.",
        [{"tool": "renew_card", "arguments": {"member": "Lee"}}, {"tool": "find_book", "arguments": {"title": "Emma"}}],
    ),
)
_REPAIR = "Reply again with all the calls, corrected."


@dataclass(frozen=True)
class Offer:
    """A tool as the model sees it: with the parameters of the look-ups behind it, which a user would know."""

    spec: ToolSpec
    asked: dict[str, Schema]  # no tool can find these
    derived: dict[str, Schema]  # a look-up gives these, unless the goal does
    lookups: set[str]

    @classmethod
    def of(cls, spec: ToolSpec, specs: Sequence[ToolSpec]) -> "Offer":
        offer = cls(spec, {}, {}, set())
        offer._gather(spec, specs, {spec.name}, skip=set())
        return offer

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


def messages(context: PlannerContext, offers: list[Offer]) -> list[Message]:
    conversation = [Message("system", _INSTRUCTIONS + "\n".join(map(_entry, offers)))]
    for number, (goal, calls) in enumerate(_EXAMPLES):
        conversation.append(Message("user", f"{'' if number else _EXAMPLE_TOOLS}Goal: {goal}"))
        conversation.append(Message("assistant", values.dumps({"calls": calls})))
    request = f"(Now the real tools.)\n{prompts.situation(context)}"
    return [*conversation, Message("user", request), *prompts.repair_exchange(context, _REPAIR)]


def _entry(offer: Offer) -> str:
    listed = ", ".join(
        f"{name}{'' if name in offer.asked else '?'}: {prompts.type_of(schema)}"
        for name, schema in offer.parameters.items()
    )
    notes = [
        f"{name}: {prompts.summary(about, 200)}"
        for name, schema in offer.asked.items()
        if (about := schema.get("description"))
    ]
    return " ".join([f"- {offer.spec.name}({listed}): {prompts.summary(offer.spec.description)}", *notes])


def reply_schema(offers: list[Offer]) -> dict[str, Any]:
    def call(offer: Offer) -> dict[str, Any]:
        arguments = {
            "type": "object",
            "properties": {name: _loose(schema) for name, schema in offer.parameters.items()},
        }
        properties = {"tool": {"type": "string", "enum": [offer.spec.name]}, "arguments": arguments}
        return {"type": "object", "properties": properties, "required": ["tool", "arguments"]}

    calls = {"type": "array", "items": {"anyOf": [call(offer) for offer in offers]}}
    return {"type": "object", "properties": {"calls": calls}, "required": ["calls"]}


def _loose(schema: Schema) -> dict[str, Any]:
    """Small, and free of $ref, so that any provider's grammar takes it. The check applies the real schema."""
    types = sorted(schema.types - ({"null", "integer"} if "number" in schema.types else {"null"}))
    if schema.choices:
        return {"enum": schema.choices}
    if len(types) != 1:
        return {}
    return {
        "type": types[0],
        **({"items": {}} if types == ["array"] else {"additionalProperties": True} if types == ["object"] else {}),
    }


def said(context: PlannerContext) -> str:
    """All that the user has said."""
    given = values.dumps([dict(context.inputs), [answer for _, answer in context.answers]])
    return " ".join([context.goal, *context.constraints, given])


def grounded(offer: Offer, arguments: dict[str, Any], context: PlannerContext) -> dict[str, Any]:
    """The arguments that the model did not make up.

    What a look-up can give is kept only if the user said it. So is anything that looks like an id, an address or an
    amount. Free text and choices from a list are the model's to write; the preview marks those.
    """
    stated = " ".join([said(context), *(values.dumps(step.result) for step in context.steps.values())])
    kept = {}
    for name, value in arguments.items():
        if value is None or value == "":
            continue
        schema = offer.parameters.get(name)
        is_exact = isinstance(value, int | float) or (
            isinstance(value, str) and bool(re.fullmatch(r"\S*[\d@/]\S*", value))
        )
        must_be_said = name in offer.derived or name in context.inputs or (is_exact and not (schema and schema.choices))
        if not must_be_said or is_stated(value, stated):
            kept[name] = value
    return kept
