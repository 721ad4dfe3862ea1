"""The Slack messages that stand for requests. A row lasts only while its message may still have to change.

Requests are numbered from 1, so a run's own row is kept as its request 0. That row says how far the run has been
followed, and holds the one message that counts the requests which have none of their own.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from planrail.journal.db.base import Database

_RUN = "substr(request, 1, length(request) - 2)"


@dataclass
class Posted:
    channel: str | None = None
    ts: str | None = None  # Slack's id of the message. None if there is none, as when somebody has deleted it
    digest: str | None = None  # of what it shows
    is_sensitive: bool = False
    is_bare: bool = False  # Slack refused its content
    # In a run's own row:
    mark: list[Any] | None = None  # see `Index.mark`: the messages are up to date with this
    due: float | None = None  # when one of its requests expires


def own_row(run: str) -> str:
    return f"{run}-0"


class SlackMessages:
    def __init__(self, db: Database) -> None:
        self._db = db

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._db.transaction(writes=False) as db:
            return list(db.execute(query, values).fetchall())

    def new_runs(self, tenant: str, most: int) -> list[str]:
        """Those with open requests that are not being followed yet, the longest waiting first."""
        query = (
            "SELECT run FROM requests WHERE tenant = ? "
            "AND NOT EXISTS (SELECT 1 FROM slack_messages WHERE request = run || '-0') ORDER BY rowid LIMIT ?"
        )
        return list(dict.fromkeys(run for (run,) in self._rows(query, tenant, most)))

    def changed_runs(self, now: float) -> list[str]:
        """The followed runs whose messages may be out of date."""
        query = (
            f"SELECT {_RUN}, record, (SELECT max(number) FROM turns WHERE run = {_RUN}), "
            f"(SELECT max(number) FROM mail WHERE run = {_RUN}) FROM slack_messages "
            "WHERE substr(request, length(request) - 1) = '-0'"
        )
        rows = ((run, json.loads(record), mark) for run, record, *mark in self._rows(query))
        return [run for run, seen, mark in rows if seen["mark"] != mark or (seen["due"] and seen["due"] <= now)]

    def of_run(self, run: str) -> dict[str, Posted]:
        query = "SELECT request, record FROM slack_messages WHERE request > ? AND request < ?"
        return {id: Posted(**json.loads(record)) for id, record in self._rows(query, f"{run}-", f"{run}.")}

    def put(self, request: str, posted: Posted) -> None:
        query = "INSERT INTO slack_messages VALUES (?, ?) ON CONFLICT (request) DO UPDATE SET record = excluded.record"
        with self._db.transaction() as db:
            db.execute(query, [request, json.dumps(asdict(posted))])

    def forget(self, requests: Iterable[str]) -> None:
        if rows := [(request,) for request in requests]:
            with self._db.transaction() as db:
                db.executemany("DELETE FROM slack_messages WHERE request = ?", rows)
