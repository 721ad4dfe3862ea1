"""The journal: each run's turns and inbox, and who drives it."""

import contextlib
import copy
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakSet

from planrail import values
from planrail.core.events import Observation, RunStarted, Turn, encode
from planrail.errors import InputError, RunBusy, StoreError
from planrail.journal import signals, totals
from planrail.journal.blob_store import PendingBlobs, once_holder, release_blobs, run_holder, unpacker
from planrail.journal.db import open_database
from planrail.journal.db.base import AWAY_SECONDS, MAY_BE_RUNNING, Database, Liveness, Session
from planrail.journal.db.sqlite_seal import refuse_if_sealed
from planrail.journal.histories import read_history, read_inbox
from planrail.journal.index import CONVERSATION, WORKERS, Index
from planrail.journal.indexing import index_batch, index_message
from planrail.journal.locks import LockTable, indexable
from planrail.journal.metrics import add_samples
from planrail.journal.nonces import Nonces
from planrail.journal.outbox import Outbox, has_ending, queue_deliveries
from planrail.journal.records import RUN_COLUMNS, Batch, History, Inbox, RunRow, RunSummary, request_summary
from planrail.journal.slack_messages import SlackMessages
from planrail.journal.tokens import Tokens
from planrail.text import shorten

if TYPE_CHECKING:  # it would import pydantic, which reading a run does not need
    from planrail.core.commands import MarkOnce

_PUT_REQUEST = (
    "INSERT INTO requests SELECT ?, id, tenant, ?, ? FROM runs WHERE id = ? "
    "ON CONFLICT (id) DO UPDATE SET due = excluded.due, summary = excluded.summary"
)
_PUT_ONCE = "INSERT INTO once VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET record = excluded.record"
_RETRY_SECONDS = 1.0
_SLOW_READERS = threading.Semaphore(2)  # of PostgreSQL's four connections, which commits need too

_journals: WeakSet["Journal"] = WeakSet()


