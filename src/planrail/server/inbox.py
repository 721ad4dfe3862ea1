"""Filters and counts for the open requests, from their rows in the index."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from planrail.journal.run_words import words_in
from planrail.server.auth.permissions import ANSWER, Caller

FACETS = ("kind", "tool", "risk")


Rows = list[tuple[int, dict[str, Any]]]  # each with its place


def page_of(rows: Rows, limit: int) -> dict[str, Any]:
    items = [{name: value for name, value in row.items() if name != "words"} for _, row in rows[:limit]]
    return {"items": items, "next": rows[limit - 1][0] if len(rows) > limit else None}


def find(
    rows: Rows, filters: Mapping[str, str | None], search: str, *, is_oldest_first: bool, limit: int, cursor: int | None
) -> dict[str, Any]:
    """A facet's counts take the other filters into account, so each says what choosing it would give."""
    words, given = words_in(search), {name: value for name, value in filters.items() if value}
    rows = [(place, row) for place, row in rows if not words or _has(row, words)]

    def matching(apart_from: str = "") -> Rows:
        tests = [(name, value) for name, value in given.items() if name != apart_from]
        return [(place, row) for place, row in rows if all(row[name] == value for name, value in tests)]

    found = matching()[::-1] if is_oldest_first else matching()
    rest = [it for it in found if cursor is None or (it[0] > cursor if is_oldest_first else it[0] < cursor)]
    return page_of(rest, limit) | {
        "total": len(found),
        "before": len(found) - len(rest),
        "counts": {name: Counter(row[name] for _, row in matching(name) if row[name]) for name in FACETS},
    }


def waits_for(caller: Caller, row: dict[str, Any]) -> bool:
    """Whether the caller's answer is one that it still needs."""
    name = caller.principal.name.casefold()
    is_own = row["requester"].casefold() == name
    if row["kind"] == "event" or not (caller.may(ANSWER) or (is_own and row["kind"] == "clarification")):
        return False
    if name in map(str.casefold, row["approved_by"]) or (
        is_own and (row["kind"], row["risk"]) == ("approval", "critical")
    ):
        return False
    return not row["roles"] or not set(row["roles"]).isdisjoint(caller.principal.roles)


def _has(row: dict[str, Any], words: list[str]) -> bool:
    parts = [row.get(name) for name in ("id", "goal", "requester", "step", "tool", "message", "summary", "words")]
    parts += [f"{name}={text}" for name, text in (row.get("arguments") or {}).items()]
    text = " ".join(words_in(" ".join(filter(None, parts))))
    return all(word in text for word in words)
