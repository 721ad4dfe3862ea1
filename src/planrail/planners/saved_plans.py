"""Saved plans, and whether one fits a goal. A goal such as "Refund the {item}" has a hole for each input."""

import os
import re
from dataclasses import dataclass
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext, as_document
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.plans.document import Plan, read_plan
from planrail.plans.facts import parse_fact
from planrail.plans.references import MissingValue
from planrail.plans.rewrite import with_inputs
from planrail.text import misspelling_of, suggest
from planrail.tools.schemas import Schema

_HOLE = re.compile(r"\{(\w+)\}")
# A hole takes one word or a quotation. If it took more, "Refund the {item}" would swallow "lamp and mail Ann".
_ONE_VALUE = r'"[^"]+"|“[^”]+”|[^\s"“”,;?，。；、？]+?'
# The full stop that ends a sentence. The dots of ".." or "a/." belong to the value.
_END = r"(?:(?<![./\\\s])\.|\s*[!。！]+)?"


@dataclass(frozen=True)
class SavedPlan:
    source: str
    plan: Plan

    @classmethod
    def load(cls, given: Any) -> "SavedPlan":
        if isinstance(given, str | os.PathLike):
            saved = cls(os.path.basename(given), validated(Plan, read_plan(given)))
        else:
            plan = validated(Plan, as_document(given), "A saved plan")
            saved = cls(f'"{plan.goal}"', plan)
        if not (saved.plan.goal or saved.plan.achieve):
            raise InputError(f"The saved plan {saved.source} has no goal, so it can fit none.", 'Add "goal".')
        for hole in _HOLE.findall(saved.plan.goal):
            if hole not in saved.plan.inputs:
                hint = suggest(hole, saved.plan.inputs, 'Or declare it under "inputs".')
                raise InputError(f"The goal of {saved.source} has {{{hole}}}, which is not one of its inputs.", hint)
        return saved

    def fitted(self, context: PlannerContext) -> dict[str, Any] | None:
        """The plan with its inputs written in, if it does all that the context asks."""
        plan, usable = self.plan, {spec.name for spec in context.tools}
        if context.constraints or any(step.tool and step.tool not in usable for step in plan.steps):
            return None
        said = self._values_in(context.goal)
        if said is None and not (context.achieve and context.goal == ", ".join(context.achieve)):
            return None
        given = {name: schema["default"] for name, schema in plan.inputs.items() if "default" in schema}
        for name in plan.inputs:
            schema, offered = Schema.of(plan.inputs[name]), {**context.inputs, **(said or {})}
            if name in offered:
                given[name] = schema.decode(offered[name], scalars=True)
            elif misspelling_of(name, offered.keys() - plan.inputs.keys()):  # its default must not hide the slip
                return None
            if name not in given or schema.complaint(given[name]):
                return None
        try:
            document = with_inputs({**plan.to_dict(), "inputs": {}}, given)
        except MissingValue:
            return None
        promised = set(map(parse_fact, document.get("achieve", ())))
        if said is None and promised != set(map(parse_fact, context.achieve)):
            return None
        return {**document, "goal": context.goal}

    def _values_in(self, goal: str) -> dict[str, str] | None:
        pieces = _HOLE.split(self.plan.goal.strip().rstrip(".!。！").rstrip())
        names = pieces[1::2]
        pattern = "".join(self._hole(piece) if n % 2 else _wording(piece) for n, piece in enumerate(pieces))
        if not pattern or len(goal) > 2000 or not (found := re.fullmatch(pattern + _END, goal.strip(), re.IGNORECASE)):
            return None
        said = [text[1:-1] if text[0] in '"“' else text for text in found.groups()]
        bound = dict(zip(names, said, strict=True))
        return bound if [bound[name] for name in names] == said else None

    def _hole(self, name: str) -> str:
        choices = [re.escape(values.as_text(choice)) for choice in self.plan.inputs[name].get("enum", ()) if choice]
        return f"({'|'.join([*choices, _ONE_VALUE])})"


def _wording(text: str) -> str:
    """A pattern for these words, however they are spaced."""
    return r"\s+".join(map(re.escape, re.split(r"\s+", text)))
