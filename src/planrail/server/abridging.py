"""Users' values in replies that hold many. What is cut says so, and another route gives it whole."""

from typing import Any

from planrail import values


def abridged(value: Any, most: int = 2000) -> Any:
    """The value itself, or else the start of its JSON."""
    text = values.dumps(value)
    return value if len(text) <= most else f"{text[:most]}… ({len(text):,} characters in all)"


def each_abridged(given: dict[str, Any], most: int = 2000) -> dict[str, Any]:
    return {name: abridged(value, most) for name, value in given.items()}
