"""Every change to the schema since format 1, in order. The first entry makes format 2.

A new store is made in format 1 and taken through all of them, so it is the same as an upgraded one. To add a format,
append a Migration and run tests/journals/write.py. Never edit one that has been released.
"""

from planrail.journal.db.backfills import fill_blob_refs
from planrail.journal.db.schema import Migration, Schema

_INDEXES_OF_FORMAT_2 = (
    "blob_refs_by_blob ON blob_refs (blob)",
    "runs_by_created ON runs (created)",
    "runs_conversations ON runs (tenant) WHERE host = 'conversation'",
    "total_entries_by_time ON total_entries (series, at)",
    "signals_by_time ON signals (at)",
    "signal_waits_by_run ON signal_waits (run)",
    "nonces_by_expiry ON nonces (expires)",
)

MIGRATIONS = [
    # Format 2: pruning finds old runs, and the blobs that only they hold, without reading the whole store.
    # Limits keep their totals, and conversations can be listed. A worker shows a reply as it is written.
    # Events are kept for the runs that have yet to wait for them.
    Migration(
        sqlite=Schema(
            tables=(
                "blob_refs (holder TEXT, blob TEXT, PRIMARY KEY (holder, blob)) WITHOUT ROWID",
                "totals (series TEXT PRIMARY KEY, sums TEXT NOT NULL) WITHOUT ROWID",
                "total_entries (series TEXT, run TEXT, call INTEGER, at REAL NOT NULL, amount TEXT NOT NULL, "
                "PRIMARY KEY (run, call, series)) WITHOUT ROWID",
                "signals (name TEXT, id TEXT, at REAL NOT NULL, record TEXT NOT NULL, PRIMARY KEY (name, id))",
                "signal_waits (name TEXT, request TEXT, run TEXT NOT NULL, taken TEXT NOT NULL, "
                "PRIMARY KEY (name, request)) WITHOUT ROWID",
                "slack_messages (request TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID",
                "nonces (id TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID",
            ),
            indexes=_INDEXES_OF_FORMAT_2,
        ),
        postgres=Schema(
            tables=(
                'blob_refs (holder TEXT COLLATE "C", blob TEXT COLLATE "C", PRIMARY KEY (holder, blob))',
                'totals (series TEXT COLLATE "C" PRIMARY KEY, sums TEXT COLLATE "C" NOT NULL)',
                'total_entries (series TEXT COLLATE "C", run TEXT COLLATE "C", call INTEGER, '
                'at DOUBLE PRECISION NOT NULL, amount TEXT COLLATE "C" NOT NULL, PRIMARY KEY (run, call, series))',
                'signals (name TEXT COLLATE "C", id TEXT COLLATE "C", at DOUBLE PRECISION NOT NULL, '
                'record TEXT COLLATE "C" NOT NULL, PRIMARY KEY (name, id))',
                'signal_waits (name TEXT COLLATE "C", request TEXT COLLATE "C", run TEXT COLLATE "C" NOT NULL, '
                'taken TEXT COLLATE "C" NOT NULL, PRIMARY KEY (name, request))',
                'slack_messages (request TEXT COLLATE "C" PRIMARY KEY, record TEXT COLLATE "C" NOT NULL)',
                'nonces (id TEXT COLLATE "C" PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)',
                'drafts (run TEXT COLLATE "C" PRIMARY KEY, draft TEXT COLLATE "C" NOT NULL)',
            ),
            indexes=_INDEXES_OF_FORMAT_2,
        ),
        backfill=fill_blob_refs,
    ),
]
