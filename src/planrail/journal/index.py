"""Finds runs and open requests without reading their turns. Commits keep these rows in step with the journal."""

import json
from typing import Any

from planrail.journal.db.base import Database
from planrail.journal.records import RUN_COLUMNS, RunSummary

WORKERS = "workers"  # the owner of runs that Temporal's workers drive
CONVERSATION = "conversation"  # in the owner's place: such a run has none, and a driver only during a turn
_NEWEST = 2**62


class Index:
    """A page comes newest first, with the cursor of the next page or None."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._db.transaction(writes=False) as db:
            return list(db.execute(query, values).fetchall())

    def run(self, id: str) -> RunSummary | None:
        return next((RunSummary(*row) for row in self._rows(f"SELECT {RUN_COLUMNS} FROM runs WHERE id = ?", id)), None)

    def has_conversations(self) -> bool:
        return bool(self._rows(f"SELECT tenant FROM runs WHERE host = '{CONVERSATION}' LIMIT 1"))

    def position(self, run: str) -> tuple[float | None, int, bool]:
        """When the run was created, how many turns it has, and whether its inbox holds anything."""
        query = (
            "SELECT created, (SELECT max(number) FROM turns WHERE run = id), "
            "EXISTS (SELECT 1 FROM mail WHERE run = id) FROM runs WHERE id = ?"
        )
        created, last, has_messages = next(iter(self._rows(query, run)), (None, -1, False))
        return created, last + 1, bool(has_messages)

    def requests(
        self, tenant: str, requester: str | None, limit: int = _NEWEST, cursor: int | None = None
    ) -> list[tuple[int, dict[str, Any]]]:
        """The open ones, newest first, each with its place. A row from format 1 has fewer fields."""
        query = (
            "SELECT requests.rowid, requests.id, run, goal, requester, summary "
            "FROM requests JOIN runs ON runs.id = run "
            "WHERE requests.tenant = ? AND requester = coalesce(?, requester) AND requests.rowid < ? "
            "ORDER BY requests.rowid DESC LIMIT ?"
        )
        rows = self._rows(query, tenant, requester, _NEWEST if cursor is None else cursor, limit)
        return [
            (place, {"id": id, "run": run, "goal": goal, "requester": name, **json.loads(summary)})
            for place, id, run, goal, name, summary in rows
        ]

    def count_requests(self, tenant: str, requester: str | None) -> int:
        if requester is not None:
            query = (
                "SELECT count(*) FROM requests JOIN runs ON runs.id = run WHERE requests.tenant = ? AND requester = ?"
            )
            return int(self._rows(query, tenant, requester)[0][0])
        return int(self._rows("SELECT count(*) FROM requests WHERE tenant = ?", tenant)[0][0])

    # For the owner of runs (the column `host`), which keeps them going

    def mark(self, run: str) -> tuple[Any, ...]:
        """A value that changes whenever the run's turns or inbox do."""
        query = "SELECT (SELECT max(number) FROM turns WHERE run = ?), (SELECT max(number) FROM mail WHERE run = ?)"
        return tuple(self._rows(query, run, run)[0])

    def left_by(self, kind: str) -> list[str]:
        """The unfinished runs of the owners whose names start with `kind`."""
        query = "SELECT id FROM runs WHERE unfinished = 1 AND host > ? AND host < ?"
        return [id for (id,) in self._rows(query, f"{kind}:", f"{kind};")]

    def host_of(self, run: str) -> str | None:
        return next((host for (host,) in self._rows("SELECT host FROM runs WHERE id = ?", run)), None)

    def set_host(self, run: str, host: str) -> None:
        with self._db.transaction() as db:
            db.execute("UPDATE runs SET host = ? WHERE id = ?", [host, run])

    def needing_a_driver(self, host: str) -> list[str]:
        """The runs with work to do or messages to consume, whether or not they have a driver now."""
        query = (
            "SELECT id FROM runs WHERE host = ? AND unfinished = 1 "
            "UNION SELECT run FROM mail CROSS JOIN runs WHERE runs.id = run AND host = ?"
        )
        return [id for (id,) in self._rows(query, host, host)]

    def with_expiries(self, host: str, now: float) -> list[str]:
        query = "SELECT DISTINCT run FROM requests CROSS JOIN runs WHERE runs.id = run AND due <= ? AND host = ?"
        return [id for (id,) in self._rows(query, now, host)]

    def clear_expiries(self, run: str, until: float) -> None:
        """An expiry fires once, even if the run is in no state to ask again."""
        if due := self._rows("SELECT id FROM requests WHERE due <= ? AND run = ?", until, run):
            with self._db.transaction() as db:
                db.executemany("UPDATE requests SET due = NULL WHERE id = ?", due)

    def problem_of(self, run: str) -> str | None:
        return next((problem for (problem,) in self._rows("SELECT problem FROM runs WHERE id = ?", run)), None)

    def set_problem(self, run: str, problem: str | None) -> None:
        """Records why the run's owner cannot resume it."""
        if self.problem_of(run) != problem:
            with self._db.transaction() as db:
                db.execute("UPDATE runs SET problem = ? WHERE id = ?", [problem, run])

    # For workers, and so only in PostgreSQL

    def store_id(self) -> str:
        return str(self._rows("SELECT id FROM store")[0][0])

    def has_work(self, run: str) -> bool:
        query = "SELECT id FROM runs WHERE id = ? AND (unfinished = 1 OR EXISTS (SELECT 1 FROM mail WHERE run = id))"
        return bool(self._rows(query, run))

    def has_requests(self, run: str) -> bool:
        return bool(self._rows("SELECT id FROM requests WHERE run = ? LIMIT 1", run))

    def next_expiry(self, run: str) -> float | None:
        due: float | None = self._rows("SELECT min(due) FROM requests WHERE run = ?", run)[0][0]
        return due

    def count_unfinished(self, tenant: str, requester: str) -> int:
        query = "SELECT count(*) FROM runs WHERE unfinished = 1 AND host = ? AND tenant = ? AND requester = ?"
        return int(self._rows(query, WORKERS, tenant, requester)[0][0])

    def wake(self, run: str) -> None:
        """Notes that Temporal is to be told of the run, in the commit that gave it something to do."""
        with self._db.transaction() as db:
            db.execute("INSERT INTO wakeups (run) SELECT id FROM runs WHERE id = ? AND host = ?", [run, WORKERS])

    def wake_conversation(self, run: str) -> None:
        """As `wake`. A conversation has no owner, but its turn may be the workers'."""
        with self._db.transaction() as db:
            db.execute("INSERT INTO wakeups (run) VALUES (?)", [run])

    def wake_unfinished(self) -> None:
        with self._db.transaction() as db:
            runs = [*self.needing_a_driver(WORKERS), *self.needing_a_driver(CONVERSATION)]
            db.executemany("INSERT INTO wakeups (run) VALUES (?)", [(run,) for run in runs])

    def wakeups(self, run: str | None, most: int) -> list[tuple[int, str]]:
        """The run's wake-ups. With no run, those that their writers have had time to send to Temporal."""
        test = "run = ?" if run else "abs(extract(epoch FROM now() - at)) > ?"  # the clock may be set back
        return self._rows(f"SELECT number, run FROM wakeups WHERE {test} ORDER BY number LIMIT ?", run or 0.5, most)

    def forget_wakeups(self, numbers: list[int]) -> None:
        with self._db.transaction() as db:
            db.executemany("DELETE FROM wakeups WHERE number = ?", [(number,) for number in sorted(numbers)])
