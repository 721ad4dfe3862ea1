"""What a call costs: its tool's `cost`, plus any amounts that depend on its arguments, as PDDL's functions do."""

from collections.abc import Iterable, Mapping, Sequence

from planrail.plans.facts import fill_placeholders
from planrail.tools.spec import ToolSpec

# An annotation in a tool's schema, such as [{"terms": ["{from}", "{to}"], "costs": {"quay depot": 4}}].
COST_TABLES = "x-planrail-costs"


def has_cost(spec: ToolSpec) -> bool:
    return bool(spec.cost) or COST_TABLES in spec.parameters


def cost_of(spec: ToolSpec, terms: Mapping[str, str]) -> float:
    amounts = [
        table["costs"].get(" ".join(fill_placeholders(term, terms) for term in table["terms"]), 0)
        for table in spec.parameters.get(COST_TABLES, ())
    ]
    return round(sum(amounts, spec.cost), 9) if amounts else spec.cost


def total_cost(calls: Sequence[tuple[ToolSpec, Mapping[str, str]]], specs: Iterable[ToolSpec]) -> float:
    """Adds up the calls' costs. If none of the tools has a cost, it counts the calls."""
    return sum(cost_of(*call) for call in calls) if any(map(has_cost, specs)) else len(calls)
