"""Writes, reads and deletes blobs: the large values that runs and `once` records share.

The table `blob_refs` has a row for each blob that a holder needs, however deep it is nested. A holder is one of:

    run:ID        the run's turns, inbox and dispatches
    once:KEY      a `once` record, which outlives its run
    released:ANY  nothing any more; pruning deletes the row, and the blob too if that was its last one
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from planrail.journal.blobs import Unpacker, pack, references
from planrail.journal.db.base import Session


def run_holder(run: str) -> str:
    return f"run:{run}"


def once_holder(key: str) -> str:
    return f"once:{key}"


class PendingBlobs:
    """The blobs that one transaction is to store, with their holders."""

    def __init__(self) -> None:
        self._by_holder: dict[str, dict[str, str]] = {}

    def pack(self, value: Any, holder: str) -> str:
        """Returns the value as JSON text, and keeps its large parts."""
        return pack(value, self._by_holder.setdefault(holder, {}))

    def add(self, blobs: Mapping[str, str], holder: str) -> None:
        self._by_holder.setdefault(holder, {}).update(blobs)

    def store(self, db: Session) -> None:
        blobs = {name: text for held in self._by_holder.values() for name, text in held.items()}
        if not blobs:
            return
        refs = [(holder, name) for holder, held in self._by_holder.items() for name in held]
        # In order, or two writers of the same blobs could deadlock.
        db.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", sorted(blobs.items()))
        db.executemany("INSERT INTO blob_refs VALUES (?, ?) ON CONFLICT DO NOTHING", refs)


def unpacker(db: Session) -> Unpacker:
    def fetch(name: str) -> str:
        text = _read(db, name)
        if text is None:
            raise ValueError(f"value {name} is missing")
        return text

    return Unpacker(fetch)


def referenced_blobs(db: Session, texts: Iterable[str]) -> dict[str, str]:
    """Each blob that the packed texts need, however deep, by name."""
    found: dict[str, str] = {}
    wanted = [name for text in texts for name in references(text)]
    while wanted:
        name = wanted.pop()
        if name not in found and (text := _read(db, name)) is not None:
            found[name] = text
            wanted += references(text)
    return found


def _read(db: Session, name: str) -> str | None:
    row = db.execute("SELECT value FROM blobs WHERE name = ?", [name]).fetchone()
    return str(row[0]) if row else None


def release_blobs(db: Session, holder: str) -> None:
    """Deletes nothing yet, since that must block other writers. The random name keeps two releases apart."""
    db.execute("UPDATE blob_refs SET holder = ? WHERE holder = ?", [f"released:{os.urandom(8).hex()}", holder])


def delete_released_blobs(db: Session, limit: int) -> bool:
    """Handles up to `limit` released rows, and returns whether more may remain.

    The caller blocks writers of blobs: one that found its blob stored already may have yet to commit its reference.
    """
    query = "SELECT holder, blob FROM blob_refs WHERE holder >= 'released:' AND holder < 'released;' LIMIT ?"
    released = db.execute(query, [limit]).fetchall()
    db.executemany("DELETE FROM blob_refs WHERE holder = ? AND blob = ?", released)
    db.executemany(
        "DELETE FROM blobs WHERE name = ? AND NOT EXISTS (SELECT 1 FROM blob_refs WHERE blob = ?)",
        [(name, name) for name in {name for _, name in released}],
    )
    return len(released) == limit
