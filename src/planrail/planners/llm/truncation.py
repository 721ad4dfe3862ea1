"""Shortens results for a prompt. A large one is shown as its reference, with an outline that code makes."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.text import shorten

WIDTH = 1500  # characters, for one of the latest results that a small model is shown
MAX_SHOWN = 60
_LATEST, _OLDER_WIDTH = 8, 200


def is_large(value: Any) -> bool:
    return len(values.dumps(value)) > _OLDER_WIDTH * 2


def width(id: str, context: PlannerContext) -> int:
    ended = [other for other, step in context.steps.items() if step.state == "succeeded"]
    if context._result_size:
        return context._result_size if id in ended[-_LATEST:] else min(context._result_size, WIDTH)
    return WIDTH if id in ended[-_LATEST:] else _OLDER_WIDTH


def shown(reference: str, value: Any, room: int) -> str:
    text = values.dumps(value)
    if len(text) <= room:
        return text
    return f"${{{reference}}}, too large to show ({len(text):,} characters): {outline(value, room)}"


def outline(value: Any, room: int) -> str:
    outlines = (_outline(value, most, 3) for most in (20, 8, 3, 1))
    return next((text for text in outlines if len(text) <= room), shorten(_outline(value, 1, 2), room))


def cut(arguments: dict[str, Any]) -> dict[str, Any]:
    texts = {name: values.as_text(value) for name, value in arguments.items()}
    return {name: shorten(text, 300) if len(text) > 300 else arguments[name] for name, text in texts.items()}


def _outline(value: Any, most: int, depth: int) -> str:
    """Describes the value's shape, with its first entries."""
    if isinstance(value, dict):
        keys = list(value)[: most * 4 if depth else 0]
        shown = [f"{values.dumps(shorten(key, 60))}:{_outline(value[key], most, depth - 1)}" for key in keys]
        if len(value) > len(keys):
            shown.append(f"…{len(value):,} fields in all")
        return "{" + ",".join(shown) + "}"
    if isinstance(value, list):
        shown = [_outline(item, most, depth - 1) for item in value[: most if depth else 0]]
        if len(value) > len(shown):
            shown.append(f"…{len(value):,} items in all")
        return "[" + ",".join(shown) + "]"
    return values.dumps(shorten(value, 60 * most) if isinstance(value, str) else value)
