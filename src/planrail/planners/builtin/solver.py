"""The `solver` planner: classical planning on the tools' preconditions and effects. A model only names goal facts."""

import time
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.checks.plan import parse_facts
from planrail.checks.risk import is_stated
from planrail.core.planner_api import PlannerContext
from planrail.errors import InputError
from planrail.futures import run_in_daemon_thread
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners import decisions
from planrail.planners.builtin import solver_support
from planrail.planners.builtin.backward_chaining import BackwardChain, NeedsInput, Unreachable
from planrail.planners.deps import PlannerDeps, role_in
from planrail.planners.llm import prompts, quantities, user_text
from planrail.plans.facts import Fact, parse_fact
from planrail.plans.references import escape
from planrail.solvers.classical.grounding import LATER, GroundingTooLarge, choices, ground, parameters, patterns
from planrail.solvers.classical.solving import route
from planrail.text import call_text, listed, shorten, suggest

MAX_PROBES = 2000
_PROBE_SECONDS = 2.0  # for listing the facts to probe
_INSTRUCTIONS = """\
Say which facts must be true once the user's goal is reached. Do not plan, and do not list what is true now.
Reply with JSON: {"facts": ["predicate(object, object)", "not predicate(object)"]}
If these predicates cannot say all that the user wants, reply {"facts": []}.
The predicates: """
_SCHEMA = {
    "type": "object",
    "properties": {"facts": {"type": "array", "items": {"type": "string"}}},
    "required": ["facts"],
}


class SolverPlanner:
    def __init__(self, deps: PlannerDeps) -> None:
        self.deps = deps

    async def next_step(self, context: PlannerContext) -> dict[str, Any]:
        notes = decisions.notes_of(context)
        notes = notes if notes.get("goal") == context.goal else {"goal": context.goal}
        if notes.pop("asked", False) and context.trigger == "answer":
            notes["confirmed"] = True
        if context.trigger == "idle":
            return await self._finish(context, notes)
        if context.constraints:
            return decisions.give_up("The solver cannot read a constraint in words.")
        if not (context.achieve or "facts" in notes):
            try:
                notes["facts"] = await self._ask_for_goal_facts(context, notes)
            except UnreadableReply as error:
                return decisions.unreadable(str(error), notes)
        if not (goals := parse_facts(context.achieve or notes["facts"])):
            return decisions.give_up("The goal cannot be put as facts that the tools give.")
        seconds = solver_support.seconds_for(self.deps, context)
        if not notes.pop("seen", False) and (unknown := facts_to_probe(context, goals, seconds)):
            return {"decision": "observe", "facts": unknown, "notes": {**notes, "seen": True}}
        decision = await self.solve(context, goals, notes)
        if decision["decision"] != "plan":
            return decision
        if context.refusals and decision["plan"] == context.refusals[-1].decision.get("plan"):
            return decisions.give_up(f"The solver's plan did not pass the check. {context.diagnostics[0].message}")
        return _confirm_if_in_doubt(context, decision, notes) if "facts" in notes else decision

    async def _ask_for_goal_facts(self, context: PlannerContext, notes: dict[str, Any]) -> list[str]:
        made = {(f.atom[0], len(f.atom)): f for spec in context.tools for f in map(parse_fact, spec.effects)}
        if not made:
            return []
        objects = _objects(context)
        shapes = ", ".join(str(Fact(fact.atom)).replace("{", "").replace("}", "") for fact in made.values())
        messages = [
            Message("system", f"{_INSTRUCTIONS}{shapes}\nThe objects: {listed(objects, 200)}"),
            Message("user", prompts.situation(replace(context, facts=()))),
            *prompts.repair_exchange(context, "Reply again with all the facts, corrected."),
        ]
        reply = await self.deps.ask(context, role_in(context), messages, _SCHEMA)
        notes["reply"] = shorten(reply.text, 20_000)
        texts = extract(reply, lambda value: isinstance(value, dict) and isinstance(value.get("facts"), list))["facts"]
        try:
            facts = parse_facts(map(values.as_text, texts))
        except InputError as error:
            # Not the usual hint: a small model would copy its examples.
            raise UnreadableReply(f"{error.message} The predicates: {shapes}.") from None
        for fact in facts:
            if (fact.atom[0], len(fact.atom)) not in made or "${" in str(fact):
                raise UnreadableReply(f"No tool gives {fact}. The predicates: {shapes}.")
            for term in fact.atom[1:]:
                if term not in objects and not is_stated(term, user_text.with_inputs(context)):
                    raise UnreadableReply(f'There is no object "{term}". {suggest(term, objects)}')
        return list(dict.fromkeys(map(str, facts)))

    async def solve(self, context: PlannerContext, goals: list[Fact], notes: dict[str, Any]) -> dict[str, Any]:
        notes["barred"] = [*notes.get("barred", ()), *_failed_calls(context)]
        barred = [(tool, terms) for tool, terms in notes["barred"]]
        atoms = {f.atom for f in parse_facts(context.facts)}
        deadline = time.monotonic() + solver_support.seconds_for(self.deps, context)
        found = await run_in_daemon_thread(
            lambda: route(
                context.tools,
                atoms,
                goals,
                context.inputs,
                optimal=self.deps.settings.optimal,
                deadline=deadline,
                engine="auto",
                barred=barred,
            ),
            "planrail-solver",
        )
        if found.status in ("unsolvable", "unknown"):
            subject = f" for {listed(notes['facts'])}, as the model read the goal" if "facts" in notes else ""
            if barred:
                return decisions.give_up(f"The solver found no way{subject} without the calls that failed.")
            # After a proof, a more flexible planner could only succeed by ignoring part of the goal.
            stop = decisions.decline if found.status == "unsolvable" else decisions.give_up
            return stop(f"The solver's verdict{subject} is {found.status}. {found.detail}")
        specs = {spec.name: spec for spec in context.tools}
        chain = BackwardChain(context, [tool for tool, _ in barred if tool in specs and not specs[tool].effects])
        try:
            for tool, arguments in found.calls:  # the chain fills the other parameters, and keeps only needed orderings
                chain.call(specs[tool], escape(arguments))
        except NeedsInput as question:
            return {**question.decision, "notes": notes}
        except Unreachable as problem:
            return decisions.give_up(f"The solver's plan cannot be completed: {problem}.")
        finals = [step.id for step in chain.steps if set(step.spec.makes(step.terms)) & set(goals)]
        plan = {"goal": context.goal, "steps": chain.documents(), "output": decisions.output_of(finals)}
        summary = f"{found.status}, by the {found.engine} engine"
        if "facts" in notes:
            plan["achieve"] = notes["facts"]
            summary += f", for {listed(notes['facts'])}"
        return {"decision": "plan", "plan": plan, "reason_summary": summary, "notes": notes}

    async def _finish(self, context: PlannerContext, notes: dict[str, Any]) -> dict[str, Any]:
        if "facts" not in notes:
            return decisions.FINISH
        made = [call_text(step.tool or "", step.arguments) for step in decisions.own_succeeded_steps(context)]
        explanation = await solver_support.explanation(
            self.deps, context, [*made, f"Now true: {', '.join(notes['facts'])}"]
        )
        return {"decision": "finish", "output": escape({"reached": notes["facts"], "explanation": explanation})}


