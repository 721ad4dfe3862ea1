"""Opens a SQLite store, checks its format, and turns the database's errors into ones that name the fix."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from planrail.errors import StoreError
from planrail.journal.database import FORMAT, INDEXES, TABLES, Liveness, Session, require_format
from planrail.journal.presence import Presence

_APPLICATION_ID = 0x504C524C  # "PLRL"
_BUSY_SECONDS = 30
MOVED, ARCHIVED = "its runs have moved to ", "it is an archive"


class Sqlite:
    """WAL, with every commit synced. Any number of processes on one machine may share it."""

    is_remote, users = False, 0

    def __init__(self, store: str) -> None:
        """A store is a file, or a folder that holds runs.db."""
        name = os.path.expanduser(store)
        is_folder = name.endswith(("/", os.sep)) or os.path.isdir(name) or os.path.basename(name) == ".planrail"
        self.name = os.path.realpath(os.path.join(name, "runs.db") if is_folder else name)
        self._presence = Presence(f"{self.name}-drivers")

    @cached_property
    def _synced(self) -> "Connection":
        return connect(self.name)

    @cached_property
    def _unsynced(self) -> "Connection":
        return connect(self.name, synced=False)

    @property
    def exists(self) -> bool:
        return os.path.exists(self.name)

    @property
    def token(self) -> str:
        return self._presence.token

    def transaction(self, *, writes: bool = True, synced: bool = True) -> contextlib.AbstractContextManager[Session]:
        connection = self._synced if synced or self._synced.is_in_own_transaction else self._unsynced
        return connection.transaction(writes=writes)

    def hold_runs(self, runs: Sequence[str], *, is_slow: bool = False) -> dict[str, str | None]:
        """Writers take turns anyway, and no run is ever taken from a live process."""
        return {}

    def hold_locks(self) -> None:
        pass

    def liveness(self, token: str) -> Liveness:
        return "alive" if self._presence.is_alive(token) else "dead"

    def close(self) -> None:
        self._presence.close()
        for name in ("_unsynced", "_synced"):
            if connection := self.__dict__.pop(name, None):
                connection.close()


def seal(db: Session, why: str) -> None:
    """From now on no run in it can be started, answered or driven."""
    refusal = "SELECT RAISE(ABORT, '{}')".format(why.replace("'", "''"))
    for name in ("turns", "mail"):
        db.execute(f"CREATE TRIGGER moved_{name} BEFORE INSERT ON {name} BEGIN {refusal}; END")


def _store_error(path: str, error: BaseException) -> StoreError:
    kind = getattr(error, "sqlite_errorname", "")
    hint = "Check the disk's space and the file's permissions, then resume the run."
    if kind.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        hint = "It is damaged, or is not a Planrail store. Restore a backup, or name another with --store."
    elif kind.startswith("SQLITE_BUSY"):
        hint = f"Another program has kept it locked for {_BUSY_SECONDS} s. Stop that, then resume the run."
    elif str(error).startswith(MOVED):
        hint = "Name that one with --store. This one can only be read."
    elif str(error) == ARCHIVED:
        hint = "Its runs can only be read."
    return StoreError(f"Cannot use the store {path}: {getattr(error, 'strerror', None) or error}.", hint)


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _store_error(path, error) from None


class Connection(sqlite3.Connection):
    """Threads may share it, since they use it only inside `transaction`, one at a time."""

    def __init__(self, path: str, **options: Any) -> None:
        super().__init__(path, **options)
        self._path, self._turn = os.fspath(path), threading.Lock()
        self._user: int | None = None

    @property
    def is_in_own_transaction(self) -> bool:
        return self._user == threading.get_ident()

    def transaction(self, *, writes: bool = True) -> contextlib.AbstractContextManager["Connection"]:
        """One inside another is part of it."""
        return contextlib.nullcontext(self) if self.is_in_own_transaction else self._transaction(writes)

    @contextlib.contextmanager
    def _transaction(self, writes: bool) -> Iterator["Connection"]:
        with self._turn:
            try:
                self._user = threading.get_ident()
                self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                try:
                    yield self
                    self.execute("COMMIT")
                finally:
                    self.rollback()
            except (sqlite3.Error, OSError) as error:
                raise _store_error(self._path, error) from None
            finally:
                self._user = None


def connect(path: str, *, synced: bool = True) -> Connection:
    with explained(path):
        folder = os.path.dirname(path)
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
            if os.path.basename(folder) == ".planrail":
                with open(os.path.join(folder, ".gitignore"), "w") as file:
                    file.write("*\n")
        connection = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, factory=Connection
        )
        try:
            _prepare(connection, path)
            connection.execute(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
            # A sync takes twice as long while the log file grows, so the log starts over sooner than by default.
            connection.execute("PRAGMA wal_autocheckpoint=200")
            connection.execute(f"PRAGMA fullfsync={int(synced)}")  # macOS otherwise leaves data in the drive's cache
        except BaseException:
            connection.close()
            raise
    return connection


def _prepare(connection: Connection, path: str) -> None:
    if _is_blank(connection, path):
        _switch_to_wal(connection)
        with connection.transaction():
            if _is_blank(connection, path):  # another process may have got here first
                for table in TABLES:
                    connection.execute(f"CREATE TABLE {table}")
                for index in INDEXES:
                    connection.execute(f"CREATE INDEX {index}")
                connection.execute(f"PRAGMA application_id={_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version={FORMAT}")


def _is_blank(connection: sqlite3.Connection, path: str) -> bool:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    owner, version, tables = connection.execute(query).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database.", "Name a file of Planrail's own with --store.")
    if tables:
        require_format(path, version)
    return not tables


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """This one statement does not honour the busy time-out."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
