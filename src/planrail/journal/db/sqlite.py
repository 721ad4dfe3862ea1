"""Opens a SQLite store, checks its format, and turns the database's errors into ones that name the fix."""

import contextlib
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from planrail.errors import StoreError
from planrail.journal.db import sqlite_checkpoints, sqlite_forks, sqlite_schema, upgrade
from planrail.journal.db.base import Liveness, Session
from planrail.journal.db.process_locks import ProcessLocks
from planrail.journal.db.sqlite_seal import ARCHIVED, MOVED, seal_reason

_BUSY_SECONDS = 30


class Connection(sqlite3.Connection):
    """Threads may share it, since they use it only inside a transaction, one at a time."""

    is_outdated = False  # the store was in an older format when this connection last looked
    _log: BinaryIO | None = None

    def has_full_log(self, path: str) -> bool:
        """The log file stays the same one for as long as a connection is open, and SQLite holds no lock on it."""
        if self._log is None:
            try:
                self._log = open(f"{path}-wal", "rb", buffering=0)  # noqa: SIM115
            except FileNotFoundError:  # another program has taken the store out of WAL mode
                return False
        return sqlite_checkpoints.is_full(self._log)

    def close(self) -> None:
        if self._log is not None:
            self._log.close()
        super().close()


class Sqlite:
    """WAL, with every commit synced. Any number of processes on one machine may share it."""

    is_remote, users = False, 0

    def __init__(self, store: str) -> None:
        """A store is a file, or a folder that holds runs.db."""
        name = os.path.expanduser(store)
        is_folder = name.endswith(("/", os.sep)) or os.path.isdir(name) or os.path.basename(name) == ".planrail"
        self.name = os.path.realpath(os.path.join(name, "runs.db") if is_folder else name)
        self._process_locks = ProcessLocks(f"{self.name}-drivers")
        self._connections: dict[bool, Connection] = {}  # by whether their commits are synced
        weakref.finalize(self, _close, self._connections).atexit = False  # or one could outlast this, and cross a fork
        self.reset_process_state()
        sqlite_forks.watch(self)

    def reset_process_state(self) -> list[Connection]:
        """Takes a new token, as a forked child must, and gives up the connections without closing them."""
        self._token, self.mutex = secrets.token_hex(8), threading.RLock()
        self._current: Connection | None = None
        self._user: int | None = None
        return [self._connections.pop(synced) for synced in list(self._connections)]

    def _connection(self, *, synced: bool) -> Connection:
        if synced not in self._connections:
            self._connections[synced] = connect(self.name, synced=synced)
        return self._connections[synced]

    @property
    def exists(self) -> bool:
        return os.path.exists(self.name)

    @property
    def token(self) -> str:
        try:
            self._process_locks.hold(self._token)
        except OSError as error:
            raise _store_error(self.name, error) from None
        return self._token

    @property
    def is_in_transaction(self) -> bool:
        return self._user is not None

    def transaction(self, *, writes: bool = True, synced: bool = True) -> contextlib.AbstractContextManager[Session]:
        if self._current and self._user == threading.get_ident():
            return contextlib.nullcontext(self._current)
        if writes and self._is_outdated(synced) and not self._is_sealed():
            self.upgrade()
        return self._transaction(writes, synced)

    def _is_outdated(self, synced: bool) -> bool:
        with self.mutex:
            return self._connection(synced=synced).is_outdated

    def _is_sealed(self) -> bool:
        with self._transaction(writes=False, synced=True) as db:
            return seal_reason(db) is not None

    def upgrade(self) -> None:
        with self.mutex:
            if not any(self._is_outdated(synced) for synced in list(self._connections) or [True]):
                return
            with self._transaction(writes=True, synced=True, is_upgrade=True) as db:
                upgrade.upgrade_store(db, sqlite_schema, self.name, self.liveness)
            for connection in self._connections.values():
                connection.is_outdated = False

    def has_table(self, name: str) -> bool:
        with self.transaction(writes=False) as db:
            return name in sqlite_schema.table_names(db)

    @contextlib.contextmanager
    def _transaction(self, writes: bool, synced: bool, *, is_upgrade: bool = False) -> Iterator[Connection]:
        with self.mutex:
            try:
                self._user = threading.get_ident()
                connection = self._current = self._connection(synced=synced)
                try:
                    if is_upgrade:  # another process may be upgrading too, for longer than the busy time-out
                        _execute_when_free(connection, "BEGIN IMMEDIATE", upgrade.WAIT_SECONDS)
                    elif writes:
                        connection.execute("BEGIN IMMEDIATE")
                        if sqlite_checkpoints.HAS_RESET_BUG and connection.has_full_log(self.name):
                            sqlite_checkpoints.checkpoint(connection, self._connection(synced=not synced))
                    else:
                        connection.execute("BEGIN")
                    yield connection
                    if self._current is connection:  # it is not in a child that was forked meanwhile
                        connection.execute("COMMIT")
                finally:
                    if self._current is connection:
                        connection.rollback()
            except (sqlite3.Error, OSError) as error:
                raise _store_error(self.name, error) from None
            finally:
                self._user = self._current = None

    def hold_runs(self, runs: Sequence[str], *, is_slow: bool = False) -> dict[str, str | None]:
        """Writers take turns anyway, and no run is ever taken from a live process."""
        return {}

    def hold_locks(self) -> None:
        pass

    def liveness(self, token: str) -> Liveness:
        with explained(self.name):
            if token == self._token or self._process_locks.probe(token) == "held":
                return "alive"
        self._process_locks.remove_if_free(token)
        return "dead"

    def disconnect(self) -> None:
        with self.mutex:
            _close(self._connections)

    def close(self) -> None:
        self._process_locks.release()
        self._process_locks.remove_if_free(self._token)
        self.disconnect()


