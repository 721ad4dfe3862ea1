"""What the journal needs of a database. The journal's queries are in SQL that suits both SQLite and PostgreSQL."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

DEFAULT_STORE = ".planrail/"

AWAY_SECONDS = 60  # for a process that has lost its connection to PostgreSQL to make another

# The state of another process. One with no connection is "away" at first. Then it is "dead", or only "missing" if the
# server has restarted since that process was last connected.
Liveness = Literal["alive", "away", "missing", "dead"]
MAY_BE_RUNNING: tuple[Liveness, ...] = ("alive", "away")


class Session(Protocol):
    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Database(Protocol):
    """A store's database, which connects when it is first used."""

    name: str  # with no password
    is_remote: bool  # then a process may lose its run, or the store, and live on
    users: int  # how many journals share it, besides the one that opened it

    @property
    def exists(self) -> bool: ...
    @property
    def token(self) -> str:
        """Names this process to the others, for as long as the database stays open."""

    def transaction(self, *, writes: bool = True, synced: bool = True) -> AbstractContextManager[Session]:
        """A nested transaction is part of the outer one. A commit that is not `synced` may be lost in a power cut.

        One that `writes` first upgrades a store of an older format, unless the store is sealed.
        """

    def upgrade(self) -> None:
        """Brings the store to the current format, in a transaction of its own."""

    def has_table(self, name: str) -> bool:
        """Reading does not upgrade a store, so ask this before reading a table that a migration adds."""

    def hold_runs(self, runs: Sequence[str], *, is_slow: bool = False) -> dict[str, str | None]:
        """Keeps other writers off these runs until the transaction ends, and gives the driver of each."""

    def hold_locks(self) -> None:
        """Keeps other writers off the table of locks until the transaction ends."""

    def liveness(self, token: str) -> Liveness: ...
    def close(self) -> None: ...


def without_password(store: str) -> str:
    bare = re.sub(r"(://[^:/@?]*):.*@", r"\1@", store, flags=re.DOTALL)
    return re.sub(r"(?<=[?&])\w*password=[^&]*&?", "", bare).rstrip("?&") if "://" in store else store


def containing(text: str) -> str:
    """A pattern for LIKE … ESCAPE '!'. SQLite's LIKE would stop at a NUL."""
    escaped = re.sub("[!%_]", r"!\g<0>", text.replace("\0", "␀"))
    return f"%{escaped}%"
