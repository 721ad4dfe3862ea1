"""What the journal needs of a database, and the tables that it keeps there. The SQL suits SQLite and PostgreSQL."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from planrail.errors import InputError, StoreError, require

FORMAT = 1
DEFAULT_STORE = ".planrail/"

AWAY_SECONDS = 60  # for a process that has lost its connection to PostgreSQL to make another

# Of another process. One with no connection is away at first. Then it is dead, or only missing if the server has
# restarted since it was last connected.
Liveness = Literal["alive", "away", "missing", "dead"]

TABLES = (
    "runs (id TEXT PRIMARY KEY, state TEXT NOT NULL, reason TEXT, goal TEXT NOT NULL, "
    "unfinished INTEGER NOT NULL, rolled_back INTEGER NOT NULL, created REAL NOT NULL, "
    "tenant TEXT NOT NULL, requester TEXT NOT NULL, host TEXT, driver TEXT, problem TEXT)",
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
    "bundles (name TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "rollouts (number INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    "findings (bundle TEXT, kind TEXT, run TEXT, number INTEGER, at REAL NOT NULL, record TEXT NOT NULL, "
    "PRIMARY KEY (bundle, kind, run, number))",
    "webhooks (name TEXT PRIMARY KEY, tenant TEXT, events TEXT NOT NULL)",
    "deliveries (id TEXT, webhook TEXT, body TEXT NOT NULL, attempts INTEGER NOT NULL, due REAL NOT NULL, "
    "PRIMARY KEY (id, webhook))",
)
INDEXES = (
    "mail_by_run ON mail (run)",
    "runs_by_tenant ON runs (tenant)",
    "runs_by_state ON runs (tenant, state)",
    "runs_unfinished ON runs (host) WHERE unfinished = 1 AND host IS NOT NULL",
    "requests_by_tenant ON requests (tenant)",
    "requests_by_run ON requests (run)",
    "requests_by_due ON requests (due)",
    "findings_by_time ON findings (bundle, kind, at)",
    "findings_by_run ON findings (run)",
    "deliveries_by_due ON deliveries (webhook, due)",
)


class Session(Protocol):
    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Database(Protocol):
    """It connects when it is first used."""

    name: str  # with no password
    is_remote: bool  # then a process may lose its run, or the store, and live on
    users: int

    @property
    def exists(self) -> bool: ...
    @property
    def token(self) -> str:
        """Names this process to the others, for as long as the database stays open."""

    def transaction(self, *, writes: bool = True, synced: bool = True) -> AbstractContextManager[Session]:
        """One inside another is part of it. What is not `synced` may be lost in a power cut."""

    def hold_runs(self, runs: Sequence[str], *, is_slow: bool = False) -> dict[str, str | None]:
        """Keeps other writers off these runs until the transaction ends, and gives the driver of each."""

    def hold_locks(self) -> None:
        """Likewise for the table of locks."""

    def liveness(self, token: str) -> Liveness: ...
    def close(self) -> None: ...


def open_database(store: str | os.PathLike[str]) -> Database:
    scheme, is_url, _ = (name := os.fspath(store).removeprefix("sqlite:///")).partition("://")
    if not is_url:
        from planrail.journal.db.sqlite import Sqlite

        return Sqlite(name)
    if scheme not in ("postgresql", "postgres"):
        raise InputError(f"{scheme}:// stores are not supported.", "Give a SQLite file's path, or postgresql://….")
    for module in ("psycopg", "psycopg_pool"):
        require(module, "cluster")
    from planrail.journal.db.postgres import Postgres

    return Postgres(name)


def without_password(store: str) -> str:
    bare = re.sub(r"(://[^:/@?]*):.*@", r"\1@", store, flags=re.DOTALL)
    return re.sub(r"(?<=[?&])\w*password=[^&]*&?", "", bare).rstrip("?&") if "://" in store else store


def require_format(name: str, found: int) -> None:
    if found != FORMAT:
        raise StoreError(f"{name} is in journal format {found}, and this Planrail reads {FORMAT}.", "Upgrade Planrail.")
