"""A store in PostgreSQL, in the schema `planrail`. Processes on any number of machines may share it."""

import contextlib
import logging
import os
import re
import secrets
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from planrail.errors import InputError, StoreError
from planrail.journal.db import postgres_schema, upgrade
from planrail.journal.db.base import Liveness, Session, without_password
from planrail.journal.db.postgres_liveness import Registry
from planrail.journal.db.postgres_poolers import backend_of, require_own_session
from planrail.text import shorten

_WATCH_SECONDS = 1.0
_MAX_CONNECTIONS = 4
_RECONNECT_DELAY_SECONDS = 0.5  # after a failure to connect, so that each caller does not wait out its own
_SCHEMA_KEY, _LOCKS_KEY = "1347179084, 0", "1347179084, 1"
_LOCK_TIMEOUT = "30s"
_SETTINGS = (
    f"SET search_path = planrail; SET lock_timeout = '{_LOCK_TIMEOUT}'; "
    "SET idle_in_transaction_session_timeout = '60s'; SET idle_session_timeout = 0; "
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 4"
)
_CONNECTING = {"connect_timeout": 5, "tcp_user_timeout": 20_000, "keepalives_idle": 10, "keepalives_interval": 5}
_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A process that freezes in mid-commit must not hold up the others for long.
_WRITING = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '3s'"
_UPGRADING = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0"

logging.getLogger("psycopg").addHandler(logging.NullHandler())  # each fault is reported as a StoreError

_connections: weakref.WeakSet["_Connection"] = weakref.WeakSet()
_stores: weakref.WeakSet["Postgres"] = weakref.WeakSet()
_inherited: list[object] = []  # a parent's pools, which would wait for their threads if they were collected


@lru_cache(500)
def _with_psycopg_placeholders(query: str) -> str:
    return query.replace("%", "%%").replace("?", "%s")


