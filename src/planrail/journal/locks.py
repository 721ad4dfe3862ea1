"""Locks that hold across runs and processes. Each lasts until it is freed, or its process is gone."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from planrail.journal.db.base import MAY_BE_RUNNING, Database, Liveness, Session
from planrail.tools.resources import lineage

_LONGEST_KEY = 600  # characters; PostgreSQL indexes no more than 2,700 bytes
_PUT = (
    "INSERT INTO locks VALUES (?, ?, ?, ?, ?) ON CONFLICT (name, ticket, driver) "
    "DO UPDATE SET shared_by = excluded.shared_by, waits_since = excluded.waits_since"
)


def indexable(key: str) -> str:
    return key if len(key) <= _LONGEST_KEY else f"{key[:500]}…{hashlib.sha256(key.encode()).hexdigest()}"


class LockTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, ticket: str, names: Sequence[str], shared_by: str | None = None) -> str | None:
        """Takes all the locks or none, so that no two runs deadlock, and in the order of asking, so that none starves.

        If the ticket must wait, it gets a place in the queue, and the name of a busy lock is returned.
        """
        token, names = self._database.token, [*map(indexable, names)]
        with self._database.transaction(synced=False) as db:
            self._database.hold_locks()
            rows = [row for name in names for row in _overlapping(db, name)]
            place = next((since for _, other, driver, _, since in rows if (other, driver) == (ticket, token)), None)
            busy = None
            for name, other, driver, sharers, since in rows:
                is_behind = since is not None and place is not None and (since, other) > (place, ticket)
                if (other, driver) == (ticket, token) or is_behind or (sharers is not None and sharers == shared_by):
                    continue
                # Only a person may conclude that a missing process will not yet finish its call.
                liveness = self._database.liveness(driver)
                if liveness in MAY_BE_RUNNING or (liveness == "missing" and name.startswith("call:")):
                    busy = str(name)
                    break
                db.execute("DELETE FROM locks WHERE name = ? AND driver = ?", [name, driver])
            if not (busy and place):
                # A place is a number past those of all who wait, since clocks differ and may be set back.
                since = max((row[4] or 0 for row in rows), default=0) + 1 if busy else None
                db.executemany(_PUT, [(name, ticket, token, shared_by, since) for name in names])
            return busy

    def hold(self, ticket: str, names: Sequence[str]) -> None:
        """Records the locks as held, and shared with nobody, without asking who else has them."""
        token = self._database.token
        with self._database.transaction(synced=False) as db:
            db.executemany(_PUT, [(indexable(name), ticket, token, None, None) for name in names])

    def free(self, ticket: str, names: Sequence[str]) -> None:
        rows = [(indexable(name), ticket, self._database.token) for name in names]
        with self._database.transaction(synced=False) as db:
            db.executemany("DELETE FROM locks WHERE name = ? AND ticket = ? AND driver = ?", rows)

    def is_held(self, name: str) -> bool:
        return not self._holders(indexable(name)).isdisjoint(MAY_BE_RUNNING)

    def is_in_doubt(self, name: str) -> bool:
        """Whether a holder is away. It will be back, or be taken for dead, within AWAY_SECONDS."""
        return self._database.is_remote and "away" in self._holders(name)

    def _holders(self, name: str) -> set[Liveness]:
        with self._database.transaction(writes=False) as db:
            holders = db.execute("SELECT driver FROM locks WHERE name = ? AND waits_since IS NULL", [name])
            return {self._database.liveness(driver) for (driver,) in holders.fetchall()}

    def awaited_by(self, run: str) -> list[str]:
        with self._database.transaction(writes=False) as db:
            query = "SELECT DISTINCT name FROM locks WHERE ticket > ? AND ticket < ? AND waits_since IS NOT NULL"
            return [name for (name,) in db.execute(query, [f"{run}/", f"{run}0"])]


def _overlapping(db: Session, name: str) -> list[Any]:
    """The locks on this resource, on a folder that holds it, or on something inside it."""
    places = list(lineage(name))
    query = f"SELECT * FROM locks WHERE name IN ({', '.join('?' * len(places))})"
    if name.startswith("file:"):
        query += " UNION ALL SELECT * FROM locks WHERE name > ? AND name < ?"
        places += [folder := name.rstrip(os.sep) + os.sep, folder[:-1] + chr(ord(os.sep) + 1)]
    return list(db.execute(query, places).fetchall())
