"""Finds what people have answered and ordered. A row only says where to look: the details stay in the run's turns."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from planrail.core import events as e
from planrail.journal.db.base import Session

_ORDERS: dict[type, str] = {e.CancelRequested: "cancel", e.RollbackRequested: "rollback", e.RejectionLifted: "lift"}
AUDITED = frozenset([e.Answered, *_ORDERS])


class AuditEntry(NamedTuple):
    at: float
    run: str
    number: int  # among its run's entries
    person: str
    verdict: str
    request: str | None


class AuditFilter(NamedTuple):
    tenant: str
    requester: str | None = None
    since: float | None = None
    until: float | None = None  # itself left out
    person: str | None = None
    tool: str | None = None
    verdict: str | None = None


def tools_of(opened: e.RequestOpened) -> list[str]:
    """The request's own, or those of the calls that a plan's approval shows."""
    calls = (opened.details or {}).get("calls") or () if opened.topic == "plan" else ()
    return [tool for tool in dict.fromkeys([opened.tool, *(call.get("tool") for call in calls)]) if tool]


def add_entry(db: Session, run: str, event: Any, at: float, tools: Iterable[str], *, is_in_inbox: bool) -> None:
    """A message gets its row when it is sent, and keeps that one when a driver moves it into a turn."""
    verdict, request = _ORDERS.get(type(event)) or event.verdict, getattr(event, "request", "")
    (number,) = db.execute("SELECT coalesce(max(number), 0) + 1 FROM audit WHERE run = ?", [run]).fetchone()
    if not is_in_inbox and number > 1:
        query = (
            "SELECT min(number) FROM audit WHERE run = ? AND request = ? AND person = ? AND verdict = ? AND unread = 1"
        )
        if sent := db.execute(query, [run, request, event.by, verdict]).fetchone()[0]:
            db.execute("UPDATE audit SET unread = 0 WHERE run = ? AND number = ?", [run, sent])
            return
    named = "".join(f"\n{tool}\n" for tool in tools)
    if request and not named:  # it has closed, as when its rejection is lifted
        query = "SELECT coalesce(max(tools), '') FROM audit WHERE run = ? AND request = ?"
        (named,) = db.execute(query, [run, request]).fetchone()
    (tenant,) = db.execute("SELECT tenant FROM runs WHERE id = ?", [run]).fetchone()
    row = [run, number, tenant, getattr(event, "at", at), event.by, verdict, request, named, is_in_inbox]
    db.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def find_entries(
    db: Session, wanted: AuditFilter, after: tuple[float, str, int] | None, limit: int
) -> list[AuditEntry]:
    """Newest first. `after` is the first three fields of the entry before."""
    where, given = _conditions(wanted)
    if after:
        where, given = f"{where} AND (at, run, number) < (?, ?, ?)", [*given, *after]
    query = (
        "SELECT at, run, number, person, verdict, nullif(request, '') FROM audit "
        f"WHERE {where} ORDER BY at DESC, run DESC, number DESC LIMIT ?"
    )
    return [AuditEntry(*row) for row in db.execute(query, [*given, limit])]


def count_entries(db: Session, wanted: AuditFilter) -> int:
    where, given = _conditions(wanted)
    return int(db.execute(f"SELECT count(*) FROM audit WHERE {where}", given).fetchone()[0])


def _conditions(wanted: AuditFilter) -> tuple[str, list[Any]]:
    tests = {
        "tenant = ?": wanted.tenant,
        "EXISTS (SELECT 1 FROM runs WHERE id = run AND requester = ?)": wanted.requester,
        "at >= ?": wanted.since,
        "at < ?": wanted.until,
        "person = ?": wanted.person,
        "replace(tools, ?, '') <> tools": wanted.tool and f"\n{wanted.tool}\n",  # LIKE treats case differently in each
        "verdict = ?": wanted.verdict,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given), list(given.values())
