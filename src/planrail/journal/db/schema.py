"""The types in which schemas and migrations are written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from planrail.journal.db.base import Session

# A process checks the format only when it connects, so one of an older release may still be open after an upgrade.
# Triggers refuse these writes from it. Without them it can neither start, drive, answer nor prune a run.
GUARDED_WRITES = (
    ("runs", "INSERT"),
    ("runs", "UPDATE"),
    ("runs", "DELETE"),
    ("turns", "INSERT"),
    ("mail", "INSERT"),
    ("locks", "INSERT"),
)


@dataclass(frozen=True)
class Schema:
    """Each entry is what follows CREATE TABLE or CREATE INDEX."""

    tables: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()

    def create(self, db: Session) -> None:
        for table in self.tables:
            db.execute(f"CREATE TABLE {table}")
        for index in self.indexes:
            db.execute(f"CREATE INDEX {index}")


@dataclass(frozen=True)
class Migration:
    """What one format adds to the one before. It changes no existing table, so older stores can be read as they are."""

    sqlite: Schema
    postgres: Schema
    # Fills the new tables from what is stored. It is given the names of the store's tables.
    backfill: Callable[[Session, list[str]], None] | None = None


class Dialect(Protocol):
    """What an upgrade does differently in each database. The modules sqlite_schema and postgres_schema provide it."""

    DRIVERS: str  # a query for the processes at work: a run's id or a lock's ticket, and the process's token

    def create_format_1(self, db: Session) -> None: ...
    def additions(self, migration: Migration) -> Schema: ...
    def table_names(self, db: Session) -> list[str]: ...
    def block_writers(self, db: Session) -> None:
        """Until the transaction ends, no other process can start, claim, answer or prune a run."""

    def read_format(self, db: Session) -> int: ...
    def write_format(self, db: Session, number: int) -> None:
        """Records the format, and from then on refuses GUARDED_WRITES from releases that do not know it."""
