"""Copies a SQLite store into PostgreSQL."""

import contextlib
from itertools import islice

from planrail.errors import InputError, RunBusy
from planrail.journal.db import postgres_schema, sqlite_schema
from planrail.journal.db.base import Session
from planrail.journal.db.sqlite_seal import MOVED, seal, seal_reason
from planrail.journal.db.upgrade import driven_runs
from planrail.journal.journal import Journal
from planrail.text import listed

_ROWS_AT_ONCE = 200
_NOT_COPIED = ("locks", "webhooks")  # each service sets its webhooks as it starts


def copy_store(source: str, target: str) -> int:
    """Returns the number of runs. The source is left read-only, or one approval could be acted on in both."""
    with contextlib.closing(Journal(source)) as old, contextlib.closing(Journal(target)) as new:
        if old.is_remote or not new.is_remote:
            raise InputError("It copies from SQLite to PostgreSQL.", "Write: planrail copy postgresql://… --store FILE")
        if not old._db.exists:
            raise InputError(f"The store {old.path} does not exist.", "Name it with --store.")
        with old._db.transaction(writes=False) as lite, new._db.transaction(writes=False) as db:
            _require_copyable(old, lite, new, db)  # before a write upgrades either store for nothing
        with old._db.transaction() as lite, new._db.transaction() as db:
            new._db.hold_runs([], is_slow=True)
            db.execute("LOCK runs")
            _require_copyable(old, lite, new, db)
            ours = postgres_schema.table_names(db)  # the user may have added tables to the file
            for table in sqlite_schema.table_names(lite):
                if table in ours and table not in _NOT_COPIED:
                    _copy_table(lite, db, table)
            db.execute("UPDATE runs SET driver = NULL")
            db.execute("SELECT setval(pg_get_serial_sequence('mail', 'number'), max(number)) FROM mail")
            seal(lite, f"{MOVED}{new.path}")
            return int(lite.execute("SELECT count(*) FROM runs").fetchone()[0])


def _require_copyable(old: Journal, lite: Session, new: Journal, db: Session) -> None:
    if reason := seal_reason(lite):
        if not reason.startswith(MOVED):
            raise InputError(f"{old.path} is an archive.", "Copy the store that it was made from.")
        raise InputError(
            f"The runs of {old.path} have moved already, to {reason.removeprefix(MOVED)}.",
            "Two copies could each act on them.",
        )
    if busy := driven_runs(lite, sqlite_schema, old._db.liveness):
        raise RunBusy(f"A process is driving {listed(sorted(busy))}.", "Stop it, or let it finish, and copy again.")
    if db.execute("SELECT 1 FROM runs UNION ALL SELECT 1 FROM tokens LIMIT 1").rowcount:
        raise InputError(f"{new.path} is in use already.", "Copy into an empty database.")


def _copy_table(lite: Session, db: Session, name: str) -> None:
    """Rows keep their order, since lists show the newest first."""
    (definition,) = lite.execute("SELECT sql FROM sqlite_master WHERE name = ?", [name]).fetchone()
    order = "" if "WITHOUT ROWID" in definition else "ORDER BY rowid"
    rows = lite.execute(f"SELECT * FROM {name} {order}")
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        db.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(some[0]))})", some)
