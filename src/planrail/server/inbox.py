"""Filters and counts for the open requests, from their rows in the index."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

FACETS = ("kind", "tool", "risk")


def find(
    rows: list[tuple[int, dict[str, Any]]],
    filters: Mapping[str, str | None],
    search: str,
    *,
    is_oldest_first: bool,
    limit: int,
    cursor: int | None,
) -> dict[str, Any]:
    """A facet's counts take the other filters into account, so each says what choosing it would give."""
    words, given = search.casefold().split(), {name: value for name, value in filters.items() if value}
    rows = [(place, row) for place, row in rows if not words or _has(row, words)]

    def matching(apart_from: str = "") -> list[tuple[int, dict[str, Any]]]:
        tests = [(name, value) for name, value in given.items() if name != apart_from]
        return [(place, row) for place, row in rows if all(row[name] == value for name, value in tests)]

    found = matching() if is_oldest_first else matching()[::-1]
    rest = [it for it in found if cursor is None or (it[0] > cursor if is_oldest_first else it[0] < cursor)]
    return {
        "items": [row for _, row in rest[:limit]],
        "next": rest[limit - 1][0] if len(rest) > limit else None,
        "total": len(found),
        "before": len(found) - len(rest),
        "counts": {name: Counter(row[name] for _, row in matching(name) if row[name]) for name in FACETS},
    }


def _has(row: dict[str, Any], words: list[str]) -> bool:
    parts = [row.get(name) for name in ("id", "goal", "requester", "step", "tool", "message", "summary")]
    parts += [f"{name}={text}" for name, text in (row.get("arguments") or {}).items()]
    text = " ".join(filter(None, parts)).casefold()
    return all(word in text for word in words)
