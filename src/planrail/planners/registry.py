"""The planners that can be chosen by name."""

from planrail.core.protocol import Planner
from planrail.models.base import Model
from planrail.tools.spec import ToolSpec


def names() -> list[str]:
    return ["goal", "plan"]


def create(name: str, model: Model | None) -> Planner:
    if name == "goal":
        from planrail.planners.goal import GoalPlanner

        return GoalPlanner(model)
    from planrail.planners.plan import PlanPlanner

    return PlanPlanner(model)


def default_for(specs: list[ToolSpec]) -> str:
    """`goal` where the catalog says how its tools join up, so that code can derive the steps; else `plan`."""
    from planrail.planners.sources import sources_of

    joined = any(
        spec.preconditions or any(sources_of(spec, name, specs) for name in spec.takes.required) for spec in specs
    )
    return "goal" if joined else "plan"