def _objects(context: PlannerContext) -> list[str]:
    listed_by_tools = [
        term for spec in context.tools for name in parameters(spec) for term in choices(spec, name) or ()
    ]
    constants = [t for spec in context.tools for fact in patterns(spec) for t in fact.atom[1:] if "{" not in t]
    return list(
        dict.fromkeys([*(t for f in parse_facts(context.facts) for t in f.atom[1:]), *listed_by_tools, *constants])
    )


def facts_to_probe(context: PlannerContext, goals: list[Fact], seconds: float = _PROBE_SECONDS) -> list[str]:
    """Lists the probed facts that a plan could rest on. What the run believes of these may be out of date."""
    if not context.probed:
        return []
    atoms = {fact.atom for fact in parse_facts(context.facts)}
    deadline = time.monotonic() + min(seconds, _PROBE_SECONDS)
    try:
        moves = ground(context.tools, atoms, goals, context.inputs, deadline, context.probed)
    except GroundingTooLarge:
        return []  # the check still probes whatever the plan needs
    wanted = dict.fromkeys(fact.atom for fact in (*goals, *(fact for move in moves for fact in move.needs)))
    return [str(Fact(atom)) for atom in wanted if atom[0] in context.probed and LATER not in atom][:MAX_PROBES]


def _failed_calls(context: PlannerContext) -> list[list[Any]]:
    """Lists each failed call as a tool and its terms: the same tool may still serve for other objects."""
    specs = {spec.name: spec for spec in context.tools}
    found = []
    for step in (context.steps[id] for id in context.failed_steps):
        if (spec := specs.get(step.tool or "")) and step.arguments is not None:
            terms = {name: values.as_text(step.arguments.get(name)) for name in parameters(spec)}
            found.append([spec.name, terms])
    return found


def _confirm_if_in_doubt(context: PlannerContext, decision: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any]:
    """Asks a person to confirm the model's reading of the goal, if it may be wrong or the plan is risky."""
    tools = {call["tool"] for call in decisions.calls_in(decision)}
    unused = quantities.unused_quantities(context.goal, [notes["facts"], decision["plan"]["steps"]])
    doubts = solver_support.doubts_about(unused)
    if not tools and not context.steps:
        doubts.append("That is true already, so nothing would be done.")
    is_risky = any(spec.risk in ("high", "critical") for spec in context.tools if spec.name in tools)
    if notes.get("confirmed") or not (doubts or is_risky):
        return decision
    return solver_support.confirmation(notes["facts"], doubts, notes)
