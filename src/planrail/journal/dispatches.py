"""Calls that a driver has sent to another worker. Temporal carries only the key, and the result comes by the inbox."""

from typing import Any, Literal

from planrail.core.events import CallEnded, Observation
from planrail.journal.blob_store import PendingBlobs, run_holder, unpacker
from planrail.journal.journal import Journal

Progress = Literal["unstarted", "started", "reported"]


class Dispatches:
    def __init__(self, journal: Journal, run: str) -> None:
        self._journal, self._db, self._run = journal, journal.database, run

    def put(self, key: str, queue: str, record: dict[str, Any]) -> None:
        blobs = PendingBlobs()
        row = [self._run, key, blobs.pack(record, run_holder(self._run)), self._db.token, queue]
        with self._db.transaction() as db:
            blobs.store(db)
            db.execute("INSERT INTO dispatches VALUES (?, ?, ?, ?, NULL, ?)", row)

    def keys(self) -> set[str]:
        with self._db.transaction(writes=False) as db:
            return {key for (key,) in db.execute("SELECT key FROM dispatches WHERE run = ?", [self._run])}

    def is_served(self, queue: str) -> bool:
        """Whether a worker is making a call from this queue now, for any run."""
        with self._db.transaction(writes=False) as db:
            query = "SELECT DISTINCT executor FROM dispatches WHERE queue = ? AND executor IS NOT NULL"
            return any(self._db.liveness(token) == "alive" for (token,) in db.execute(query, [queue]).fetchall())

    def record(self, key: str) -> dict[str, Any] | None:
        with self._db.transaction(writes=False) as db:
            row = db.execute("SELECT record FROM dispatches WHERE run = ? AND key = ?", [self._run, key]).fetchone()
            return unpacker(db).unpack(row[0]) if row else None

    def start(self, key: str, theirs: str | None, ours: str) -> bool:
        """True for one worker only, and only while the driver that sent the call still has the run and its locks.

        The locks under the driver's ticket, if it had any, are then held under ours too.
        """
        token = self._db.token
        with self._db.transaction() as db:
            driver = self._db.hold_runs([self._run]).get(self._run)
            query = "SELECT 1 FROM dispatches WHERE run = ? AND key = ? AND driver = ? AND executor IS NULL"
            is_unstarted = driver and db.execute(query, [self._run, key, driver]).rowcount
            if not (driver and is_unstarted and self._db.liveness(driver) == "alive"):
                return False
            if theirs:
                self._db.hold_locks()
                query = "INSERT INTO locks SELECT name, ?, ?, shared_by, NULL FROM locks WHERE ticket = ?"
                if not db.execute(query, [ours, token, theirs]).rowcount:
                    return False
            db.execute("UPDATE dispatches SET executor = ? WHERE run = ? AND key = ?", [token, self._run, key])
            return True

    def report(self, key: str, ending: Observation) -> None:
        with self._db.transaction() as db:
            self._db.hold_runs([self._run], is_slow=True)
            was_awaited = db.execute("DELETE FROM dispatches WHERE run = ? AND key = ?", [self._run, key]).rowcount
            if isinstance(ending, CallEnded):
                ending.late = not was_awaited
            self._journal.enqueue(self._run, ending)

    def withdraw(self, key: str, *, when: tuple[Progress, ...]) -> Progress:
        """Returns how far the call has got. No worker can start a withdrawn call, and a report of one is late."""
        with self._db.transaction() as db:
            is_ours = self._db.hold_runs([self._run]).get(self._run) == self._db.token
            row = db.execute("SELECT executor FROM dispatches WHERE run = ? AND key = ?", [self._run, key]).fetchone()
            progress: Progress = "reported" if row is None else "started" if row[0] else "unstarted"
            if is_ours and progress in when:
                db.execute("DELETE FROM dispatches WHERE run = ? AND key = ?", [self._run, key])
            return progress
