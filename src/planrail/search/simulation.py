"""Predicts what a call would do: by its declared effects, by a user's simulator, or by a model's guess."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from planrail import values
from planrail.checks.arguments import argument_faults
from planrail.core.execution.criteria import first_unmet
from planrail.core.planner_api import OutOfBudget
from planrail.errors import InputError, PlanrailError, Refused, RetryableError, ToolFailed, describe
from planrail.plans.facts import Atom
from planrail.plans.references import is_known, spelled
from planrail.search.budgeted_model import json_in
from planrail.search.explorer import maybe_await
from planrail.text import brief, call_text
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.spec import ToolSpec


@dataclass(frozen=True)
class Prediction:
    """What a call is predicted to do.

    With the basis `declared`, the result is not known. A simulator also sees the `real` calls of the run.
    """

    step: str
    tool: str | None
    arguments: dict[str, Any]
    outcome: Literal["succeeds", "fails", "skipped", "uncertain"] = "succeeds"
    basis: Literal["declared", "simulated", "guess", "real"] = "declared"
    result: Any = None
    why: str = ""


@dataclass(frozen=True)
class Guess:
    """A simulator returns this for a result, or a failure, that it only supposes."""

    result: Any = None
    error: str | None = None


# Given the tool's name, its arguments and the calls before it. It returns the result, a Guess or NotImplemented, or
# raises ToolFailed.
Simulator = Callable[[str, dict[str, Any], Sequence[Prediction]], Any]


@dataclass(frozen=True)
class SimulatedState:
    """A simulated state of the world, and the calls that led to it."""

    facts: frozenset[Atom]
    calls: tuple[Prediction, ...] = ()
    probed: Collection[str] = ()  # predicates that only the real world can answer for
    made: tuple[Prediction, ...] = ()  # the run's real calls, which come before `calls`

    def __str__(self) -> str:
        return call_text(self.calls[-1].tool or "", self.calls[-1].arguments) if self.calls else "start"

    async def after(
        self, step: str, spec: ToolSpec, arguments: dict[str, Any], simulator: Simulator | None
    ) -> "SimulatedState":
        call = Prediction(step, spec.name, spelled(arguments))
        unmet = [
            fact
            for fact in spec.needs(arguments)
            if (fact.atom in self.facts) != fact.holds and fact.atom[0] not in self.probed
        ]
        if faults := argument_faults(arguments, spec):
            call = replace(call, outcome="fails", why=faults[0].message)
        elif unmet:
            call = replace(call, outcome="fails", why=f"it needs {unmet[0]}")
        elif simulator and is_known(arguments):
            call = await self._simulated(call, spec, simulator)
        made = spec.makes(arguments) if call.outcome == "succeeds" else []
        facts = self.facts - {f.atom for f in made if not f.holds} | {f.atom for f in made if f.holds}
        return replace(self, facts=facts, calls=(*self.calls, call))

    async def _simulated(self, call: Prediction, spec: ToolSpec, simulator: Simulator) -> Prediction:
        try:
            answer = await maybe_await(simulator(spec.name, values.copy(call.arguments), (*self.made, *self.calls)))
        except (ToolFailed, RetryableError) as error:
            return replace(call, outcome="fails", basis="simulated", why=describe(error))
        except (PlanrailError, OutOfBudget):
            raise
        except Exception as error:
            hint = "Raise ToolFailed to predict a failure, or return NotImplemented to go by declared effects."
            raise InputError(f"For {spec.name}, the simulator raised {describe(error)}", hint) from None
        if answer is NotImplemented:
            return call
        call = replace(call, basis="guess" if isinstance(answer, Guess) else "simulated")
        if isinstance(answer, Guess) and answer.error:
            return replace(call, outcome="fails", why=answer.error)
        result = values.to_json(
            answer.result if isinstance(answer, Guess) else answer, f"The prediction for {spec.name}"
        )
        broken = first_unmet(spec.criteria, {"result": result, "arguments": call.arguments})
        return replace(call, result=result, outcome="fails" if broken else "succeeds", why=broken or "")


def guessing(ask: Callable[[str], Any], specs: Iterable[ToolSpec]) -> Simulator:
    """Makes a simulator that has a model guess each result. `ask` returns the model's reply to a prompt."""
    by_name = {spec.name: spec for spec in specs}

    async def guess(tool: str, arguments: dict[str, Any], before: Sequence[Prediction]) -> Any:
        earlier = "".join(f"{call_text(c.tool or '', c.arguments)} gave {brief(c.result, 300)}\n" for c in before[-10:])
        prompt = (
            f"{tool}: {by_name[tool].description}\nIts result's schema: {brief(by_name[tool].returns, 2000)}\n{earlier}"
            f'Predict {call_text(tool, arguments, 300)}. Reply with JSON: {{"works": true, "result": …}}, or '
            '{"works": false, "why": "…"}'
        )
        if not (answer := json_in(await ask(prompt), "works", bool)):
            return NotImplemented
        return (
            Guess(answer.get("result")) if answer["works"] else Guess(error=str(answer.get("why") or "it would fail"))
        )

    return guess


def live(tools: Catalog | Iterable[Entry], *, reset: Callable[[], Any] | None = None) -> Simulator:
    """A simulator that really calls tools, outside the gate and the journal.

    It refuses one with side effects, unless `reset` puts the world back to its start. The world is then reset before
    and after each call, and the path that leads to the call is played again.
    """
    catalog = Catalog(tools)
    lock = asyncio.Lock()
    for spec in catalog.specs.values():
        if spec.untrusted or spec.sensitive or spec.outbound or catalog[spec.name]._handler.context_name:
            hint = "Leave it out: labels, and a StepContext, exist only in a run."
            raise InputError(f"A search cannot really call {spec.name}.", hint)

    async def call(name: str, arguments: dict[str, Any]) -> Any:
        tool = catalog[name]
        try:
            return tool._dump(await maybe_await(tool(**tool._arguments(arguments))))
        except Exception as error:
            raise ToolFailed(describe(error)) from None

    async def simulate(name: str, arguments: dict[str, Any], before: Sequence[Prediction]) -> Any:
        if name not in catalog:
            return NotImplemented
        if reset is None:
            if catalog.specs[name].has_side_effects:
                hint = "Leave it out, to go by its declared effects, or pass reset= for a world that can be put back."
                raise Refused(f"A search may not try {name}, which has side effects.", hint)
            return await call(name, arguments)
        async with lock:
            await maybe_await(reset())
            try:
                for earlier in (c for c in before if c.tool in catalog and c.outcome == "succeeds"):
                    await call(earlier.tool or "", earlier.arguments)
                return await call(name, arguments)
            finally:
                await maybe_await(reset())

    return simulate
