"""How hard and how risky a goal looks, judged with no model: from its wording, and from what the tools declare."""

import re
from dataclasses import dataclass

from planrail.core.protocol import PlannerContext
from planrail.tools.sources import sources_of

MANY_PARTS = 6
_BREAKS = re.compile(
    r"[.?!]\s+|[;\n。；？]|\b(?:and|then|also|after that|finally)\b|然后|并且|之后|最后|同时", re.IGNORECASE
)
_DEPENDS = re.compile(
    r"\b(?:if|unless|until|whichever|depending|otherwise|why|investigate|diagnose)\b|如果|否则|直到|为什么|排查",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Weight:
    parts: int  # things asked for, at a guess
    depends_on_results: bool
    is_risky: bool
    tools_join_up: bool

    @classmethod
    def of(cls, context: PlannerContext) -> "Weight":
        specs = context.relevant_tools
        return cls(
            parts=sum(bool(re.search(r"\w", part)) for part in _BREAKS.split(context.goal)),
            depends_on_results=bool(_DEPENDS.search(context.goal)),
            is_risky=any(spec.has_side_effects for spec in specs),
            tools_join_up=any(
                spec.preconditions or any(sources_of(spec, name, specs) for name in spec.takes.required)
                for spec in specs
            ),
        )


def ladder(context: PlannerContext) -> tuple[list[str], str]:
    """Planners to try, the cheapest that fits first, and the reason for that one."""
    weight = Weight.of(context)
    if context.achieve:
        return ["goal", "plan", "react"], "the goal is given as facts"
    if weight.depends_on_results and not weight.is_risky:
        return ["react", "plan"], "what to do depends on results, and no tool changes anything"
    if weight.depends_on_results:
        return ["rolling", "react"], "what to do depends on results, and risky steps should be checked in groups"
    if weight.tools_join_up:
        return ["goal", "plan", "react"], "the tools say how they join up, so code can derive the steps"
    if weight.parts >= MANY_PARTS and not context.open_step:
        return ["hierarchical", "plan"], f"the goal has about {weight.parts} parts"
    if weight.parts == 1:
        return ["direct", "plan", "react"], "the goal asks for one thing"
    return ["plan", "react"], "the goal has several parts, which may feed each other"
