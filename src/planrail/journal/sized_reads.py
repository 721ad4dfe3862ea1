"""Reads a run of unknown size: at once if it is small, or else in a way that lets other threads go on."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Iterator
from typing import Any

from planrail.journal.blobs import Unpacker
from planrail.journal.db.base import Session
from planrail.journal.histories import read_history
from planrail.journal.journal import Journal
from planrail.journal.records import History

_LONG = 100_000  # characters of JSON
_SHORTEST_TURN = 200  # what a turn counts as at least, so that a limit on size also limits the rows
_NO_LIMIT = 2**62
_PAST_ANY_ESCAPE = re.compile(r"[^\\]{6}")


class TooLarge(Exception):
    """There is more to read than was allowed."""


@contextlib.contextmanager
def long_read(journal: Journal) -> Iterator[Session]:
    """A transaction for which no other thread has to wait."""
    with journal.reading_apart() as database, database.transaction(writes=False) as db:
        yield db


def read_small(journal: Journal, run: str, turns: int, message: int, most: int) -> tuple[History, int]:
    """As `read_large`, but raises TooLarge before it has fetched much more than `most` characters."""
    with journal.database.transaction(writes=False) as db:
        if not isinstance(db, sqlite3.Connection):
            return _read(journal, db, run, turns, message, most)
        # SQLite before 3.43 cannot give the length of a text without loading it, but it can refuse to load it.
        before = db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max(most, _LONG))
        try:
            return _read(journal, db, run, turns, message, most)
        except sqlite3.DataError:
            raise TooLarge from None
        finally:
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, before)


def read_large(journal: Journal, run: str, turns: int, message: int) -> tuple[History, int]:
    """As `Journal.read_after`, with the size of what was read. A value counts each time that it occurs."""
    with long_read(journal) as db:
        return _read(journal, db, run, turns, message, _NO_LIMIT)


def _read(journal: Journal, db: Session, run: str, first: int, message: int, most: int) -> tuple[History, int]:
    blobs = _SizedUnpacker(db, most)
    return read_history(db, blobs, journal.path, run, first, message, most // _SHORTEST_TURN + 1), blobs.size


class _SizedUnpacker(Unpacker):
    def __init__(self, db: Session, most: int) -> None:
        super().__init__(self._fetch_text)
        self.size, self._db, self._most = 0, db, most
        self._sizes: dict[str, int] = {}

    def _count(self, characters: int) -> None:
        self.size += characters
        if self.size > self._most:
            raise TooLarge

    def _fetch_text(self, name: str) -> str:
        if isinstance(self._db, sqlite3.Connection):
            row = self._db.execute("SELECT value FROM blobs WHERE name = ?", [name]).fetchone()
        else:
            query = "SELECT CASE WHEN octet_length(value) <= ? THEN value END FROM blobs WHERE name = ?"
            row = self._db.execute(query, [self._most, name]).fetchone()
        if row is None:
            raise ValueError(f"value {name} is missing")
        if row[0] is None:
            raise TooLarge
        return str(row[0])

    def unpack(self, text: str) -> Any:
        self._count(max(len(text), _SHORTEST_TURN))
        if len(text) < _LONG:
            return super().unpack(text)
        if text[0] == '"':
            return "".join(_parts_of_string(text))
        # The parser is C, and keeps the GIL until it returns or calls Python.
        return json.loads(text, object_hook=self._expand, parse_int=_integer, parse_float=_number)

    def _expand(self, mapping: dict[str, Any]) -> Any:
        if type(name := mapping.get("$v")) is not str:
            return super()._expand(mapping)
        before = self.size
        self._count(self._sizes.get(name, 0))
        value = super()._expand(mapping)
        self._sizes[name] = self.size - before
        return value


def _parts_of_string(text: str) -> Iterator[str]:
    start, last = 1, len(text) - 1
    while start < last:
        end = found.end() if (found := _PAST_ANY_ESCAPE.search(text, start + _LONG, last)) else last
        yield json.loads(f'"{text[start:end]}"')
        start = end


def _integer(text: str) -> int:
    return int(text)


def _number(text: str) -> float:
    return float(text)
