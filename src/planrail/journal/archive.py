"""Writes runs to a file: a SQLite store that can only be read, or JSON Lines."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from planrail import values
from planrail.core.events import encode
from planrail.errors import InputError
from planrail.journal.blob_store import PendingBlobs, referenced_blobs, run_holder
from planrail.journal.db.index_backfill import index_stored_runs
from planrail.journal.db.sqlite_seal import ARCHIVED, seal
from planrail.journal.journal import Journal
from planrail.journal.rollouts import RolloutStore

_COLUMNS = {
    "runs": "id, state, reason, goal, unfinished, rolled_back, created, tenant, requester, NULL, NULL, NULL",
    "turns": "run, number, at, events, crc",
    "mail": "number, run, event",
    "findings": "bundle, kind, run, number, at, record",
}
_PACKED = {"turns": 3, "mail": 2}  # the position of the column that may refer to blobs
_LINES_FORMAT = 1  # of JSON Lines, which does not change when a store gains a table


def write_archive(journal: Journal, runs: Sequence[str], file: Path) -> None:
    """The file is on disk, whole, before this returns, and never takes another's place."""
    if (write := {".db": _as_store, ".jsonl": _as_lines}.get(file.suffix)) is None:
        raise InputError(f"{file} is not a name for an archive.", "End it in .db or .jsonl.")
    if os.path.lexists(file):
        raise InputError(f"{file} is there already.", "Name a new file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{file.name}-", dir=file.parent) as folder:
        write(journal, runs, draft := Path(folder, file.name))
        _sync(draft)
        file.touch(exist_ok=False)
        draft.replace(file)
    if os.name == "posix":
        _sync(file.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _as_lines(journal: Journal, runs: Sequence[str], file: Path) -> None:
    with open(file, "w", encoding="utf-8") as stream:
        for run in runs:
            history, summary = journal.read(run), journal.index.run(run)
            turns = [{"at": turn.at, "events": [*map(encode, turn.events)]} for turn in history.turns]
            inbox = [encode(message) for _, message in history.inbox]
            about = asdict(summary) if summary else {"id": run}
            stream.write(values.dumps({"format": _LINES_FORMAT, **about, "turns": turns, "mail": inbox}) + "\n")


def _as_store(journal: Journal, runs: Sequence[str], file: Path) -> None:
    used = set[str | None]()
    with contextlib.closing(Journal(file)) as archive, archive._db.transaction() as target:
        for run in runs:
            texts: list[str] = []
            blobs = PendingBlobs()
            with journal.database.transaction(writes=False) as db:
                for table, columns in _COLUMNS.items():
                    query = f"SELECT {columns} FROM {table} WHERE {'id' if table == 'runs' else 'run'} = ?"
                    rows = db.execute(query, [run]).fetchall()
                    target.executemany(f"INSERT INTO {table} VALUES (?{', ?' * columns.count(',')})", rows)
                    if table in _PACKED:
                        texts += [row[_PACKED[table]] for row in rows]
                blobs.add(referenced_blobs(db, texts), run_holder(run))
            blobs.store(target)
            used.add(archive.read(run).state().started.bundle)  # it must open there before anyone deletes it here
        index_stored_runs(target)  # from the turns, since the store may be of format 1
        used |= {name for (name,) in target.execute("SELECT DISTINCT bundle FROM findings")}
        for bundle in RolloutStore(journal).bundles():
            if bundle["name"] in used:
                RolloutStore(archive).add_bundle(bundle)
        seal(target, ARCHIVED)
