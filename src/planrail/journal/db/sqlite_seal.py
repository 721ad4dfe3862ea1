"""Seals a SQLite store that is an archive or was copied away, so that no run in it can start or continue."""

import sqlite3

from planrail.journal.db.base import Session

MOVED, ARCHIVED = "its runs have moved to ", "it is an archive"


def seal(db: Session, reason: str) -> None:
    quoted = reason.replace("'", "''")
    for table in ("turns", "mail"):
        db.execute(f"CREATE TRIGGER moved_{table} BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, '{quoted}'); END")


def refuse_if_sealed(db: Session) -> None:
    """For a write to a table that the seal does not cover. It fails as the others do."""
    if reason := seal_reason(db):
        raise sqlite3.IntegrityError(reason)


def seal_reason(db: Session) -> str | None:
    """None if the store is not sealed."""
    row = db.execute("SELECT sql FROM sqlite_master WHERE name = 'moved_turns'").fetchone()
    if row is None:
        return None
    quoted: str = row[0].partition("ABORT, '")[2].rpartition("')")[0]
    return quoted.replace("''", "'")