def _close(connections: dict[bool, Connection]) -> None:
    while connections:
        connections.popitem()[1].close()


def _store_error(path: str, error: BaseException) -> StoreError:
    if sqlite_schema.GUARD_FUNCTION in str(error):
        return upgrade.newer_format_error(path, int(str(error).rpartition("_")[2]))
    kind = getattr(error, "sqlite_errorname", "")
    hint = "Check the disk's space and the file's permissions, then resume the run."
    if kind.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        hint = "It is damaged, or is not a Planrail store. Restore a backup, or name another store."
    elif kind.startswith("SQLITE_BUSY"):
        hint = f"Another program has kept it locked for {_BUSY_SECONDS} s. Stop that, then resume the run."
    elif str(error).startswith(MOVED):
        hint = "Name that one as the store. This one can only be read."
    elif str(error) == ARCHIVED:
        hint = "Its runs can only be read."
    return StoreError(f"Cannot use the store {path}: {getattr(error, 'strerror', None) or error}.", hint)


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _store_error(path, error) from None


def connect(path: str, *, synced: bool = True) -> Connection:
    sqlite_forks.require_not_inherited(path)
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
            pages = 0 if sqlite_checkpoints.HAS_RESET_BUG else sqlite_checkpoints.PAGES
            connection.execute(f"PRAGMA wal_autocheckpoint={pages}")
            # Builds differ in their default, and pruning cannot reach the copies that writes left in free space.
            connection.execute("PRAGMA secure_delete=ON")
            _define_guard_functions(connection)
            _prepare(connection, path)
            connection.execute(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
            connection.execute(f"PRAGMA fullfsync={int(synced)}")  # macOS otherwise leaves data in the drive's cache
            connection.execute("PRAGMA checkpoint_fullfsync=1")
        except BaseException:
            connection.close()
            raise
    return connection


def _define_guard_functions(connection: Connection) -> None:
    """Lets this connection write to stores of each format that this release knows: see `write_format`."""
    connection.execute("PRAGMA trusted_schema=ON")  # the default; without it no trigger may name our functions
    for number in range(2, upgrade.current_format() + 1):
        connection.create_function(f"{sqlite_schema.GUARD_FUNCTION}{number}", 0, lambda: None)


def _prepare(connection: Connection, path: str) -> None:
    if _is_blank(connection, path):
        # This one statement does not honour the busy time-out.
        _execute_when_free(connection, "PRAGMA journal_mode=WAL", _BUSY_SECONDS)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if _is_blank(connection, path):  # another process may have got here first
                upgrade.create_store(connection, sqlite_schema)
    connection.is_outdated = upgrade.is_outdated(connection, sqlite_schema, path)


def _is_blank(connection: sqlite3.Connection, path: str) -> bool:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
    owner, tables = connection.execute(query).fetchone()
    if tables and owner != sqlite_schema.APPLICATION_ID:
        raise StoreError(f"{path} is another program's database.", "Name a file of Planrail's own as the store.")
    return not tables


def _execute_when_free(connection: sqlite3.Connection, statement: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
