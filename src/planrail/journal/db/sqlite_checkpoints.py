"""Checkpoints SQLite's write-ahead log in a way that avoids its WAL-reset bug: https://sqlite.org/wal.html#walresetbug

A checkpoint can miss that another connection's commit has just restarted the log, and mark pages as copied that are
not. So on a version with the bug, automatic checkpoints are off, and ours run while the write lock keeps commits out.
Those of SQLite do not ensure that: a PASSIVE one never takes the lock, and a FULL one goes on without it if it is busy.
The one at close is safe, since it runs only when no other connection is open.
"""

import contextlib
import sqlite3
from typing import BinaryIO

# A sync takes twice as long while the log file grows, so the log starts over sooner than by default.
PAGES = 200
# From https://sqlite.org/fileformat2.html#walformat
_HEADER_BYTES, _PAGE_SIZE, _SALTS = 32, slice(8, 12), slice(16, 24)
_FRAME_HEADER_BYTES, _FRAME_SALTS = 24, slice(8, 16)


def has_reset_bug(version: tuple[int, ...]) -> bool:
    return not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45))


HAS_RESET_BUG = has_reset_bug(sqlite3.sqlite_version_info)


def is_full(log: BinaryIO) -> bool:
    """Whether frame number PAGES has been written since the log restarted: then it has the header's salts.

    The file's size would tell only if it were truncated each time, and a `stat` makes the next sync slower on Linux.
    """
    log.seek(0)
    if len(header := log.read(_HEADER_BYTES)) < _HEADER_BYTES:
        return False
    log.seek(_HEADER_BYTES + (PAGES - 1) * (_FRAME_HEADER_BYTES + int.from_bytes(header[_PAGE_SIZE])))
    return log.read(_FRAME_HEADER_BYTES)[_FRAME_SALTS] == header[_SALTS]


def checkpoint(writer: sqlite3.Connection, other: sqlite3.Connection) -> None:
    """`writer` has begun a write transaction and written nothing. It is in a new one when this returns."""
    with contextlib.suppress(sqlite3.OperationalError):  # like an automatic one, it is tried again at the next write
        other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    writer.rollback()  # only a transaction that begins after the checkpoint can restart the log
    writer.execute("BEGIN EXCLUSIVE")
