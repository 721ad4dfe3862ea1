"""The least that a durable step can cost: one synced SQLite commit."""

import sqlite3


class Engine:
    def __init__(self, store: str) -> None:
        self.db = sqlite3.connect(store, isolation_level=None)
        self.db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE steps (result)")

    def chain(self, size):
        return lambda: [self.db.execute("INSERT INTO steps VALUES (?)", [n]) for n in range(size)]


class Tuned(Engine):
    """With Planrail's checkpoint interval, which keeps the log file from growing."""

    def __init__(self, store: str) -> None:
        super().__init__(store)
        self.db.execute("PRAGMA wal_autocheckpoint=200")
