"""The planners that can be chosen by name: built in, or registered by an installed package."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from planrail.planners.deps import PlannerDeps

# By name, the class in planners/builtin. Each is imported on first use.
BUILT_IN = {
    "agent": "agent:AgentPlanner",
    "auto": "auto:AutoPlanner",
    "direct": "direct:DirectPlanner",
    "goal": "goal:GoalPlanner",
    "hierarchical": "hierarchical:HierarchicalPlanner",
    "hybrid": "hybrid:HybridPlanner",
    "plan": "plan:PlanPlanner",
    "react": "react:ReactPlanner",
    "rolling": "rolling:RollingPlanner",
    "saved": "saved:SavedPlanner",
    "solver": "solver:SolverPlanner",
    "constraints": "constraints:ConstraintsPlanner",
    "tree": "search:TreePlanner",
    "lats": "search:LatsPlanner",
    "saycan": "search:SaycanPlanner",
}
NEED_A_MODEL = ("agent", "direct", "hybrid", "plan", "react", "rolling")
GROUP = "planrail.planners"


def is_built_in(planner: object) -> bool:
    return isinstance(planner, str) and planner in BUILT_IN


def create(name: str, deps: "PlannerDeps") -> Any:
    kind = resolve_name(f"planrail.planners.builtin.{BUILT_IN[name]}")
    return kind(deps, create) if name == "auto" else kind(deps)


@cache
def installed() -> Mapping[str, "EntryPoint"]:
    """Finds the registered planners. None is imported until it is used, and none can take a built-in name."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=GROUP) if point.name not in BUILT_IN}
