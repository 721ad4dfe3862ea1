"""Who answered what, and what came of it."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from planrail import values
from planrail.journal.audit import AuditEntry, AuditFilter, count_entries, find_entries
from planrail.journal.db.base import Database
from planrail.server import audit_csv, audit_rows
from planrail.server.errors import ApiError
from planrail.server.routes.common import Limit, Served, Who, router
from planrail.server.service import Service
from planrail.server.threads import query_apart

routes = router("requests")

Verdict = Literal["approve", "reject", "answer", "happened", "not_happened", "lift", "cancel", "rollback"]
Name = Annotated[str | None, Query(min_length=1, max_length=200)]
_CURSOR = r"^[0-9]{1,12}(\.[0-9]{1,20})?_[0-9a-z]{1,60}_[0-9]{1,9}$"
_TIME = "ISO 8601, in UTC unless it says otherwise, or seconds since 1970."
_ROWS_AT_ONCE = 200


class AuditOutcome(BaseModel):
    state: str
    text: str
    error: str | None
    request: str | None


class AuditRow(BaseModel):
    at: float
    by: str
    verdict: Verdict
    comment: str | None
    edits: dict[str, Any] | None
    was: dict[str, Any] | None
    answer: Any
    kind: str | None
    tool: str | None
    tools: list[str]
    arguments: dict[str, Any] | None
    calls: list[dict[str, Any]] | None
    summary: str | None
    message: str | None
    risk: str | None
    outcome: AuditOutcome | None
    requester: str | None
    goal: str | None
    run: str
    conversation: str | None
    step: str | None
    request: str | None
    replaced_by: str | None
    left_out: dict[str, int] = {}


class Audit(BaseModel):
    items: list[AuditRow]
    next: str | None
    total: int


@routes.get("/audit", response_model=Audit, responses={200: {"content": {"text/csv": {}}}})
async def audit(
    service: Served,
    caller: Who,
    since: Annotated[datetime | None, Query(description=_TIME)] = None,
    until: Annotated[datetime | None, Query(description=f"Itself left out. {_TIME}")] = None,
    person: Name = None,
    tool: Name = None,
    verdict: Verdict | None = None,
    format: Annotated[Literal["json", "csv"], Query(description="CSV has every row, whole.")] = "json",
    brief: Annotated[bool, Query(description="Give each value as shortened JSON text.")] = False,
    limit: Limit = 50,
    cursor: Annotated[str | None, Query(pattern=_CURSOR, description="`next`, from the page before.")] = None,
) -> Response:
    """Each answer, lifted rejection, cancellation and rollback, newest first, with its outcome as it now stands."""
    wanted = AuditFilter(caller.tenant, caller.sees_only(), _seconds(since), _seconds(until), person, tool, verdict)
    if wanted.since is not None and wanted.until is not None and wanted.until <= wanted.since:
        raise ApiError(422, "The period ends before it starts.", "Give an end that is later than the start.")
    if not service.journal.database.has_table("audit"):
        raise ApiError(409, "This store is of an older format, which has no audit.", "Write to it once to upgrade it.")
    if format == "csv":
        saved_as = {"Content-Disposition": 'attachment; filename="audit.csv"'}
        return StreamingResponse(_as_csv(service, wanted), headers=saved_as, media_type="text/csv; charset=utf-8")

    def find(database: Database) -> tuple[list[AuditEntry], int]:
        with database.transaction(writes=False) as db:
            return find_entries(db, wanted, _position(cursor), limit + 1), count_entries(db, wanted)

    def write(row: audit_rows.Row) -> bytes:
        return values.dumps(audit_rows.brief(row) if brief else row).encode(errors="replace")

    entries, total = await query_apart(service.journal, find)
    following = "_".join(map(str, entries[limit - 1][:3])) if len(entries) > limit else None
    items = b",".join(await audit_rows.read_rows(service, entries[:limit], write))
    body = b'{"items":[%b],"next":%b,"total":%d}' % (items, values.dumps(following).encode(), total)
    return Response(body, media_type="application/json")


async def _as_csv(service: Service, wanted: AuditFilter) -> AsyncIterator[bytes]:
    """If the store fails part way, the reply breaks off, so that it cannot pass for the whole."""
    after: tuple[float, str, int] | None = None

    def find(database: Database) -> list[AuditEntry]:
        with database.transaction(writes=False) as db:
            return find_entries(db, wanted, after, _ROWS_AT_ONCE)

    yield audit_csv.HEADING
    while entries := await query_apart(service.journal, find):
        yield b"".join(await audit_rows.read_rows(service, entries, audit_csv.csv_line))
        after = entries[-1][:3]


def _seconds(time: datetime | None) -> float | None:
    return None if time is None else (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _position(cursor: str | None) -> tuple[float, str, int] | None:
    if cursor is None:
        return None
    at, run, number = cursor.split("_")
    return float(at), run, int(number)
