"""Chooses `auto`'s fallback chain with no model: by what the run gives, and for a small model by the goal's wording."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.planners.llm.clauses import clauses
from planrail.plans.facts import parse_fact
from planrail.tools.spec import ToolSpec
from planrail.tools.suppliers import sources_of

MANY_PARTS = 6
SOLVE_IT = "Solve the problem"  # the goal of a run that is given only a constraint problem
_DEPENDS = re.compile(
    r"\b(?:if|unless|until|whichever|depending|otherwise|why|investigate|diagnose)\b|如果|否则|直到|为什么|排查",
    re.IGNORECASE,
)
_OPTIMISES = re.compile(
    r"(?=.*(schedul|timetable|assign|allocat|rout|itinerar|visit|排班|排程|分配|路线))"
    r"(?=.*(minimi[sz]|maximi[sz]|optim|as many|as early|shortest|earliest|cheapest|fewest|least|最[短少早优多]))",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class GoalFeatures:
    parts: int  # things asked for, at a guess
    depends_on_results: bool
    is_risky: bool
    tools_chain: bool

    @classmethod
    def of(cls, context: PlannerContext) -> "GoalFeatures":
        specs = context.relevant_tools
        return cls(
            parts=len(clauses(context.goal)),
            depends_on_results=bool(_DEPENDS.search(context.goal)),
            is_risky=any(spec.has_side_effects for spec in specs),
            tools_chain=any(
                spec.preconditions or any(sources_of(spec, name, specs) for name in spec.takes.required)
                for spec in specs
            ),
        )


def states_a_problem(inputs: Mapping[str, Any]) -> bool:
    """Whether the input named `problem` looks like a constraint problem."""
    problem = inputs.get("problem")
    return isinstance(problem, Mapping) and "kind" in problem and bool(_entries(problem))


def _entries(problem: Mapping[str, Any]) -> list[Any]:
    return next((problem[key] for key in ("tasks", "items", "stops") if isinstance(problem.get(key), list)), [])


def _asks_only_for_a_solution(context: PlannerContext) -> bool:
    """Whether the goal is just to solve the problem, or the problem holds its own calls."""
    has_calls = any(isinstance(entry, Mapping) and "call" in entry for entry in _entries(context.inputs["problem"]))
    return context.goal == SOLVE_IT or has_calls


def effects_interfere(specs: Sequence[ToolSpec]) -> bool:
    """Whether a tool undoes a fact that some tool needs, which can defeat backward chaining."""
    undone = {fact.atom[0] for spec in specs for fact in map(parse_fact, spec.effects) if not fact.holds}
    return any(fact.holds and fact.atom[0] in undone for spec in specs for fact in map(parse_fact, spec.preconditions))


def choose_planners(
    context: PlannerContext, *, has_model: bool, has_simulator: bool, is_small: bool = True
) -> tuple[list[str], str]:
    """Returns the planners to try, the cheapest that fits first, and the reason for that one."""
    if states_a_problem(context.inputs) and not (context.achieve or context.open_step):
        if _asks_only_for_a_solution(context) or not has_model:
            return ["constraints"], "the inputs state a constraint problem"
        return ["plan", "react"], "the goal may ask for more than a solution to the problem in the inputs"
    fallbacks = ["tree"] if has_simulator else []
    if has_model:
        fallbacks += ["plan", "react"]
    if context.achieve and effects_interfere(context.tools):
        return ["solver", "goal", *fallbacks], "the goal is given as facts, and the tools undo each other's work"
    if context.achieve or not has_model:
        symbolic = ["goal", "solver"] if context.achieve else ["goal"]
        return [*symbolic, *fallbacks], "the goal is given as facts"
    if not is_small:
        if context._history is None:
            return ["plan", "react"], "an open step is planned at one go"
        return ["agent"], "the goal is in words, and the model is a capable one"
    if _OPTIMISES.match(context.goal) and len(re.findall(r"\d+", context.goal)) >= 4 and find_spec("ortools"):
        return ["constraints", *fallbacks], "the goal asks for the best arrangement, and gives numbers"
    if effects_interfere(context.tools) and all(spec.effects for spec in context.tools if spec.has_side_effects):
        return ["solver", "goal", *fallbacks], "every action declares its effects, and they undo each other"
    if has_simulator:
        return fallbacks, "there is a simulator to try ideas in"
    return _by_wording(context)


def _by_wording(context: PlannerContext) -> tuple[list[str], str]:
    features = GoalFeatures.of(context)
    if features.depends_on_results and not features.is_risky:
        return ["react", "plan"], "what to do depends on results, and no tool changes anything"
    if features.depends_on_results:
        return ["rolling", "react"], "what to do depends on results, and risky steps should be checked in groups"
    if features.tools_chain:
        return ["goal", "plan", "react"], "the tools say how they join up, so code can derive the steps"
    if features.parts >= MANY_PARTS and not context.open_step:
        return ["hierarchical", "plan"], f"the goal has about {features.parts} parts"
    if features.parts == 1:
        return ["direct", "plan", "react"], "the goal asks for one thing"
    return ["plan", "react"], "the goal has several parts, which may feed each other"
