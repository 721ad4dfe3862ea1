"""The planners that can be chosen by name: built in, or registered by an installed package."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from planrail.planners.assets import Assets

BUILT_IN = (
    "auto",
    "direct",
    "goal",
    "hierarchical",
    "hybrid",
    "plan",
    "react",
    "rolling",
    "saved",
    "solver",
    "constraints",
    "tree",
    "lats",
    "saycan",
)
NEED_A_MODEL = ("direct", "hybrid", "plan", "react", "rolling")
_HOMES = dict.fromkeys(("tree", "lats", "saycan"), "searching")
GROUP = "planrail.planners"


def create(name: str, assets: "Assets") -> Any:
    kind = getattr(import_module(f"planrail.planners.{_HOMES.get(name, name)}"), f"{name.capitalize()}Planner")
    return kind(assets, create) if name == "auto" else kind(assets)


@cache
def installed() -> Mapping[str, "EntryPoint"]:
    """None is imported until it is used, and none can take a built-in name."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=GROUP) if point.name not in BUILT_IN}
