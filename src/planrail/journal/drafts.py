"""The reply that a worker is getting from a model, for a caller that follows the turn elsewhere. PostgreSQL only."""

import json

from planrail.journal.journal import Journal


class Drafts:
    def __init__(self, journal: Journal, run: str) -> None:
        self._db, self._run = journal.database, run

    def write(self, decision: int, text: str) -> None:
        query = "INSERT INTO drafts VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET draft = excluded.draft"
        with self._db.transaction(synced=False) as db:
            db.execute(query, [self._run, json.dumps([decision, text])])

    def read(self) -> tuple[int, str] | None:
        with self._db.transaction(writes=False) as db:
            row = db.execute("SELECT draft FROM drafts WHERE run = ?", [self._run]).fetchone()
        return tuple(json.loads(row[0])) if row else None

    def clear(self) -> None:
        with self._db.transaction(synced=False) as db:
            db.execute("DELETE FROM drafts WHERE run = ?", [self._run])
