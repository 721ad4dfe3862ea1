"""Saved plans, and whether one fits a goal. A goal such as "Refund the {item}" has a placeholder for each input."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planrail import values
from planrail.compiler.plan_files import read_plan_file, with_plan_files
from planrail.core.planner_api import PlannerContext, as_document
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.plans.document import Plan, all_steps
from planrail.plans.facts import parse_fact
from planrail.plans.references import MissingValue
from planrail.plans.rewrite import with_inputs
from planrail.text import misspelling_of, suggest
from planrail.tools.catalog import Catalog
from planrail.tools.schemas import Schema

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# A placeholder takes one word or a quotation, or "Refund the {item}" would swallow "lamp and mail Ann".
_ONE_VALUE = r'"[^"]+"|“[^”]+”|[^\s"“”,;?，。；、？]+?'
# The full stop that ends a sentence. The dots of ".." or "a/." belong to the value.
_END = r"(?:(?<![./\\\s])\.|\s*[!。！]+)?"


@dataclass(frozen=True)
class SavedPlan:
    source: str
    plan: Plan

    @classmethod
    def load(cls, given: Any, catalog: Callable[[], Catalog]) -> "SavedPlan":
        if isinstance(given, str | os.PathLike):
            saved = cls(os.path.basename(given), validated(Plan, read_plan_file(given, catalog)))
        else:
            plan = validated(Plan, with_plan_files(as_document(given), None, catalog), "A saved plan")
            saved = cls(f'"{plan.goal}"', plan)
        if not (saved.plan.goal or saved.plan.achieve):
            raise InputError(f"The saved plan {saved.source} has no goal, so it can fit none.", 'Add "goal".')
        for placeholder in _PLACEHOLDER.findall(saved.plan.goal):
            if placeholder not in saved.plan.inputs:
                hint = suggest(placeholder, saved.plan.inputs, 'Or declare it under "inputs".')
                raise InputError(
                    f"The goal of {saved.source} has {{{placeholder}}}, which is not one of its inputs.", hint
                )
        return saved

    @property
    def signature(self) -> str | None:
        """For a model, if a step can name it: only a file has a name."""
        return (
            None if self.source.startswith('"') else f"{self.source}({', '.join(self.plan.inputs)}): {self.plan.goal}"
        )

    def fitted(self, context: PlannerContext) -> dict[str, Any] | None:
        """Returns the plan with its inputs written in, if it does all that the context asks."""
        plan = self.plan
        usable = {spec.name for spec in context.tools}
        if context.constraints or any(step.tool and step.tool not in usable for step in all_steps(plan.steps)):
            return None
        stated = self._values_in(context.goal)
        if stated is None and not (context.achieve and context.goal == ", ".join(context.achieve)):
            return None
        given = {name: schema["default"] for name, schema in plan.inputs.items() if "default" in schema}
        for name in plan.inputs:
            schema = Schema.of(plan.inputs[name])
            offered = {**context.inputs, **(stated or {})}
            if name in offered:
                given[name] = schema.decode(offered[name], scalars=True)
            elif misspelling_of(name, offered.keys() - plan.inputs.keys()):  # its default must not hide a typo
                return None
            if name not in given or schema.complaint(given[name]):
                return None
        try:
            document = with_inputs({**plan.to_dict(), "inputs": {}}, given)
        except MissingValue:
            return None
        promised = set(map(parse_fact, document.get("achieve", ())))
        if stated is None and promised != set(map(parse_fact, context.achieve)):
            return None
        return {**document, "goal": context.goal}

    def _values_in(self, goal: str) -> dict[str, str] | None:
        pieces = _PLACEHOLDER.split(self.plan.goal.strip().rstrip(".!。！").rstrip())
        names = pieces[1::2]
        pattern = "".join(
            self._placeholder_pattern(piece) if n % 2 else _wording(piece) for n, piece in enumerate(pieces)
        )
        if not pattern or len(goal) > 2000:
            return None
        found = re.fullmatch(pattern + _END, goal.strip(), re.IGNORECASE)
        if not found:
            return None
        stated = [text[1:-1] if text[0] in '"“' else text for text in found.groups()]
        bound = dict(zip(names, stated, strict=True))
        return bound if [bound[name] for name in names] == stated else None

    def _placeholder_pattern(self, name: str) -> str:
        choices = [re.escape(values.as_text(choice)) for choice in self.plan.inputs[name].get("enum", ()) if choice]
        return f"({'|'.join([*choices, _ONE_VALUE])})"


class _NoToolsYet(Exception):
    pass


class SavedPlans:
    """Read at once, so that a fault is found early. One in Python may have to wait for the MCP servers' tools."""

    def __init__(self, given: Sequence[Any], catalog: Callable[[], Catalog]) -> None:
        self._given, self._catalog = given, catalog
        self._early: dict[int, SavedPlan] = {}
        for number, plan in enumerate(given):
            with contextlib.suppress(_NoToolsYet):
                self._early[number] = SavedPlan.load(plan, self._catalog_so_far)

    def _catalog_so_far(self) -> Catalog:
        try:
            return self._catalog()
        except InputError:
            raise _NoToolsYet from None

    @cached_property
    def _all(self) -> list[SavedPlan]:
        return [self._early.get(n) or SavedPlan.load(plan, self._catalog) for n, plan in enumerate(self._given)]

    def __iter__(self) -> Iterator[SavedPlan]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._given)

    def __contains__(self, plan: object) -> bool:
        return plan in self._all


def _wording(text: str) -> str:
    """Returns a pattern that matches these words, however they are spaced."""
    return r"\s+".join(map(re.escape, re.split(r"\s+", text)))