def _storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL cannot store NUL. Events are JSON, which escapes it, so only names and summaries are changed."""
    return [int(v) if type(v) is bool else v.replace("\0", "␀") if isinstance(v, str) else v for v in values]


class _Connection(psycopg.Connection[Any]):
    """Every connection is tracked, since a forked child must find them all, including those in a pool."""

    @classmethod
    def connect(cls, *args: Any, **options: Any) -> Self:
        connection = super().connect(*args, **options)
        _connections.add(connection)
        return connection


class _Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def execute(self, query: str, values: Sequence[Any] = (), /) -> Any:
        return self._connection.execute(_with_psycopg_placeholders(query), _storable(values))

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        if storable := [*map(_storable, rows)]:
            self._connection.cursor().executemany(_with_psycopg_placeholders(query), storable)


class Postgres:
    """Transactions use a pool. One more connection holds an advisory lock, by which others see that we live."""

    is_remote, users = True, 0

    def __init__(self, url: str) -> None:
        self.name = without_password(url)
        try:
            self._options: dict[str, Any] = {"application_name": "planrail", **_CONNECTING, **conninfo_to_dict(url)}
        except psycopg.Error:  # its message would quote the password
            raise InputError(
                f"{self.name} is not a PostgreSQL address.", "Write postgresql://USER@HOST/DATABASE."
            ) from None
        if re.search(r"://[^/@]*:.*[/@].*@", url.partition("?")[0]):
            raise InputError(f"The password in {self.name} is not escaped.", "Put it in PGPASSWORD instead.")
        self._options |= {"autocommit": True, "client_encoding": "utf8"}
        self._reset_process_state()
        _stores.add(self)

    def _reset_process_state(self) -> None:
        self._token, self._is_present = secrets.token_hex(7), False
        self._closed = threading.Event()
        self._registry: Registry | None = None
        self._pooled_backend: int | None = None
        self._anchor: psycopg.Connection[Any] | None = None
        self._pool: ConnectionPool[Any] | None = None
        self._opening, self._local = threading.RLock(), threading.local()
        self._failure: tuple[float, psycopg.Error] | None = None
        self._is_outdated = False  # the store was in an older format when this process last looked
        self._upgrading = threading.Lock()  # so that threads which wait for an upgrade do not use up the pool

    @property
    def exists(self) -> bool:
        return True

    @property
    def token(self) -> str:
        if not self._is_present:
            with self._explained(), self._opening:
                if not self._is_present:
                    anchor, registry = self._anchored()
                    registry.register(anchor, self._token)
                    self._is_present, self._closed = True, threading.Event()
                    watched = weakref.ref(self), self._closed
                    threading.Thread(target=_watch, args=watched, name="planrail-presence", daemon=True).start()
        return self._token

    def transaction(self, *, writes: bool = True, synced: bool = True) -> contextlib.AbstractContextManager[Session]:
        """Locks outlast a restart of the server, since the calls that hold them do. So every write is synced."""
        if current := getattr(self._local, "session", None):
            return contextlib.nullcontext(current)
        if writes:
            self.upgrade()
        return self._transaction(_WRITING if writes else _READING)

    def upgrade(self) -> None:
        with self._explained():
            self._connected()
        with self._upgrading:
            if not self._is_outdated:
                return
            with self._transaction(_UPGRADING) as db:
                db.execute(f"SET LOCAL lock_timeout = '{upgrade.WAIT_SECONDS}s'")
                db.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_KEY})")
                db.execute(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
                upgrade.upgrade_store(db, postgres_schema, self.name, self.liveness)
            self._is_outdated = False

    def has_table(self, name: str) -> bool:
        with self.transaction(writes=False) as db:
            return name in postgres_schema.table_names(db)

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        with self._explained():
            pool, connection = self._begin(begin)
            try:
                self._local.session = _Session(connection)
                yield self._local.session
                connection.execute("COMMIT", prepare=False)
            except BaseException:
                with contextlib.suppress(psycopg.Error):
                    connection.execute("ROLLBACK", prepare=False)
                raise
            finally:
                self._local.session = None
                pool.putconn(connection)

    def _begin(self, begin: str, *, may_retry: bool = True) -> tuple[ConnectionPool[Any], psycopg.Connection[Any]]:
        connection = (pool := self._connected()).getconn()
        try:
            connection.execute(begin, prepare=False)
        except psycopg.OperationalError:  # it broke while it was idle, and nothing has been sent
            pool.putconn(connection)
            if not may_retry:
                raise
            return self._begin(begin, may_retry=False)
        return pool, connection

    def hold_runs(self, runs: Sequence[str], *, is_slow: bool = False) -> dict[str, str | None]:
        session = self._local.session
        if is_slow:
            session.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        return dict(
            session.execute("SELECT id, driver FROM runs WHERE id = ANY(?) ORDER BY id FOR UPDATE", [_storable(runs)])
        )

    def hold_locks(self) -> None:
        self._local.session.execute(f"SELECT pg_advisory_xact_lock({_LOCKS_KEY})")

    def liveness(self, token: str) -> Liveness:
        if token == self._token:
            return "alive"
        with self._explained(), self._opening:  # not in the caller's transaction, which may only read, or roll back
            anchor, registry = self._anchored()
            return registry.liveness(anchor, token)

    def close(self) -> None:
        with self._opening:
            self._closed.set()
            if self._registry and self._is_present:
                self._is_present = False
                with contextlib.suppress(psycopg.Error, StoreError):
                    self._connected()
                self._registry.unregister(self._anchor, self._token)
            self._disconnect()

    def _stay_present(self) -> None:
        with contextlib.suppress(psycopg.Error, StoreError), self._opening:
            if not self._is_present:
                return
            if self._anchor and self._pooled_backend:
                with contextlib.suppress(psycopg.Error):
                    if backend_of(self._anchor) != self._pooled_backend:  # the pooler's mode has been changed
                        self._disconnect()
            anchor, registry = self._anchored()
            registry.report_deaths(anchor)

    # Connecting

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if error.sqlstate == postgres_schema.GUARD_SQLSTATE:
                raise upgrade.newer_format_error(self.name, int(error.diag.message_detail or 0)) from None
            reason = shorten(str(error).strip().partition("\n")[0].rstrip("."), 300)
            hint = "Check that the server is up, and the address, the database and the role's rights."
            raise StoreError(f"Cannot use the store {self.name}: {reason}.", hint) from None

    def _anchored(self) -> tuple[psycopg.Connection[Any], Registry]:
        """The caller holds `_opening` for as long as it uses them."""
        self._connected()
        assert self._anchor and self._registry
        return self._anchor, self._registry

    def _connected(self) -> ConnectionPool[Any]:
        with self._opening:
            if self._anchor and self._pool:
                with contextlib.suppress(psycopg.Error):
                    for _ in range(2):  # the server's last message, and then the end of the stream
                        self._anchor.pgconn.consume_input()
                    return self._pool
            if self._failure and time.monotonic() - self._failure[0] < _RECONNECT_DELAY_SECONDS:
                raise self._failure[1].with_traceback(None)
            self._disconnect()
            try:
                return self._connect()
            except BaseException as error:
                self._disconnect()
                self._failure = (time.monotonic(), error) if isinstance(error, psycopg.Error) else None
                raise

    def _connect(self) -> ConnectionPool[Any]:
        self._anchor = anchor = _Connection.connect(**self._options)
        if anchor.info.server_version < 140000 or anchor.info.parameter_status("server_encoding") != "UTF8":
            raise StoreError(f"Cannot use the store {self.name}.", "It needs PostgreSQL 14 or later, and UTF8.")
        self._pooled_backend = require_own_session(anchor, lambda: _Connection.connect(**self._options), self.name)
        _configure(anchor)
        _create_if_blank(anchor, self.name)
        self._is_outdated = upgrade.is_outdated(_Session(anchor), postgres_schema, self.name)
        self._registry = self._registry or Registry(anchor.execute("SELECT id FROM store").fetchall()[0][0])
        if self._is_present:
            self._registry.register(anchor, self._token)
        sizes: dict[str, Any] = {"min_size": 1, "max_size": _MAX_CONNECTIONS, "num_workers": 1}
        self._pool = ConnectionPool(
            connection_class=_Connection, kwargs=self._options, configure=_configure, timeout=5, open=True, **sizes
        )
        return self._pool

    def _disconnect(self) -> None:
        pool, anchor, self._pool, self._anchor = self._pool, self._anchor, None, None
        if pool:
            pool.close(timeout=1)
        if anchor:
            anchor.close()


def _watch(store: weakref.ref[Postgres], closed: threading.Event) -> None:
    """Connects again after a break, even while the process has nothing to write, or it would be taken for dead."""
    while not closed.wait(_WATCH_SECONDS) and (postgres := store()):
        postgres._stay_present()
        del postgres


def _leave_connections_to_parent() -> None:
    """A child's copy of a socket would keep a dead parent's locks, and closing it properly would end the session."""
    for connection in list(_connections):
        with contextlib.suppress(psycopg.Error, OSError), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
            connection.pgconn.finish()
    for store in list(_stores):
        _inherited.append(store._pool)
        store._reset_process_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_connections_to_parent)


def _configure(connection: psycopg.Connection[Any]) -> None:
    connection.execute(f"{_SETTINGS}; SET {postgres_schema.GUARD_SETTING} = {upgrade.current_format()}")
    connection.execute(
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    )


def _create_if_blank(connection: psycopg.Connection[Any], name: str) -> None:
    db = _Session(connection)
    if not postgres_schema.table_names(db):
        with connection.transaction():
            db.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_KEY})")
            if not postgres_schema.table_names(db):  # another process may have got here first
                upgrade.create_store(db, postgres_schema)
    if "store" not in postgres_schema.table_names(db):
        raise StoreError(f"The schema planrail in {name} is another program's.", "Name another database as the store.")
