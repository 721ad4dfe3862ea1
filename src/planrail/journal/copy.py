"""Copies a SQLite store into PostgreSQL."""

import contextlib
from itertools import islice

from planrail.errors import InputError, RunBusy
from planrail.journal.db.base import TABLES, Session
from planrail.journal.db.sqlite import MOVED, seal
from planrail.journal.journal import Journal
from planrail.text import listed

_ROWS_AT_ONCE = 200


def copy_store(source: str, target: str) -> int:
    """Returns the number of runs. The source is left read-only, or one approval could be acted on in both."""
    with contextlib.closing(Journal(source)) as old, contextlib.closing(Journal(target)) as new:
        if old.is_remote or not new.is_remote:
            raise InputError("It copies from SQLite to PostgreSQL.", "Write: planrail copy postgresql://… --store FILE")
        if not old._db.exists:
            raise InputError(f"The store {old.path} does not exist.", "Name it with --store.")
        with old._db.transaction() as lite, new._db.transaction() as db:
            if moved := lite.execute("SELECT sql FROM sqlite_master WHERE name = 'moved_turns'").fetchone():
                if MOVED not in moved[0]:
                    raise InputError(f"{old.path} is an archive.", "Copy the store that it was made from.")
                where = moved[0].partition(MOVED)[2].rpartition("')")[0]
                raise InputError(
                    f"The runs of {old.path} have moved already, to {where}.", "Two copies could each act on them."
                )
            _require_idle(old, lite)
            new._db.hold_runs([], is_slow=True)
            db.execute("LOCK runs")
            if db.execute("SELECT 1 FROM runs UNION ALL SELECT 1 FROM tokens LIMIT 1").rowcount:
                raise InputError(f"{new.path} is in use already.", "Copy into an empty database.")
            for table in TABLES:
                name = table.split()[0]
                if name not in ("locks", "webhooks"):  # each service sets its webhooks as it starts
                    _copy_table(lite, db, name, "" if "WITHOUT ROWID" in table else "ORDER BY rowid")
            db.execute("UPDATE runs SET driver = NULL")
            db.execute("SELECT setval(pg_get_serial_sequence('mail', 'number'), max(number)) FROM mail")
            seal(lite, f"{MOVED}{new.path}")
            return int(lite.execute("SELECT count(*) FROM runs").fetchone()[0])


def _require_idle(old: Journal, lite: Session) -> None:
    query = "SELECT id, driver FROM runs WHERE driver IS NOT NULL UNION SELECT ticket, driver FROM locks"
    if busy := {id.partition("/")[0] for id, driver in lite.execute(query) if old._db.liveness(driver) == "alive"}:
        raise RunBusy(f"A process is driving {listed(sorted(busy))}.", "Stop it, or let it finish, and copy again.")


def _copy_table(lite: Session, db: Session, name: str, order: str) -> None:
    rows = lite.execute(f"SELECT * FROM {name} {order}")
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        db.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(some[0]))})", some)
