"""A repair may not make a plan valid by leaving out what it was for."""

from collections.abc import Iterable
from typing import Any

from planrail.core.protocol import PlannerContext


def dropped_actions(context: PlannerContext, before: Iterable[str], after: Iterable[str]) -> list[str]:
    """The actions of a refused draft that its repair has neither kept nor replaced with a tool that it did not have.

    An action is a tool with side effects, or one that does not exist and so may have been meant to have them.
    """
    specs = {spec.name: spec for spec in context.tools}
    old, new = dict.fromkeys(before), dict.fromkeys(after)
    lost = [name for name in old if name not in new and (name not in specs or specs[name].has_side_effects)]
    added = [name for name in new if name not in old]
    acting = [name for name in added if name not in specs or specs[name].has_side_effects]
    replaced = len(lost) <= len(added) and sum(name in specs for name in lost) <= len(acting)
    return [] if replaced else lost


def unreadable(reason: str, notes: dict[str, Any]) -> dict[str, Any]:
    return {"decision": "unreadable", "reason": reason, "notes": notes}


def dropped(names: list[str], notes: dict[str, Any]) -> dict[str, Any]:
    reason = f"The repair drops {', '.join(names)}, and with it part of the goal. Keep it, or say that no tool fits."
    return unreadable(reason, notes)
