"""Puts the calls that a model named into a chain, and accounts for each of their values that the chain does not use."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.planners.builtin.backward_chaining import BackwardChain, NeedsInput, Unreachable
from planrail.planners.llm import unsourced_values
from planrail.planners.llm.tool_calling import ProposedCall
from planrail.plans.references import escape
from planrail.text import brief, listed
from planrail.tools.spec import ToolSpec
from planrail.tools.suppliers import sources_of


class NamedCalls:
    """Adds the calls in `notes` to a backward chain. Raises NeedsInput where the user must be asked."""

    def __init__(self, context: PlannerContext, chain: BackwardChain, notes: dict[str, Any]) -> None:
        self._context = context
        self._chain = chain
        self._notes = notes
        self._calls: list[ProposedCall] = notes.get("calls", [])
        self._unused_amounts = unsourced_values.unused_amounts(context, self._calls) if self._calls else []
        self.ids: list[str] = []  # of each call's step
        self.remarks: dict[str, list[str]] = {}  # by step

    def add_all(self) -> None:
        specs = {spec.name: spec for spec in self._chain.specs}
        last_effect = None
        before_effect: list[str] = []
        for number, call in enumerate(self._calls):
            if (spec := specs.get(call["tool"])) is None:
                raise Unreachable(f"{call['tool']} has failed, or may no longer be used")
            # The second "on" of on, off, on is a call of its own, and so is any repeat of one that is not idempotent.
            id = self._add(number, spec, before_effect if spec.idempotent else self.ids)
            if last_effect:  # keep the user's order: a notice must not go out before, or without, what it announces
                self._chain.order_after(id, last_effect)
            if spec.has_side_effects and id not in self.ids:
                last_effect = id
                before_effect = list(self.ids)
            self.ids.append(id)
        self._chain.sources = {}

    def _add(self, number: int, spec: ToolSpec, apart_from: list[str]) -> str:
        chain = self._chain
        call = self._calls[number]
        stated = escape(call["arguments"])
        own = {name: value for name, value in stated.items() if _is_own(spec, name)}
        chain.wanted = {}
        chain.sources = call.get("sources", {})
        try:
            id = chain.call(spec, own, given=stated, apart_from=apart_from)
        except NeedsInput:
            self._resolve_unsourced(number, spec)  # this question comes first, since it can show what the model wrote
            raise
        remarks = self._resolve_unsourced(number, spec)
        self._ask_about_amounts(number, spec)
        self._ask_about_a_repeat(number, spec, id)
        for name, value in call["arguments"].items():
            if name not in own and name not in chain.wanted and spec.has_side_effects:
                remarks.append(f"{spec.name} does not use {name} = {brief(value)}, which the model wrote.")
        self.remarks.setdefault(id, []).extend(remarks)
        return id

    def _resolve_unsourced(self, number: int, spec: ToolSpec) -> list[str]:
        """Asks the user about each unsourced value, and returns remarks on those that need no question.

        No question is needed where a look-up gives the value to a call that changes nothing or has an approver.
        """
        remarks = []
        for name, value in self._calls[number].get("doubts", {}).items():
            wrote = f"The model wrote {name} = {brief(value)}, which the user did not say"
            consumer = spec if _is_own(spec, name) else self._chain.wanted.get(name)
            if consumer is None:
                remarks.append(f"{wrote}; {spec.name} does not use it.")
                continue
            sources = self._sources(consumer, name)
            is_looked_up = len(sources) == 1 and name in consumer.takes.required and name not in self._context.inputs
            if (
                self._unused_amounts
                or not is_looked_up
                or self._acts_without_approval(spec)
                or self._acts_without_approval(consumer)
            ):
                raise NeedsInput(unsourced_values.question(self._notes, number, consumer, name, sources=sources))
            remarks.append(f"{wrote}; {consumer.name} gets it from {sources[0]}.")
        return remarks

    def _ask_about_amounts(self, number: int, spec: ToolSpec) -> None:
        """Asks about an amount that the model dropped: for "Refund $10", a look-up must not supply the whole price."""
        call = self._calls[number]
        if not (self._unused_amounts and spec.has_side_effects):
            return
        given = {*call["arguments"], *call.get("sources", ()), *self._context.inputs}
        for name, schema in spec.takes.fields.items():
            is_amount = schema.types - {"null"} <= {"integer", "number"}
            if is_amount and name not in given and (sources := self._sources(spec, name)):
                why = f"You said {listed(self._unused_amounts)}, which no call uses."
                raise NeedsInput(unsourced_values.question(self._notes, number, spec, name, why, sources))

    def _ask_about_a_repeat(self, number: int, spec: ToolSpec, id: str) -> None:
        """Asks whether a repeated call is meant. It may be the model's mistake, and only the user knows."""
        if spec.idempotent or self._calls[number].get("is_meant"):
            return
        made = {step.id: values.digest(step.arguments) for step in self._chain.steps if step.spec is spec}
        if id in made and any(made.get(earlier) == made[id] for earlier in self.ids):
            raise NeedsInput(unsourced_values.repeat_question(self._notes, number))

    def _acts_without_approval(self, spec: ToolSpec) -> bool:
        return spec.has_side_effects and not unsourced_values.has_approver(self._context, spec)

    def _sources(self, spec: ToolSpec, name: str) -> list[str]:
        return [source.spec.name for source in sources_of(spec, name, self._chain.specs)]


def _is_own(spec: ToolSpec, name: str) -> bool:
    """Whether `name` is a parameter of the tool itself, and not of a look-up behind it."""
    return spec.takes.child(name) is not None and (name in spec.takes.fields or not spec.takes.fields)
