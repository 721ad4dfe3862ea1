"""Opens a SQLite store, checks its format, and turns the database's errors into ones that name the fix."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from typing import Any

from planrail.errors import InputError, StoreError

FORMAT = 1
DEFAULT_STORE = ".planrail/"
_APPLICATION_ID = 0x504C524C  # "PLRL"
_BUSY_SECONDS = 30

_TABLES = (
    "runs (id TEXT PRIMARY KEY, state TEXT NOT NULL, reason TEXT, goal TEXT NOT NULL, "
    "unfinished INTEGER NOT NULL, created REAL NOT NULL, tenant TEXT NOT NULL, requester TEXT NOT NULL, "
    "host TEXT, driver TEXT)",
    "requests (id TEXT PRIMARY KEY, run TEXT NOT NULL, tenant TEXT NOT NULL, due REAL, summary TEXT NOT NULL)",
    "turns (run TEXT, number INTEGER, at REAL NOT NULL, events TEXT NOT NULL, crc INTEGER NOT NULL, "
    "PRIMARY KEY (run, number)) WITHOUT ROWID",
    "blobs (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "mail (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, event TEXT NOT NULL)",
    "locks (name TEXT, ticket TEXT, driver TEXT, shared_by TEXT, waits_since REAL, "
    "PRIMARY KEY (name, ticket, driver)) WITHOUT ROWID",
    "memories (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, record TEXT NOT NULL)",
    "once (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, tenant TEXT NOT NULL, name TEXT NOT NULL, "
    "is_session INTEGER NOT NULL, expires REAL, record TEXT NOT NULL)",
    "webhooks (name TEXT PRIMARY KEY, tenant TEXT, events TEXT NOT NULL)",
    "deliveries (id TEXT, webhook TEXT, body TEXT NOT NULL, attempts INTEGER NOT NULL, due REAL NOT NULL, "
    "PRIMARY KEY (id, webhook))",
)
_INDEXES = (
    "mail_by_run ON mail (run)",
    "runs_by_tenant ON runs (tenant)",
    "runs_by_state ON runs (tenant, state)",
    "runs_unfinished ON runs (host) WHERE unfinished AND host IS NOT NULL",
    "requests_by_tenant ON requests (tenant)",
    "requests_by_due ON requests (due)",
    "deliveries_by_due ON deliveries (webhook, due)",
)


def database_path(store: str | os.PathLike[str]) -> str:
    """A store is a file, or a folder that holds runs.db."""
    name = os.path.expanduser(os.fspath(store).removeprefix("sqlite:///"))
    if "://" in name:
        raise InputError(f"{name.partition('://')[0]}:// stores are not supported.", "Give the path of a SQLite file.")
    is_folder = name.endswith(("/", os.sep)) or os.path.isdir(name) or os.path.basename(name) == ".planrail"
    return os.path.realpath(os.path.join(name, "runs.db") if is_folder else name)


def _store_error(path: str, error: BaseException) -> StoreError:
    kind = getattr(error, "sqlite_errorname", "")
    hint = "Check the disk's space and the file's permissions, then resume the run."
    if kind.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        hint = "It is damaged, or is not a Planrail store. Restore a backup, or name another with --store."
    elif kind.startswith("SQLITE_BUSY"):
        hint = f"Another program has kept it locked for {_BUSY_SECONDS} s. Stop that, then resume the run."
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
                for table in _TABLES:
                    connection.execute(f"CREATE TABLE {table}")
                for index in _INDEXES:
                    connection.execute(f"CREATE INDEX {index}")
                connection.execute(f"PRAGMA application_id={_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version={FORMAT}")


def _is_blank(connection: sqlite3.Connection, path: str) -> bool:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    owner, version, tables = connection.execute(query).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database.", "Name a file of Planrail's own with --store.")
    if tables and version != FORMAT:
        raise StoreError(
            f"{path} is in journal format {version}, and this Planrail reads {FORMAT}.", "Upgrade Planrail."
        )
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
