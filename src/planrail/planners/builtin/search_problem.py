"""A run as a search problem. Its states are simulated, so trying a call there changes nothing."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.checks.arguments import build_arguments
from planrail.checks.plan import parse_facts
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.planners import decisions
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts, tool_calling
from planrail.planners.llm.tool_calling import ProposedCall
from planrail.plans.facts import Fact
from planrail.plans.references import BadReference, MissingValue, Reference, Unknown, escape, parse
from planrail.search.budgeted_model import BudgetedModel, fraction, json_in
from planrail.search.simulation import Prediction, SimulatedState
from planrail.solvers.classical.grounding import GroundingTooLarge, ground
from planrail.solvers.classical.solving import arguments_of
from planrail.solvers.classical.task import Move
from planrail.text import brief, call_text

_PROPOSING = """\
You explore ways to the user's goal. Give up to {n} different choices for the one next call, the best first. Only one \
of them will be made. Take every value from the goal, or refer to an earlier step's result, as in "${{step.field}}".
If the goal has been reached, or no function helps, make no call."""
_VALUING = """From 0 to 10, how near do these calls come to the goal, with nothing unasked for? Is all of it reached? \
Reply with JSON: {"score": N, "done": true or false}"""
_VERDICT = {
    "type": "object",
    "properties": {"score": {"type": "integer"}, "done": {"type": "boolean"}},
    "required": ["score", "done"],
}


class ToolSearchProblem:
    """The search space of tool calls. With no model, every call that the facts allow is tried.

    Goal facts, where there are any, decide whether a state is a solution.
    """

    def __init__(self, deps: PlannerDeps, context: PlannerContext) -> None:
        self._deps = deps
        self._context = context
        self._goals = parse_facts(context.achieve)
        self._specs = {spec.name: spec for spec in context.tools}
        self._simulator = deps.simulator(context.tools, context.meter)
        made = tuple(
            Prediction(id, step.tool, step.arguments or {}, outcome="succeeds", basis="real", result=step.result)
            for id, step in context.steps.items()
            if step.state == "succeeded" and step.tool
        )
        self.start = SimulatedState(
            frozenset(fact.atom for fact in parse_facts(context.facts)), (), context.probed, made
        )
        self._failed = [(context.steps[id].tool, context.steps[id].arguments) for id in context.failed_steps]
        self._written: dict[int, tuple[Prediction, dict[str, Any]]] = {}  # each call's arguments, as a plan holds them
        self._verdicts: dict[Any, dict[str, Any]] = {}
        self._moves: list[Move] | None = None
        self.lessons: list[str] = []
        self.dead_end = ""

    def key(self, state: SimulatedState) -> Any:
        if self._goals and not (self._simulator or self._deps.models):
            return state.facts
        return values.dumps([[call.tool, call.arguments] for call in state.calls])

    async def propose(self, state: SimulatedState, n: int) -> list[SimulatedState]:
        states = []
        calls = await self._calls_from_model(state, n) if self._deps.models else self._calls_from_facts(state)
        for call in calls:
            found = await self._after(state, call)
            if found is None:
                continue
            if found.calls[-1].outcome == "succeeds":
                states.append(found)
            else:
                self.dead_end = f"{found} would fail: {found.calls[-1].why}"
        return states

    async def _calls_from_model(self, state: SimulatedState, n: int) -> list[ProposedCall]:
        functions = [tool_calling.function_of(spec) for spec in self._context.relevant_tools]
        request = [Message("user", self._describe_state(state))]
        answer = await tool_calling.ask_for_calls(
            self._deps, self._context, "planning", _PROPOSING.format(n=n), functions, request
        )
        return answer.calls[:n]

    def _calls_from_facts(self, state: SimulatedState) -> list[ProposedCall]:
        context = self._context
        if self._moves is None:
            try:
                self._moves = ground(context.tools, self.start.facts, self._goals, context.inputs, time.monotonic() + 5)
            except GroundingTooLarge as error:
                self._moves = []
                self.dead_end = str(error)
        moves = [move for move in self._moves if all((f.atom in state.facts) == f.holds for f in move.needs)]
        given = [{name: value for name, value in context.inputs.items() if name in m.spec.takes.fields} for m in moves]
        return [
            {"tool": move.spec.name, "arguments": escape({**inputs, **arguments_of(move)})}
            for move, inputs in zip(moves, given, strict=True)
        ]

    async def _after(self, state: SimulatedState, call: ProposedCall) -> SimulatedState | None:
        context = self._context
        known = {id: step.result for id, step in context.steps.items() if step.state == "succeeded"}
        known |= {"inputs": context.inputs, **{c.step: c.result for c in state.calls if c.basis != "declared"}}
        simulated = {earlier.step for earlier in state.calls}

        def lookup(reference: Reference) -> Any:
            path = reference.paths[0]
            if path.root not in known and path.root not in simulated:
                raise MissingValue(f"no step is named {path.root}")
            return path.follow(known[path.root]) if path.root in known else Unknown(str(reference))

        try:
            spec = self._specs[call["tool"]]
            arguments = build_arguments(parse(call["arguments"]), spec, lookup)
        except (KeyError, BadReference, MissingValue):
            return None
        if (spec.name, arguments) in self._failed:
            return None
        found = await state.after(
            decisions.free_id(spec.name, {*context.steps, *simulated}), spec, arguments, self._simulator
        )
        self._written[id(found.calls[-1])] = found.calls[-1], call["arguments"]
        return found

    async def evaluate(self, state: SimulatedState) -> float:
        if self._goals and not self._deps.models:
            return (1 + self._goals_met(state)) / (1 + len(self._goals))
        reply = await self._judge().say(f"{self._describe_state(state)}\n{_VALUING}", schema=_VERDICT)
        verdict = self._verdicts[self.key(state)] = json_in(reply, "score", int | float) or {"score": 0}
        return fraction(verdict["score"])

    def done(self, state: SimulatedState) -> bool:
        if self._goals:
            return self._goals_met(state) == len(self._goals)
        return self._verdicts.get(self.key(state), {}).get("done") is True

    def _goals_met(self, state: SimulatedState) -> int:
        return sum((fact.atom in state.facts) == fact.holds for fact in self._goals)

    async def is_reached(self) -> bool:
        """Whether the calls that have really been made reach the goal."""
        if not self._goals:
            await self.evaluate(self.start)
        return self.done(self.start)

    def is_progress(self, state: SimulatedState) -> bool:
        return bool(self._deps.models) or self._goals_met(state) > self._goals_met(self.start)

    async def reflect(self, path: Sequence[SimulatedState]) -> None:
        if self._deps.models:
            task = "These calls did not reach the goal. Say in one sentence what to do differently."
            self.lessons.append(
                prompts.summary(await self._judge().say(f"{self._describe_state(path[-1])}\n{task}"), 300)
            )

    def steps(self, state: SimulatedState) -> list[dict[str, Any]]:
        """Returns the state's calls as plan steps in sequence, since no other order was simulated."""
        ids = [call.step for call in state.calls]
        return [
            {"id": call.step, "tool": call.tool, "arguments": self._written[id(call)][1], "depends_on": ids[:n][-1:]}
            for n, call in enumerate(state.calls)
        ]

    def _judge(self) -> BudgetedModel:
        return BudgetedModel(self._deps.model("judging"), self._context.meter)

    def _describe_state(self, state: SimulatedState) -> str:
        facts = tuple(sorted(f"{Fact(atom)}" for atom in state.facts))
        lines = [prompts.situation(replace(self._context, facts=facts))]
        lines += [f"Refused before: {diagnostic.message}" for diagnostic in self._context.diagnostics[:5]]
        lines += [f"Learnt from a failed attempt: {lesson}" for lesson in self.lessons[-3:]]
        if state.calls:
            lines.append("Suppose that these calls have been made:")
        for call in state.calls:
            result = "" if call.basis == "declared" else f" gives ({call.basis}) {brief(call.result, 400)}"
            lines.append(f"- {call.step}: {call_text(call.tool or '', call.arguments)}{result}")
        return "\n".join(lines)