class Journal:
    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._db = open_database(store)
        self._store = store if self._db.is_remote else self._db.name
        self.path, self.is_remote = self._db.name, self._db.is_remote
        self._reset_process_state()
        _journals.add(self)

    def _reset_process_state(self) -> None:
        self._deferred: deque[Callable[[], object]] = deque()
        self._flushing, self._retrying = threading.RLock(), threading.Lock()

    @property
    def database(self) -> Database:
        """For the queries in this package's other modules."""
        return self._db

    @property
    def index(self) -> Index:
        return Index(self._db)

    @property
    def locks(self) -> LockTable:
        return LockTable(self._db)

    @property
    def outbox(self) -> Outbox:
        return Outbox(self._db)

    @property
    def nonces(self) -> Nonces:
        return Nonces(self._db)

    @property
    def slack_messages(self) -> SlackMessages:
        return SlackMessages(self._db)

    @property
    def tokens(self) -> Tokens:
        return Tokens(self._db)

    def transaction(self) -> contextlib.AbstractContextManager[object]:
        """All that this thread does with the journal meanwhile shares one synced commit."""
        return self._db.transaction()

    @contextlib.contextmanager
    def transaction_on(self, run: str, *, synced: bool) -> Iterator[None]:
        """As `transaction`, and no other process writes to the run meanwhile."""
        _ = self._db.token  # so that this process counts as alive before anything of its own is on record
        with self._db.transaction(synced=synced):
            self._db.hold_runs([run], is_slow=True)
            yield

    @contextlib.contextmanager
    def reading_apart(self) -> Iterator[Database]:
        """For a slow query in another thread. SQLite's usual connection would keep every other thread waiting."""
        if self.is_remote:
            with _SLOW_READERS:
                yield self._db
        else:
            with contextlib.closing(open_database(self._store)) as database:
                yield database

    def sync(self, run: str) -> None:
        """Makes the commits so far durable. Only a commit that writes is synced."""
        if not self.is_remote:
            with self._db.transaction() as db:
                for _ in range(2):
                    db.execute("UPDATE runs SET rolled_back = 1 - rolled_back WHERE id = ?", [run])

    @property
    def exists(self) -> bool:
        return self._db.exists

    @property
    def token(self) -> str:
        return self._db.token

    def liveness(self, token: str) -> Liveness:
        return self._db.liveness(token)

    def total(self, series: str, within: float | None) -> str:
        return totals.read_total(self._db, series, within, time.time())

    def retain(self) -> Self:
        """The same journal, which keeps this process's locks alive until it too is closed."""
        with self._flushing:
            self._db.users += 1
            retained = copy.copy(self)
            _journals.add(retained)
            return retained

    def close(self) -> None:
        with self._flushing:
            database, self._db = self._db, open_database(self._store)
            database.users -= 1
            if database.users < 0:
                database.close()

    def defer_write(self, write: Callable[[], object]) -> None:
        """A write that fails now is kept, and `flush_deferred` makes it later, in order."""
        self._deferred.append(write)
        try:
            self.flush_deferred()
        except StoreError:
            self._retry_later(self._db)

    def _retry_later(self, database: Database) -> None:
        if self._retrying.acquire(blocking=False):
            threading.Thread(target=self._retry, args=[database], name="planrail-retry", daemon=True).start()

    def _retry(self, database: Database) -> None:
        """A process that is idle after an outage would otherwise keep its runs, locks and late results to itself."""
        try:
            while self._deferred and database.users >= 0:
                time.sleep(_RETRY_SECONDS)
                with self._flushing, contextlib.suppress(StoreError):
                    if database.users >= 0:  # it has not been closed meanwhile
                        self.flush_deferred()
        finally:
            self._retrying.release()
        if self._deferred and database.users >= 0:  # one was added as this thread was ending
            self._retry_later(database)

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def flush_deferred(self) -> None:
        while self._deferred:
            with self._flushing:
                if self._deferred:
                    self._deferred[0]()
                    self._deferred.popleft()

    # Reading

    def runs(self, limit: int | None = None) -> list[RunSummary]:
        """The newest first."""
        if not self._db.exists:
            return []
        with self._db.transaction(writes=False) as db:
            query = f"SELECT {RUN_COLUMNS} FROM runs ORDER BY rowid DESC LIMIT ?"
            return [RunSummary(*row) for row in db.execute(query, [2**62 if limit is None or limit < 0 else limit])]

    def read(self, run: str) -> History:
        self._require_store(run)
        with self._db.transaction(writes=False) as db:
            return self._history(db, run)

    def _require_store(self, run: str) -> None:
        """Looking for a run must not leave an empty file behind."""
        if not isinstance(run, str):
            raise InputError(f"A run is named by its id, not by a {type(run).__name__}.", "Pass run.id.")
        if not self._db.exists:
            raise InputError(
                f'There is no run "{shorten(run, 40)}": the store {self.path} does not exist.',
                "Name the store in which the run was started.",
                code="no_store",
            )

    def read_after(self, run: str, turns: int, message: int) -> History:
        """What is new to a reader that has that many turns, and the inbox up to the message with that number."""
        with self._db.transaction(writes=False) as db:
            return self._history(db, run, turns, message)

    def turns_from(self, run: str, first: int) -> list[Turn]:
        with self._db.transaction(writes=False) as db:
            return self._history(db, run, first).turns

    def _history(self, db: Session, run: str, first: int = 0, after_message: int = 0) -> History:
        return read_history(db, unpacker(db), self.path, run, first, after_message)

    def inbox(self, run: str) -> Inbox:
        with self._db.transaction(writes=False) as db:
            return read_inbox(db, unpacker(db), run)

    def runs_with_messages(self) -> set[str]:
        with self._db.transaction(writes=False) as db:
            return _runs_with_messages(db)

    def once(self, key: str) -> dict[str, Any] | None:
        with self._db.transaction(writes=False) as db:
            row = db.execute("SELECT record FROM once WHERE key = ?", [indexable(key)]).fetchone()
            return unpacker(db).unpack(row[0]) if row else None

    # Writing

    def enqueue_checked(self, run: str, compose: Callable[[], Iterable[Observation]]) -> None:
        """Leaves messages for the run's driver. Writers take turns, so of two that race, the second sees the first."""
        self._require_store(run)
        with self._db.transaction():
            self._db.hold_runs([run], is_slow=True)
            for message in compose():
                self.enqueue(run, message)

    def enqueue(self, run: str, message: Observation) -> None:
        """Leaves a message that is valid in any state of the run."""
        blobs = PendingBlobs()
        text = blobs.pack(encode(message), run_holder(run))
        with self._db.transaction() as db:
            driver = self._db.hold_runs([run]).get(run)
            db.execute("INSERT INTO mail (run, event) VALUES (?, ?)", [run, text])
            blobs.store(db)
            index_message(db, run, message, time.time())
            if self.is_remote and driver is None:
                self.index.wake(run)

    def signal(self, tenant: str, name: str, data: Any, key: str | None, by: str) -> list[str]:
        """Returns the runs that were waiting for the event.

        In PostgreSQL it takes two transactions, since a commit locks its run first and the events second.
        """
        with contextlib.nullcontext() if self.is_remote else self._db.transaction() as lite:
            if lite:
                refuse_if_sealed(lite)
            waiting = signals.keep(self._db, tenant, name, data, key, by, time.time())
            with self._db.transaction():
                for run, message in waiting:
                    self.enqueue(run, message)
        return list(dict.fromkeys(run for run, _ in waiting))

    def commit(self, batches: Sequence[Batch]) -> list[Inbox]:
        """Writes the batches in one synced transaction. Returns each run's new messages."""
        rows, blobs = _packed(batches)
        with self._db.transaction() as db:
            if self.is_remote:
                self._fence([batch.run for batch in batches if batch.first_turn])
            self._write(db, batches, rows, blobs)
            with_messages = _runs_with_messages(db)
            inboxes = [
                read_inbox(db, unpacker(db), batch.run) if batch.run in with_messages else [] for batch in batches
            ]
            for batch, inbox in zip(batches, inboxes, strict=True):
                if batch.release and not inbox:
                    db.execute("UPDATE runs SET driver = NULL WHERE id = ?", [batch.run])
            return inboxes

    def append(self, batch: Batch) -> None:
        """Adds turns to a run that has no driver, inside `transaction_on`."""
        with self._db.transaction() as db:
            self._write(db, [batch], *_packed([batch]))

    def _write(self, db: Session, batches: Sequence[Batch], rows: list[Any], blobs: PendingBlobs) -> None:
        for batch in batches:
            if batch.summary:
                self._put_row(db, batch, batch.summary)
        # Turns go before blobs and indexes, so that a sealed store of an older format refuses with its own message.
        db.executemany("INSERT INTO turns VALUES (?, ?, ?, ?, ?)", rows)
        blobs.store(db)
        for batch in batches:
            index_batch(db, batch)
            if batch.summary or batch.requests or batch.locks or batch.inbox_consumed:
                self._update_run(db, batch)
        for batch in batches:
            for mark in batch.once:
                self._mark_once(db, batch.run, mark)
            for command in batch.counts:
                totals.count(self._db, db, command.run, command)
        add_samples(self._db, db, (sample for batch in batches for sample in batch.samples))

    def _fence(self, runs: list[str]) -> None:
        drivers = self._db.hold_runs(runs)
        for run in runs:
            if drivers.get(run) != self._db.token:
                raise RunBusy(
                    f"Another process has taken run {run} over.",
                    "Follow it with get().",
                    code="driven_elsewhere",
                    run=run,
                )

    def _put_row(self, db: Session, batch: Batch, row: RunRow) -> None:
        if batch.first_turn == 0:
            self._create(db, batch, row)
        else:
            query = "UPDATE runs SET state = ?, reason = ?, goal = ?, unfinished = ?, rolled_back = ? WHERE id = ?"
            db.execute(query, [*row.columns, batch.run])

    def _update_run(self, db: Session, batch: Batch) -> None:
        """Keeps the run's requests, locks and inbox in step with its new turns."""
        run = batch.run
        for id, request in (batch.requests or {}).items():
            if request is None:
                db.execute("DELETE FROM requests WHERE id = ?", [id])
            else:
                db.execute(_PUT_REQUEST, [id, request.expires_at, values.dumps(request_summary(request)), run])
                if request.opened.topic == "event" and (early := signals.note_wait(self._db, db, run, request)):
                    self.enqueue(run, early)
        may_have_ended = batch.summary and (
            batch.host == CONVERSATION or batch.summary.state in ("succeeded", "failed")
        )
        if batch.requests or (may_have_ended and any(map(has_ending, batch.turns))):
            queue_deliveries(db, batch)
        for ticket, names in batch.locks or ():
            self.locks.hold(ticket, names)
        if batch.inbox_consumed:
            db.execute("DELETE FROM mail WHERE run = ? AND number <= ?", [run, batch.inbox_consumed])

    def _mark_once(self, db: Session, run: str, mark: "MarkOnce") -> None:
        key = indexable(mark.key)
        held = None if mark.takes_over else self.once(mark.key)
        record = mark.over(held, run)
        if record is None:
            db.execute("DELETE FROM once WHERE key = ?", [key])
            release_blobs(db, once_holder(key))
        elif record is not held:
            blobs = PendingBlobs()
            db.execute(_PUT_ONCE, [key, blobs.pack(record, once_holder(key))])
            release_blobs(db, once_holder(key))  # those of the record that this one replaces
            blobs.store(db)

    def _create(self, db: Session, batch: Batch, row: RunRow) -> None:
        started = cast(RunStarted, batch.turns[0].events[0])
        host = batch.host or (started.origin or {}).get("host")
        owners = [
            started.principal["tenant"],
            started.principal["name"],
            host,
            None if host == CONVERSATION else self._db.token,
        ]
        query = "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING"
        if not db.execute(query, [batch.run, *row.columns, batch.turns[0].at, *owners]).rowcount:
            raise RunBusy(f"Another process has started run {batch.run}.")
        if host == WORKERS:
            self.index.wake(batch.run)

    # One driver at a time

    def claim(self, run: str, *, as_worker: bool = False) -> History:
        """Takes the run, unless a live driver in another journal has it. The caller knows about its own.

        A worker takes it even then, since Temporal has given up on that driver.
        """
        self._require_store(run)
        self.flush_deferred()
        token = self._db.token
        with self._db.transaction(synced=False) as db:
            self._db.hold_runs([run])
            driver, host = db.execute("SELECT driver, host FROM runs WHERE id = ?", [run]).fetchone() or (None, None)
            if host == CONVERSATION:
                raise InputError(f"Run {run} is a conversation, and only its caller moves it on.")
            if not as_worker and host == WORKERS:
                raise _driven_elsewhere(run)
            if not as_worker and driver != token:
                self._require_gone(run, driver)
            db.execute("UPDATE runs SET driver = ? WHERE id = ?", [token, run])
        return self.read(run)

    def take(self, run: str, *, force: bool = False) -> bool:
        """As `claim`, for a conversation's turn and inside `transaction_on`. Returns whether it succeeded."""
        if not (force or self.is_ours(run)) and self.is_driven(run):
            return False
        with self._db.transaction(synced=False) as db:
            db.execute("UPDATE runs SET driver = ? WHERE id = ?", [self._db.token, run])
        return True

    def hand_to_workers(self, run: str) -> None:
        with self._db.transaction():
            self._require_gone(run, self._db.hold_runs([run]).get(run))
            self.index.set_host(run, WORKERS)
            self.index.wake(run)

    def _require_gone(self, run: str, driver: str | None) -> None:
        liveness = "dead" if driver is None else self._db.liveness(driver)
        if liveness == "alive":
            raise _driven_elsewhere(run)
        if liveness == "away":
            raise RunBusy(
                f"The process that drives run {run} has lost its connection to the store, and may still be running.",
                f"Try again in {AWAY_SECONDS} s. Unless it is back by then, the run can be taken over.",
            )

    def _driver_of(self, run: str) -> str | None:
        with self._db.transaction(writes=False) as db:
            return cast(str | None, db.execute("SELECT driver FROM runs WHERE id = ?", [run]).fetchone()[0])

    def is_driven(self, run: str) -> bool:
        driver = self._driver_of(run)
        return driver is not None and self._db.liveness(driver) in MAY_BE_RUNNING

    def is_ours(self, run: str) -> bool:
        return self._driver_of(run) == self._db.token

    def release(self, run: str) -> None:
        self.defer_write(lambda: self.give_up(run))

    def give_up(self, run: str) -> None:
        with self._db.transaction(synced=False) as db:
            db.execute("UPDATE runs SET driver = NULL WHERE id = ? AND driver = ?", [run, self._db.token])


def _packed(batches: Sequence[Batch]) -> tuple[list[Any], PendingBlobs]:
    """The batches' turns as rows, and the large values that those refer to."""
    blobs = PendingBlobs()
    rows: list[Any] = []
    for batch in batches:
        holder = run_holder(batch.run)
        for number, turn in enumerate(batch.turns, batch.first_turn):
            text = blobs.pack([encode(event) for event in turn.events], holder)
            rows.append((batch.run, number, turn.at, text, zlib.crc32(text.encode())))
    return rows, blobs


def _driven_elsewhere(run: str) -> RunBusy:
    return RunBusy(f"Another process is driving run {run}.", "Follow it with get().", code="driven_elsewhere", run=run)


def _leave_writes_to_parent() -> None:
    for journal in list(_journals):
        journal._reset_process_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_writes_to_parent)


def _runs_with_messages(db: Session) -> set[str]:
    return {run for (run,) in db.execute("SELECT DISTINCT run FROM mail")}
