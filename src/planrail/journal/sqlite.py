"""The journal in SQLite: WAL, with every commit synced. Any number of processes on one machine may share it."""

import os
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, cast

from planrail import values
from planrail.core.events import Observation, RunStarted, Turn, decode, encode
from planrail.errors import InputError, RunBusy, StoreError
from planrail.journal.database import Connection, connect, database_path
from planrail.journal.index import Index
from planrail.journal.outbox import Outbox, queue_messages
from planrail.journal.packing import Unpacker, pack
from planrail.journal.presence import Presence
from planrail.journal.records import RUN_COLUMNS, Batch, History, Mail, RunSummary, request_summary
from planrail.journal.tokens import Tokens
from planrail.memory import collector_paused
from planrail.text import shorten
from planrail.tools.resources import lineage

_PUT_REQUEST = (
    "INSERT INTO requests SELECT ?, id, tenant, ?, ? FROM runs WHERE id = ? "
    "ON CONFLICT (id) DO UPDATE SET due = excluded.due, summary = excluded.summary"
)


class Journal:
    def __init__(self, store: str | os.PathLike[str]) -> None:
        self.path = database_path(store)
        self._presence = Presence(f"{self.path}-drivers")
        self._to_release: set[str] = set()

    @cached_property
    def _db(self) -> Connection:
        return connect(self.path)

    @cached_property
    def _unsynced(self) -> Connection:
        """For locks and claims, which mean nothing after a power cut."""
        return connect(self.path, synced=False)

    @property
    def index(self) -> Index:
        return Index(self._db)

    @property
    def outbox(self) -> Outbox:
        return Outbox(self._db)

    @property
    def tokens(self) -> Tokens:
        return Tokens(self._db)

    def transaction(self) -> AbstractContextManager[object]:
        """All that this thread does with the journal meanwhile shares one synced commit."""
        return self._db.transaction()

    def _lock_transaction(self) -> AbstractContextManager[Connection]:
        return (self._db if self._db.is_in_own_transaction else self._unsynced).transaction()

    def close(self) -> None:
        self._presence.close()
        for name in ("_unsynced", "_db"):
            if connection := self.__dict__.pop(name, None):
                connection.close()

    # Reading

    def runs(self, limit: int | None = None) -> list[RunSummary]:
        """The newest first."""
        if not os.path.exists(self.path):
            return []
        with self._db.transaction(writes=False):
            query = f"SELECT {RUN_COLUMNS} FROM runs ORDER BY rowid DESC LIMIT ?"
            return [RunSummary(*row) for row in self._db.execute(query, [-1 if limit is None else limit])]

    def read(self, run: str) -> History:
        with self._existing(run).transaction(writes=False):
            return self._history(run)

    def _existing(self, run: str) -> Connection:
        """Looking for a run must not leave an empty store behind."""
        if not isinstance(run, str):
            raise InputError(f"A run is named by its id, not by a {type(run).__name__}.", "Pass run.id.")
        if not os.path.exists(self.path):
            raise InputError(
                f'There is no run "{shorten(run, 40)}": the store {self.path} does not exist.',
                "Run this in the folder where the run was started, or name its store with --store.",
            )
        return self._db

    def turns_from(self, run: str, first: int) -> list[Turn]:
        with self._db.transaction(writes=False):
            return self._history(run, first).turns

    @collector_paused()
    def _history(self, run: str, first: int = 0) -> History:
        query = "SELECT number, at, events, crc FROM turns WHERE run = ? AND number >= ? ORDER BY number"
        rows, unpacker, turns = self._db.execute(query, [run, first]), Unpacker(self._blob), []
        try:
            for expected, (number, at, text, crc) in enumerate(rows, first):
                if number != expected or zlib.crc32(text.encode()) != crc:
                    raise ValueError(f"entry {expected} is missing or altered")
                turns.append(Turn(at, [decode(data) for data in unpacker.unpack(text)]))
            mail = self._mail(run)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise StoreError(
                f"Run {run} in {self.path} is damaged: {error}.", "Restore the store from a backup."
            ) from None
        if not (turns or first):
            raise InputError(f'There is no run "{shorten(run, 40)}" in {self.path}.', "See the ids with: planrail list")
        return History(turns, mail)

    def _blob(self, name: str) -> str:
        row = self._db.execute("SELECT value FROM blobs WHERE name = ?", [name]).fetchone()
        if row is None:
            raise ValueError(f"value {name} is missing")
        return str(row[0])

    def _mail(self, run: str) -> Mail:
        rows = self._db.execute("SELECT number, event FROM mail WHERE run = ? ORDER BY number", [run]).fetchall()
        return [(number, cast(Observation, decode(Unpacker(self._blob).unpack(text)))) for number, text in rows]

    def runs_with_mail(self) -> set[str]:
        with self._db.transaction(writes=False):
            return {run for (run,) in self._db.execute("SELECT DISTINCT run FROM mail")}

    def once(self, key: str) -> dict[str, Any] | None:
        with self._db.transaction(writes=False):
            row = self._db.execute("SELECT record FROM once WHERE key = ?", [key]).fetchone()
            return Unpacker(self._blob).unpack(row[0]) if row else None

    # Writing

    def post(self, run: str, compose: Callable[[History], Iterable[Observation]]) -> None:
        """Leaves messages for the run's driver. Writers take turns, so of two that race, the second sees the first."""
        with self._existing(run).transaction() as db:
            for message in compose(self._history(run)):
                db.execute("INSERT INTO mail (run, event) VALUES (?, ?)", [run, self._packed(encode(message))])

    def commit(self, batches: Sequence[Batch]) -> list[Mail]:
        """One synced transaction for them all. Returns each run's new mail."""
        with self._db.transaction() as db:
            rows: list[Any] = []
            for batch in batches:
                for number, turn in enumerate(batch.turns, batch.first_turn):
                    text = self._packed([encode(event) for event in turn.events])
                    rows.append((batch.run, number, turn.at, text, zlib.crc32(text.encode())))
                if batch.summary or batch.requests or batch.once or batch.mail_taken:
                    self._write_besides(batch)
            db.executemany("INSERT INTO turns VALUES (?, ?, ?, ?, ?)", rows)
            has_mail = db.execute("SELECT 1 FROM mail LIMIT 1").fetchall()
            mail = [self._mail(batch.run) if has_mail else [] for batch in batches]
            for batch, letters in zip(batches, mail, strict=True):
                if batch.release and not letters:
                    db.execute("UPDATE runs SET driver = NULL WHERE id = ?", [batch.run])
            return mail

    def _write_besides(self, batch: Batch) -> None:
        db, run = self._db, batch.run
        if batch.summary and batch.first_turn == 0:
            self._create(batch)
        elif batch.summary:
            query = "UPDATE runs SET state = ?, reason = ?, goal = ?, unfinished = ? WHERE id = ?"
            db.execute(query, [*batch.summary, run])
        for id, request in (batch.requests or {}).items():
            if request is None:
                db.execute("DELETE FROM requests WHERE id = ?", [id])
            else:
                db.execute(_PUT_REQUEST, [id, request.expires_at, values.dumps(request_summary(request)), run])
        if batch.requests or (batch.summary and not batch.summary[3]):
            queue_messages(db, batch)
        for key, record in batch.once:
            if record is None:
                db.execute("DELETE FROM once WHERE key = ?", [key])
            else:
                db.execute("INSERT OR REPLACE INTO once VALUES (?, ?)", [key, self._packed(record)])
        if batch.mail_taken:
            db.execute("DELETE FROM mail WHERE run = ? AND number <= ?", [run, batch.mail_taken])

    def _create(self, batch: Batch) -> None:
        started = cast(RunStarted, batch.turns[0].events[0])
        owner = [started.principal["tenant"], started.principal["name"], (started.origin or {}).get("host")]
        row = [batch.run, *(batch.summary or ()), batch.turns[0].at, *owner, self._presence.token]
        if not self._db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).rowcount:
            raise RunBusy(f"Another process has started run {batch.run}.")

    def _packed(self, value: Any) -> str:
        blobs: dict[str, str] = {}
        text = pack(value, blobs)
        if blobs:
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs.items())
        return text

    # One driver at a time, and locks across runs

    def claim(self, run: str) -> History:
        """Takes the run, unless a live driver in another journal has it. The caller knows about its own."""
        self._existing(run)
        self.catch_up()
        with self._unsynced.transaction() as db:
            (driver,) = db.execute("SELECT driver FROM runs WHERE id = ?", [run]).fetchone() or (None,)
            if driver not in (None, self._presence.token) and self._presence.is_alive(driver):
                raise RunBusy(f"Another process is driving run {run}.", f"Follow it with: planrail status {run}")
            db.execute("UPDATE runs SET driver = ? WHERE id = ?", [self._presence.token, run])
        return self.read(run)

    def is_driven(self, run: str) -> bool:
        with self._db.transaction(writes=False):
            (driver,) = self._db.execute("SELECT driver FROM runs WHERE id = ?", [run]).fetchone()
            return driver is not None and self._presence.is_alive(driver)

    def release(self, run: str) -> None:
        """Gives up the run and its locks. If that cannot be written now, `catch_up` writes it later."""
        self._to_release.add(run)
        with self._unsynced.transaction() as db:
            for owed in (runs := list(self._to_release)):
                db.execute("UPDATE runs SET driver = NULL WHERE id = ? AND driver = ?", [owed, self._presence.token])
                db.execute("DELETE FROM locks WHERE ticket GLOB ? AND driver = ?", [f"{owed}/*", self._presence.token])
        self._to_release.difference_update(runs)

    def catch_up(self) -> None:
        if self._to_release:
            self.release(next(iter(self._to_release)))

    def lock(self, ticket: str, names: Sequence[str], shared_by: str | None = None) -> str | None:
        """Takes all the locks or none, so that no two runs deadlock, and in the order of asking, so that none starves.

        If it must wait, it gets a place in line, and the name of a busy lock comes back.
        """
        with self._lock_transaction() as db:
            token, rows = self._presence.token, [row for name in names for row in self._locks_touching(db, name)]
            place = next((since for _, other, driver, _, since in rows if (other, driver) == (ticket, token)), None)
            busy = None
            for name, other, driver, sharers, since in rows:
                is_behind = since is not None and place is not None and (since, other) > (place, ticket)
                if (other, driver) == (ticket, token) or is_behind or (sharers is not None and sharers == shared_by):
                    continue
                if self._presence.is_alive(driver):
                    busy = str(name)
                    break
                db.execute("DELETE FROM locks WHERE driver = ?", [driver])
            if not (busy and place):
                since = time.time() if busy else None
                rows = [(name, ticket, token, shared_by, since) for name in names]
                db.executemany("INSERT OR REPLACE INTO locks VALUES (?, ?, ?, ?, ?)", rows)
            return busy

    @staticmethod
    def _locks_touching(db: Connection, name: str) -> list[Any]:
        """On it, on a folder that holds it, or on something inside it."""
        places = list(lineage(name))
        query = f"SELECT * FROM locks WHERE name IN ({', '.join('?' * len(places))})"
        if name.startswith("file:"):
            query += " UNION ALL SELECT * FROM locks WHERE name > ? AND name < ?"
            places += [folder := name.rstrip(os.sep) + os.sep, folder[:-1] + chr(ord(os.sep) + 1)]
        return db.execute(query, places).fetchall()

    def is_locked(self, name: str) -> bool:
        with self._db.transaction(writes=False) as db:
            holders = db.execute("SELECT driver FROM locks WHERE name = ? AND waits_since IS NULL", [name]).fetchall()
            return any(self._presence.is_alive(driver) for (driver,) in holders)

    def awaited_locks(self, run: str) -> list[str]:
        with self._db.transaction(writes=False) as db:
            query = "SELECT DISTINCT name FROM locks WHERE ticket GLOB ? AND waits_since IS NOT NULL"
            return [name for (name,) in db.execute(query, [f"{run}/*"])]

    def take_over_locks(self, ticket: str, extra: str) -> None:
        """Makes a ticket's locks, and one more, last as long as this journal stays open."""
        with self._unsynced.transaction() as db:
            token = self._presence.token
            db.execute("UPDATE OR REPLACE locks SET driver = ?, shared_by = NULL WHERE ticket = ?", [token, ticket])
            db.execute("INSERT OR REPLACE INTO locks VALUES (?, ?, ?, NULL, NULL)", [extra, ticket, token])

    def unlock(self, ticket: str, names: Sequence[str]) -> None:
        with self._lock_transaction() as db:
            rows = [(name, ticket, self._presence.token) for name in names]
            db.executemany("DELETE FROM locks WHERE name = ? AND ticket = ? AND driver = ?", rows)
