"""Reads steps as plain JSON, as the journal holds them and as planners write them. They may be malformed."""

import re
from collections.abc import Iterator
from typing import Any

ASK = "planrail.ask"  # the tool that an `ask` step calls
PRINTS = "It writes a line to the log."  # the description of a compiled print()


def body_of(step: dict[str, Any]) -> list[Any] | None:
    """The steps of its body or sub-plan."""
    holder = step["plan"] if isinstance(step.get("plan"), dict) else step
    return steps if isinstance(steps := holder.get("steps"), list) else None


def walk(steps: Any) -> Iterator[dict[str, Any]]:
    """Each step, and then those inside it."""
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict):
            yield step
            yield from walk(body_of(step))


def is_part_of(key: str | None, step: str) -> bool:
    """Whether a task is that step's, or inside it. The step may be given by its path, for all its items and rounds."""
    keys = (key or "", re.sub(r"\[\d+\]", "", key or ""))
    return any(it == step or it.startswith((f"{step}[", f"{step}/")) for it in keys)


def tools_in(steps: Any) -> list[str]:
    return [step["tool"] for step in walk(steps) if isinstance(step.get("tool"), str)]


def label_of(step: dict[str, Any]) -> str:
    """What it does, in a word or two."""
    if named := step.get("tool") or step.get("goal"):
        return str(named)
    return next((kind for kind in ("compute", "ask", "plan", "wait") if kind in step), "steps")
