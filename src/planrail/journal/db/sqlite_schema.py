"""The schema of a SQLite store in format 1, and how such a store records its format.

Do not change these tables: stores that have them exist. Later formats are in migrations.py.
"""

from planrail.journal.db.base import Session
from planrail.journal.db.schema import GUARDED_WRITES, Migration, Schema

APPLICATION_ID = 0x504C524C  # "PLRL"
GUARD_FUNCTION = "upgrade_planrail_to_write_format_"  # and the format's number

TABLES = (
    "runs (id TEXT PRIMARY KEY, state TEXT NOT NULL, reason TEXT, goal TEXT NOT NULL, "
    "unfinished INTEGER NOT NULL, rolled_back INTEGER NOT NULL, created REAL NOT NULL, "
    "tenant TEXT NOT NULL, requester TEXT NOT NULL, host TEXT, driver TEXT, problem TEXT)",
    "requests (id TEXT PRIMARY KEY, run TEXT NOT NULL, tenant TEXT NOT NULL, due REAL, summary TEXT NOT NULL)",
    "turns (run TEXT, number INTEGER, at REAL NOT NULL, events TEXT NOT NULL, crc INTEGER NOT NULL, "
    "PRIMARY KEY (run, number)) WITHOUT ROWID",
    "blobs (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "mail (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, event TEXT NOT NULL)",
    "locks (name TEXT, ticket TEXT, driver TEXT, shared_by TEXT, waits_since REAL, "
    "PRIMARY KEY (name, ticket, driver)) WITHOUT ROWID",
    "memories (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, record TEXT NOT NULL)",
    "once (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, tenant TEXT NOT NULL, name TEXT NOT NULL, "
    "is_session INTEGER NOT NULL, expires REAL, record TEXT NOT NULL)",
    "bundles (name TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "rollouts (number INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    "findings (bundle TEXT, kind TEXT, run TEXT, number INTEGER, at REAL NOT NULL, record TEXT NOT NULL, "
    "PRIMARY KEY (bundle, kind, run, number))",
    "webhooks (name TEXT PRIMARY KEY, tenant TEXT, events TEXT NOT NULL)",
    "deliveries (id TEXT, webhook TEXT, body TEXT NOT NULL, attempts INTEGER NOT NULL, due REAL NOT NULL, "
    "PRIMARY KEY (id, webhook))",
)
INDEXES = (
    "mail_by_run ON mail (run)",
    "runs_by_tenant ON runs (tenant)",
    "runs_by_state ON runs (tenant, state)",
    "runs_unfinished ON runs (host) WHERE unfinished = 1 AND host IS NOT NULL",
    "requests_by_tenant ON requests (tenant)",
    "requests_by_run ON requests (run)",
    "requests_by_due ON requests (due)",
    "findings_by_time ON findings (bundle, kind, at)",
    "findings_by_run ON findings (run)",
    "deliveries_by_due ON deliveries (webhook, due)",
)

DRIVERS = "SELECT id, driver FROM runs WHERE driver IS NOT NULL UNION SELECT ticket, driver FROM locks"


def create_format_1(db: Session) -> None:
    Schema(TABLES, INDEXES).create(db)
    db.execute(f"PRAGMA application_id={APPLICATION_ID}")


def additions(migration: Migration) -> Schema:
    return migration.sqlite


def table_names(db: Session) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return [name for (name,) in db.execute(query)]


def block_writers(db: Session) -> None:
    """A write transaction in SQLite blocks them already."""


def read_format(db: Session) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def write_format(db: Session, number: int) -> None:
    """Each trigger names a function that older releases do not define, so they cannot compile the write.

    The function is never called. Its name is what their error message shows.
    """
    db.execute(f"PRAGMA user_version={number}")
    for table, operation in GUARDED_WRITES:
        trigger = f"guard_{table}_{operation.lower()}"
        db.execute(f"DROP TRIGGER IF EXISTS {trigger}")
        db.execute(
            f"CREATE TRIGGER {trigger} BEFORE {operation} ON {table} "
            f"BEGIN SELECT {GUARD_FUNCTION}{number}() WHERE 0; END"
        )
