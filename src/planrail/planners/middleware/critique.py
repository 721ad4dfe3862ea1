"""A second look at a plan before it runs. The check says whether it can run; this asks whether it is a good one."""

import re
from collections.abc import Iterator
from typing import Any

from planrail import values
from planrail.checks.fields import read_leniently
from planrail.checks.risk import is_stated
from planrail.core.planner_api import PlannerContext
from planrail.models.base import Message
from planrail.models.replies import UnreadableReply, extract
from planrail.planners.builtin.saved import fitting_plans
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts
from planrail.planners.middleware.base import Finding, NextStep, ask_to_revise
from planrail.plans.document import Plan, all_steps
from planrail.plans.graph import Graph
from planrail.plans.references import references
from planrail.tools.spec import RISKS, ToolSpec

KINDS = ("missing", "overlap", "too_coarse", "too_fine", "cheaper")
_INSTRUCTIONS = """\
Review a plan for the user's goal. Reply with JSON: {"faults": [{"kind": "...", "why": "one sentence"}]}
If the plan is good, reply {"faults": []}. The kinds:
- missing: no step does something that the goal asks for.
- overlap: two steps do the same work.
- too_coarse: one step hides several things that should be checked apart.
- too_fine: a step adds nothing, or several do what one tool does.
- cheaper: fewer or safer calls would do.

Tools:
"""
_FAULT = {"type": "object", "properties": {"kind": {"enum": list(KINDS)}, "why": {"type": "string"}}}
_SCHEMA = {
    "type": "object",
    "properties": {"faults": {"type": "array", "items": {**_FAULT, "required": ["kind", "why"]}}},
    "required": ["faults"],
}
_EXACT = re.compile(r"[A-Za-z0-9][\w.@/-]*[A-Za-z0-9]|\d", re.ASCII)


def with_critique(next_step: NextStep, deps: PlannerDeps) -> NextStep:
    """Gives each new plan one round of review. A critique can be wrong, so the planner may keep its first plan."""

    async def decide(context: PlannerContext) -> Any:
        decision = await next_step(context)
        if not isinstance(decision, dict) or decision.get("decision") != "plan" or fitting_plans(deps, context):
            return decision
        findings = await critique(deps, context, decision.get("plan"))
        if not findings:
            return decision
        revised = await ask_to_revise(next_step, context, decision, findings)
        is_revised = revised.get("decision") == "plan" and revised.get("plan") != decision["plan"]
        is_revised |= bool(context._written)  # an agent's history says that its first plan was refused
        chosen = revised if is_revised else decision
        messages = " ".join(message for _, message in findings)
        summary = f"{'revised after' if is_revised else 'kept despite'} critique: {messages}"
        return {**chosen, "reason_summary": "; ".join(filter(None, [chosen.get("reason_summary"), summary]))}

    return decide


async def critique(deps: PlannerDeps, context: PlannerContext, document: Any) -> list[Finding]:
    """Finds a plan's weaknesses by rules. A model is asked only if the rules find none."""
    plan, faults = read_leniently(document)
    if plan is None or faults or not plan.steps:
        return []  # the check will say more than a critic could
    found = list(by_rules(context, plan))
    if found or not deps.models:
        return found
    system = _INSTRUCTIONS + "\n".join(
        f"- {t.name}: {prompts.summary(t.description, 120)}" for t in context.relevant_tools
    )
    shown = "The next steps only, with more to come" if plan.partial else "Plan"
    request = f"{prompts.situation(context)}\n{shown}: {values.dumps(plan.to_dict()['steps'])}"
    reply = await deps.ask(context, "judging", [Message("system", system), Message("user", request)], _SCHEMA)
    try:
        reported = extract(reply, lambda value: isinstance(value, dict) and isinstance(value.get("faults"), list))[
            "faults"
        ]
    except UnreadableReply:
        return []
    usable = [
        fault for fault in reported if isinstance(fault, dict) and fault.get("kind") in KINDS and fault.get("why")
    ]
    return [(fault["kind"], prompts.summary(values.as_text(fault["why"]), 300)) for fault in usable[:5]]


def by_rules(context: PlannerContext, plan: Plan) -> Iterator[Finding]:
    specs = {spec.name: spec for spec in context.tools}
    if not plan.partial:
        yield from _uncovered(context, plan)
    seen: dict[str, str] = {}
    has_effects = any(specs[step.tool].has_side_effects for step in all_steps(plan.steps) if step.tool in specs)
    for step in plan.steps:
        spec = specs.get(step.tool or "")
        does = step.model_dump(
            include={"tool", "arguments", "goal", "for_each", "when", "compute", "ask", "steps", "plan", "repeat"}
        )
        first = step.id if step.wait else seen.setdefault(values.digest(does), step.id)
        looks_again = (
            spec is not None
            and not spec.has_side_effects
            and has_effects
            and (step.depends_on or step.after or step.follows)
        )
        if first != step.id and not (looks_again or (step.compute and step.id in plan.source_lines)):
            yield "overlap", f'"{first}" and "{step.id}" do the same thing.'
        if step.goal and step.goal.casefold() == context.goal.casefold() and len(plan.steps) > 1:
            yield "too_coarse", f'"{step.id}" only restates the whole goal.'
        if spec and (better := next((other for other in context.tools if _is_cheaper(other, spec)), None)):
            yield "cheaper", f"{better.name} has the same effects as {spec.name}, at less cost or risk."
    if has_effects and not plan.partial:
        yield from _unused_reads(plan, specs)


def _unused_reads(plan: Plan, specs: dict[str, ToolSpec]) -> Iterator[Finding]:
    graph = Graph(plan)
    wanted = {path.root for reference in references(graph.output) for path in reference.paths}
    for node in graph.order:
        spec = specs.get(node.step.tool or "")
        is_plain_read = spec and not (spec.has_side_effects or spec.effects or spec.success_criteria or node.criteria)
        if is_plain_read and not node.followers and node.id not in wanted and not plan.success_criteria:
            yield "too_fine", f'Nothing uses the result of "{node.id}".'


def _uncovered(context: PlannerContext, plan: Plan) -> Iterator[Finding]:
    """Finds ids, addresses and amounts in the goal that no step uses. Each is likely a missed request."""
    called = [step.arguments for step in context.steps.values()]
    written = values.dumps([plan.to_dict()["steps"], dict(context.inputs), called])
    for word in dict.fromkeys(_EXACT.findall(context.goal)):
        value = float(word) if re.fullmatch(r"\d+(\.\d+)?", word) else word
        if re.search(r"[\d@]", word) and not is_stated(value, written):
            yield "missing", f"The goal mentions {word}, and no step uses it."


def _is_cheaper(other: ToolSpec, spec: ToolSpec) -> bool:
    mine, theirs = ((RISKS.index(tool.risk), tool.cost, tool.duration) for tool in (spec, other))
    can_stand_in = set(other.preconditions) <= set(spec.preconditions) and set(other.takes.required) <= set(
        spec.takes.fields
    )
    is_no_worse = all(a <= b for a, b in zip(theirs, mine, strict=True)) and theirs != mine
    return bool(spec.effects) and set(other.effects) == set(spec.effects) and can_stand_in and is_no_worse
