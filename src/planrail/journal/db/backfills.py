"""Fills the tables that migrations add, from what a store holds already.

Each function sees a store as it was in one format. So it has its own SQL, and does not use the journal's.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache

from planrail.journal.blobs import references
from planrail.journal.db.base import Session
from planrail.journal.db.index_backfill import index_stored_runs

_ROWS_AT_ONCE = 500
_HAS_A_REFERENCE = """LIKE '%"$v"%'"""


def fill_format_2(db: Session, tables: Collection[str]) -> None:
    fill_blob_refs(db, tables)
    index_stored_runs(db)


def fill_blob_refs(db: Session, tables: Collection[str]) -> None:
    """For format 2. Records which run or `once` record holds each blob, however deep it is nested."""

    @lru_cache(50_000)
    def nested_in(blob: str) -> list[str]:
        row = db.execute(f"SELECT value FROM blobs WHERE name = ? AND value {_HAS_A_REFERENCE}", [blob]).fetchone()
        return references(row[0]) if row else []

    for page in _packed_texts(db, tables):
        refs: set[tuple[str, str]] = set()
        for holder, text in page:
            wanted = references(text)
            while wanted:
                blob = wanted.pop()
                if (holder, blob) not in refs:
                    refs.add((holder, blob))
                    wanted += nested_in(blob)
        db.executemany("INSERT INTO blob_refs VALUES (?, ?) ON CONFLICT DO NOTHING", sorted(refs))
    # The next pruning deletes the blobs that nothing holds, as it would have in format 1.
    db.execute(
        "INSERT INTO blob_refs SELECT 'released:', name FROM blobs "
        "WHERE NOT EXISTS (SELECT 1 FROM blob_refs WHERE blob = name)"
    )


def _packed_texts(db: Session, tables: Collection[str]) -> Iterator[list[tuple[str, str]]]:
    """Every text that may refer to a blob, with its holder, a page at a time."""
    yield from _pages(db, "turns", "'run:' || run", "events", key="run, number")
    yield from _pages(db, "mail", "'run:' || run", "event", key="number")
    yield from _pages(db, "once", "'once:' || key", "record", key="key")
    if "dispatches" in tables:  # only in PostgreSQL
        yield from _pages(db, "dispatches", "'run:' || run", "record", key="run, key")


def _pages(db: Session, table: str, holder: str, text: str, key: str) -> Iterator[list[tuple[str, str]]]:
    """`key` lists the columns of the table's primary key."""
    placeholders = ", ".join("?" for _ in key.split(","))
    select = f"SELECT {holder}, {text}, {key} FROM {table} WHERE {text} {_HAS_A_REFERENCE}"
    limit = f"ORDER BY {key} LIMIT {_ROWS_AT_ONCE}"
    rows = db.execute(f"{select} {limit}").fetchall()
    while rows:
        yield [row[:2] for row in rows]
        rows = db.execute(f"{select} AND ({key}) > ({placeholders}) {limit}", rows[-1][2:]).fetchall()
