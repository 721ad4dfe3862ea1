"""The least that a durable step can cost: one synced SQLite commit."""

import sqlite3


class Engine:
    def __init__(self, store: str) -> None:
        self.db = sqlite3.connect(store, isolation_level=None)
        self.db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE steps (result)")

    def chain(self, size):
        return lambda: [self.db.execute("INSERT INTO steps VALUES (?)", [n]) for n in range(size)]

    def warm_chain(self, size):
        """After `chain`, the log file has its full size, and a sync no longer has to record its growth."""
        return self.chain(size)
