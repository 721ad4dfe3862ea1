"""The `constraints` planner: CP-SAT solves a problem from the inputs, or one that a model writes down as data."""

import itertools
from dataclasses import asdict
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.errors import InputError, require
from planrail.futures import run_in_daemon_thread
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import decisions
from planrail.planners.builtin import solver_support
from planrail.planners.builtin.routing import states_a_problem
from planrail.planners.deps import PlannerDeps, role_in
from planrail.planners.llm import prompts, quantities
from planrail.plans.references import escape
from planrail.solvers.constraints.explanations import read_back, told
from planrail.solvers.constraints.format import Assignment, ConstraintProblem, Routing, read_problem
from planrail.solvers.constraints.ordering import handovers
from planrail.solvers.constraints.solving import Solution, solve_constraints
from planrail.text import shorten

_INSTRUCTIONS = """\
Write the user's problem down as JSON, for a solver. Do not solve it. Use one of these three forms, and leave out what \
does not apply.
Tasks in time: {"kind": "schedule", "tasks": [{"id": "a", "duration": 30, "windows": [["9:00", "17:00"]], \
"after": ["b"], "uses": ["r"]}], "resources": {"r": {"capacity": 1, "busy": [["12:00", "13:00"]]}}, "deadline": "18:00"}
Items in slots: {"kind": "assignment", "items": [{"id": "a", "size": 1, "allowed": ["s"], "costs": {"s": 5}}], \
"slots": {"s": {"capacity": 2}}, "apart": [["a", "b"]], "together": [["a", "c"]]}
Visits with travel: {"kind": "routing", "start": "P", "start_time": "9:00", "stops": [{"id": "a", "place": "Q", \
"duration": 30, "windows": [["13:00", "15:30"]], "optional": true}], "travel": {"P": {"Q": 10}, "Q": {"P": 12}}}
Give every duration in one unit: minutes, if there are times of day. Write those on the 24-hour clock.
"optional": true means that an entry may be left out, and that as many as possible are wanted.
If the problem has none of these forms, reply {"cannot": "why not"}."""
_CALLS = """
If the user wants an entry carried out, add "call": {"tool": "...", "arguments": {...}} to it. In an argument, \
"{start}", "{end}" and "{slot}" stand for the solver's answer. Tools:
"""


class ConstraintsPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        notes = decisions.notes_of(context)
        is_given = states_a_problem(context.inputs) and not context.open_step
        if context.trigger == "idle":
            return await self._finish(context, notes) if "solution" in notes else decisions.FINISH
        if context.failed_steps or ("solution" in notes and (context.steps or is_given) and not notes.get("asked")):
            cause = f" {context.diagnostics[0].message}" if context.diagnostics else ""
            return decisions.give_up(f"The solved calls cannot all be made, and the problem is not solved anew.{cause}")
        if is_given and context.constraints:
            return decisions.give_up("The solver cannot read a constraint in words. Put it into the problem.")
        if notes.get("asked") and context.trigger == "answer":
            return await self._act(context, {**notes, "asked": False})
        require("ortools", "cpsat")
        notes = {}
        try:
            document = context.inputs["problem"] if is_given else await self._ask_for_problem(context, notes)
            if "cannot" in document:
                return decisions.give_up(
                    f"The goal is no constraint problem: {prompts.summary(str(document['cannot']))}"
                )
            problem = read_problem(document)
        except (UnreadableReply, InputError) as error:
            return decisions.give_up(str(error)) if is_given else decisions.unreadable(str(error), notes)
        seconds = solver_support.seconds_for(self.deps, context)
        solution = await run_in_daemon_thread(lambda: solve_constraints(problem, seconds=seconds), "planrail-solver")
        if solution.cost is None:
            reading = "" if is_given else ", as the model read the goal,"
            return decisions.decline(  # a more flexible planner could only succeed by breaking a constraint
                f"The solver's verdict{reading} is {solution.status}. {' '.join(told(problem, solution))}"
            )
        notes |= {"problem": document, "solution": asdict(solution)}
        if not is_given:
            notes["unused"] = quantities.unused_quantities(" ".join([context.goal, *context.constraints]), document)
            if _needs_confirming(context, problem, notes["unused"]):
                doubts = solver_support.doubts_about(notes["unused"])
                return solver_support.confirmation(read_back(problem), doubts, notes)
        return await self._act(context, notes)

    async def _ask_for_problem(self, context: PlannerContext, notes: dict[str, Any]) -> Any:
        actions = [prompts.tool_entry(spec) for spec in context.relevant_tools if spec.has_side_effects]
        messages = [
            Message("system", _INSTRUCTIONS + (_CALLS + "\n".join(actions) if actions else "")),
            Message("user", prompts.situation(context)),
            *prompts.repair_exchange(context, "Reply again with the whole problem, corrected."),
        ]
        reply = await self.deps.ask(
            context, role_in(context), messages, {"type": "object", "additionalProperties": True}
        )
        notes["reply"] = shorten(reply.text, 20_000)
        return extract(reply, lambda value: isinstance(value, dict) and bool(value.keys() & {"kind", "cannot"}))

    async def _act(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        problem = read_problem(notes["problem"])
        solution = Solution(**notes["solution"])
        if not (steps := _steps(problem, solution, context)):
            return {**await self._finish(context, notes), "notes": notes}
        plan = {"goal": context.goal, "steps": steps}
        return {"decision": "plan", "plan": plan, "reason_summary": f"{solution.status}, by CP-SAT", "notes": notes}

    async def _finish(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        output = dict(notes["solution"])
        problem = read_problem(notes["problem"])
        if "unused" in notes:
            explanation = await solver_support.explanation(
                self.deps, context, told(problem, Solution(**notes["solution"]))
            )
            output |= {"reading": read_back(problem), "unused": notes["unused"], "explanation": explanation}
        return {"decision": "finish", "output": escape(output)}


def _needs_confirming(context: PlannerContext, problem: ConstraintProblem, unused: list[str]) -> bool:
    """Whether a person must confirm the model's reading: before a risky call, or before any change if in doubt."""
    called = {entry.call.tool for entry in problem.entries if entry.call}
    risks = {spec.risk for spec in context.tools if spec.name in called}
    return bool(risks & {"high", "critical"} or (unused and "medium" in risks))


def _steps(problem: ConstraintProblem, solution: Solution, context: PlannerContext) -> list[dict[str, Any]]:
    """Builds a step for each entry that has a call. An entry with none passes its orderings on."""
    entries: dict[str, Any] = {entry.id: entry for entry in problem.entries}
    answer = solution.answer
    if isinstance(problem, Assignment):
        waits: dict[str, list[str]] = {}
    elif isinstance(problem, Routing):
        waits = {later: [earlier] for earlier, later in itertools.pairwise(answer)}
    else:
        waits = {id: [*entries[id].after, *more] for id, more in handovers(problem, answer).items()}
    ids: dict[str, str] = {}
    for id in (id for id in answer if entries[id].call):
        ids[id] = decisions.free_id(id, {*context.steps, *ids.values()})
    steps = []
    for id, name in ids.items():
        before = list(waits.get(id, ()))
        for other in before:
            before += [more for more in waits.get(other, ()) if other not in ids and more not in before]
        placeholders: dict[str, Any] = {"{slot}": answer[id]}
        if not isinstance(problem, Assignment):
            placeholders = {"{start}": answer[id], "{end}": answer[id] + entries[id].duration}
        call = entries[id].call
        needs = list(dict.fromkeys(ids[other] for other in before if other in ids))
        steps.append(
            {
                "id": name,
                "tool": call.tool,
                "arguments": escape(_filled(call.arguments, placeholders)),
                "depends_on": needs,
            }
        )
    return steps


def _filled(value: Any, placeholders: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, placeholders) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, placeholders) for item in value]
    if not isinstance(value, str):
        return value
    for placeholder, replacement in placeholders.items():
        if value == placeholder:
            return replacement
        value = value.replace(placeholder, values.as_text(replacement))
    return value
