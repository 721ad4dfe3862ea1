"""Finds runs and open requests without reading their turns. Commits keep these rows in step with the journal."""

import json
from typing import Any

from planrail.journal.database import Connection
from planrail.journal.records import RUN_COLUMNS, RunSummary

_NEWEST = 2**62


class Index:
    """A page comes newest first, with the cursor of the next page or None."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._db.transaction(writes=False) as db:
            return db.execute(query, values).fetchall()

    def run(self, id: str) -> RunSummary | None:
        return next((RunSummary(*row) for row in self._rows(f"SELECT {RUN_COLUMNS} FROM runs WHERE id = ?", id)), None)

    def runs(
        self, tenant: str, limit: int, cursor: int | None = None, state: str | None = None, search: str | None = None
    ) -> tuple[list[RunSummary], int | None]:
        tests = {
            "tenant = ?": tenant,
            "rowid < ?": cursor,
            "state = ?": state,
            "instr(lower(id || ' ' || requester || ' ' || goal), lower(?))": search,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        query = f"SELECT rowid, {RUN_COLUMNS} FROM runs WHERE {' AND '.join(given)} ORDER BY rowid DESC LIMIT ?"
        rows = self._rows(query, *given.values(), limit + 1)
        return [RunSummary(*row[1:]) for row in rows[:limit]], _cursor(rows, limit)

    def requests(self, tenant: str, limit: int, cursor: int | None = None) -> tuple[list[dict[str, Any]], int | None]:
        query = (
            "SELECT requests.rowid, requests.id, run, goal, requester, summary "
            "FROM requests JOIN runs ON runs.id = run "
            "WHERE requests.tenant = ? AND requests.rowid < ? ORDER BY requests.rowid DESC LIMIT ?"
        )
        rows = self._rows(query, tenant, _NEWEST if cursor is None else cursor, limit + 1)
        found = [
            {"id": id, "run": run, "goal": goal, "requester": requester, **json.loads(summary)}
            for _, id, run, goal, requester, summary in rows[:limit]
        ]
        return found, _cursor(rows, limit)

    def count_requests(self, tenant: str) -> int:
        return int(self._rows("SELECT count(*) FROM requests WHERE tenant = ?", tenant)[0][0])

    # For a host, which keeps its runs going

    def host_of(self, run: str) -> str | None:
        return next((host for (host,) in self._rows("SELECT host FROM runs WHERE id = ?", run)), None)

    def set_host(self, run: str, host: str) -> None:
        with self._db.transaction() as db:
            db.execute("UPDATE runs SET host = ? WHERE id = ?", [host, run])

    def needing_a_driver(self, host: str) -> list[str]:
        """Those with work to do or mail to take up, whether or not they have a driver now."""
        query = (
            "SELECT id FROM runs WHERE host = ? AND unfinished "
            "UNION SELECT run FROM mail CROSS JOIN runs ON runs.id = run WHERE host = ?"
        )
        return [id for (id,) in self._rows(query, host, host)]

    def with_expiries(self, host: str, now: float) -> list[str]:
        query = "SELECT DISTINCT run FROM requests CROSS JOIN runs ON runs.id = run WHERE due <= ? AND host = ?"
        return [id for (id,) in self._rows(query, now, host)]

    def clear_expiries(self, run: str, until: float) -> None:
        """An expiry fires once, even if the run is in no state to ask again."""
        if due := self._rows("SELECT id FROM requests WHERE due <= ? AND run = ?", until, run):
            with self._db.transaction() as db:
                db.executemany("UPDATE requests SET due = NULL WHERE id = ?", due)


def _cursor(rows: list[Any], limit: int) -> int | None:
    return rows[limit - 1][0] if len(rows) > limit else None
