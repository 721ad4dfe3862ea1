"""Ids that may be used once, whichever process is shown them."""

import time

from planrail.journal.db.base import Database


class Nonces:
    def __init__(self, db: Database) -> None:
        self._db = db

    def use(self, id: str, expires: float) -> bool:
        """False if it has been used. The caller must itself refuse it after `expires`, when it is forgotten."""
        with self._db.transaction() as db:
            db.execute("DELETE FROM nonces WHERE expires < ?", [time.time()])
            return bool(db.execute("INSERT INTO nonces VALUES (?, ?) ON CONFLICT DO NOTHING", [id, expires]).rowcount)
