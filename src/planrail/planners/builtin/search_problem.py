"""A run as a search problem: its states are imagined scenes, so trying a call there changes nothing."""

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
from planrail.planners.llm.tool_calling import Call
from planrail.plans.facts import Fact
from planrail.plans.references import BadReference, MissingValue, Reference, Unknown, escape, parse
from planrail.search.budgeted_model import BudgetedModel, fraction, json_in
from planrail.search.simulation import Prediction, SimulatedState
from planrail.solvers.classical.grounding import TooLarge, ground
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
    """With no model, it tries every call that the facts allow. Goal facts, where there are any, decide what is done."""

    def __init__(self, deps: PlannerDeps, context: PlannerContext) -> None:
        self._deps, self._context, self._goals = deps, context, parse_facts(context.achieve)
        self._specs = {spec.name: spec for spec in context.tools}
        self._simulator = deps.simulator(context.tools, context.meter)
        made = tuple(
            Prediction(id, step.tool, step.arguments or {}, "succeeds", "real", step.result)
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

    def key(self, scene: SimulatedState) -> Any:
        if self._goals and not (self._simulator or self._deps.models):
            return scene.facts
        return values.dumps([[call.tool, call.arguments] for call in scene.calls])

    async def propose(self, scene: SimulatedState, n: int) -> list[SimulatedState]:
        scenes = []
        for call in await self._suggested(scene, n) if self._deps.models else self._allowed(scene):
            if (found := await self._after(scene, call)) and found.calls[-1].outcome == "succeeds":
                scenes.append(found)
            elif found:
                self.dead_end = f"{found} would fail: {found.calls[-1].why}"
        return scenes

    async def _suggested(self, scene: SimulatedState, n: int) -> list[Call]:
        functions = [tool_calling.function_of(spec) for spec in self._context.relevant_tools]
        request = [Message("user", self._described(scene))]
        answer = await tool_calling.ask_for_calls(
            self._deps, self._context, "planning", _PROPOSING.format(n=n), functions, request
        )
        return answer.calls[:n]

    def _allowed(self, scene: SimulatedState) -> list[Call]:
        context = self._context
        if self._moves is None:
            try:
                self._moves = ground(context.tools, self.start.facts, self._goals, context.inputs, time.monotonic() + 5)
            except TooLarge as error:
                self._moves, self.dead_end = [], str(error)
        moves = [move for move in self._moves if all((f.atom in scene.facts) == f.holds for f in move.needs)]
        given = [{name: value for name, value in context.inputs.items() if name in m.spec.takes.fields} for m in moves]
        return [
            {"tool": move.spec.name, "arguments": escape({**inputs, **arguments_of(move)})}
            for move, inputs in zip(moves, given, strict=True)
        ]

    async def _after(self, scene: SimulatedState, call: Call) -> SimulatedState | None:
        context = self._context
        known = {id: step.result for id, step in context.steps.items() if step.state == "succeeded"}
        known |= {"inputs": context.inputs, **{c.step: c.result for c in scene.calls if c.basis != "declared"}}
        imagined = {earlier.step for earlier in scene.calls}

        def lookup(reference: Reference) -> Any:
            path = reference.paths[0]
            if path.root not in known and path.root not in imagined:
                raise MissingValue(f"no step is named {path.root}")
            return path.follow(known[path.root]) if path.root in known else Unknown(str(reference))

        try:
            spec = self._specs[call["tool"]]
            arguments = build_arguments(parse(call["arguments"]), spec, lookup)
        except (KeyError, BadReference, MissingValue):
            return None
        if (spec.name, arguments) in self._failed:
            return None
        found = await scene.after(
            decisions.free_id(spec.name, {*context.steps, *imagined}), spec, arguments, self._simulator
        )
        self._written[id(found.calls[-1])] = found.calls[-1], call["arguments"]
        return found

    async def evaluate(self, scene: SimulatedState) -> float:
        if self._goals and not self._deps.models:
            return (1 + self._met(scene)) / (1 + len(self._goals))
        reply = await self._judge().say(f"{self._described(scene)}\n{_VALUING}", schema=_VERDICT)
        verdict = self._verdicts[self.key(scene)] = json_in(reply, "score", int | float) or {"score": 0}
        return fraction(verdict["score"])

    def done(self, scene: SimulatedState) -> bool:
        if self._goals:
            return self._met(scene) == len(self._goals)
        return self._verdicts.get(self.key(scene), {}).get("done") is True

    def _met(self, scene: SimulatedState) -> int:
        return sum((fact.atom in scene.facts) == fact.holds for fact in self._goals)

    async def is_reached(self) -> bool:
        """By the calls that have really been made."""
        if not self._goals:
            await self.evaluate(self.start)
        return self.done(self.start)

    def is_progress(self, scene: SimulatedState) -> bool:
        return bool(self._deps.models) or self._met(scene) > self._met(self.start)

    async def reflect(self, path: Sequence[SimulatedState]) -> None:
        if self._deps.models:
            task = "These calls did not reach the goal. Say in one sentence what to do differently."
            self.lessons.append(prompts.summary(await self._judge().say(f"{self._described(path[-1])}\n{task}"), 300))

    def steps(self, scene: SimulatedState) -> list[dict[str, Any]]:
        """In the order in which they were imagined, since that is the only one that was tried."""
        ids = [call.step for call in scene.calls]
        return [
            {"id": call.step, "tool": call.tool, "arguments": self._written[id(call)][1], "depends_on": ids[:n][-1:]}
            for n, call in enumerate(scene.calls)
        ]

    def _judge(self) -> BudgetedModel:
        return BudgetedModel(self._deps.model("judging"), self._context.meter)

    def _described(self, scene: SimulatedState) -> str:
        facts = tuple(sorted(f"{Fact(atom)}" for atom in scene.facts))
        lines = [prompts.situation(replace(self._context, facts=facts))]
        lines += [f"Refused before: {diagnostic.message}" for diagnostic in self._context.diagnostics[:5]]
        lines += [f"Learnt from a failed attempt: {lesson}" for lesson in self.lessons[-3:]]
        lines += ["Suppose that these calls have been made:"] * bool(scene.calls)
        for call in scene.calls:
            result = "" if call.basis == "declared" else f" gives ({call.basis}) {brief(call.result, 400)}"
            lines.append(f"- {call.step}: {call_text(call.tool or '', call.arguments)}{result}")
        return "\n".join(lines)
