"""Every change to the schema since format 1, in order. The first entry makes format 2.

A new store is made in format 1 and taken through all of them, so it is the same as an upgraded one. To add a format,
append a Migration and run tests/journals/write.py. Never edit one that has been released.
"""

from planrail.journal.db.backfills import fill_format_2
from planrail.journal.db.schema import Migration, Schema

_INDEXES_OF_FORMAT_2 = (
    "blob_refs_by_blob ON blob_refs (blob)",
    "runs_by_created ON runs (created)",
    "runs_conversations ON runs (tenant) WHERE host = 'conversation'",
    "total_entries_by_time ON total_entries (series, at)",
    "signals_by_time ON signals (at)",
    "signal_waits_by_run ON signal_waits (run)",
    "nonces_by_expiry ON nonces (expires)",
    "run_words_by_run ON run_words (run)",
    "audit_by_time ON audit (tenant, at, run, number)",
    "audit_by_request ON audit (run, request)",
)
_RELABELLED = "WHERE rolled_back = 1 OR reason = 'cancelled' OR host = 'conversation'"

MIGRATIONS = [
    # Format 2: pruning finds old runs, and the blobs that only they hold, without reading the whole store.
    # Limits keep their totals, and conversations can be listed. A worker shows a reply as it is written.
    # Events are kept for the runs that have yet to wait for them.
    # Runs can be searched and labelled, and answers audited.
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
                "metrics (tenant TEXT, series TEXT, slot INTEGER, samples INTEGER NOT NULL, total REAL NOT NULL, "
                "PRIMARY KEY (tenant, series, slot)) WITHOUT ROWID",
                "nonces (id TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID",
                "run_words (run TEXT NOT NULL, words TEXT NOT NULL)",
                "run_outcomes (run TEXT PRIMARY KEY, label TEXT NOT NULL, ended REAL, detail TEXT) WITHOUT ROWID",
                "audit (run TEXT, number INTEGER, tenant TEXT NOT NULL, at REAL NOT NULL, person TEXT NOT NULL, "
                "verdict TEXT NOT NULL, request TEXT NOT NULL, tools TEXT NOT NULL, unread INTEGER NOT NULL, "
                "PRIMARY KEY (run, number)) WITHOUT ROWID",
            ),
            indexes=(*_INDEXES_OF_FORMAT_2, f"runs_relabelled ON runs (tenant) {_RELABELLED}"),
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
                'metrics (tenant TEXT COLLATE "C", series TEXT COLLATE "C", slot INTEGER, samples BIGINT NOT NULL, '
                "total DOUBLE PRECISION NOT NULL, PRIMARY KEY (tenant, series, slot))",
                'nonces (id TEXT COLLATE "C" PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)',
                'drafts (run TEXT COLLATE "C" PRIMARY KEY, draft TEXT COLLATE "C" NOT NULL)',
                'run_words (run TEXT COLLATE "C" NOT NULL, words TEXT COLLATE "C" NOT NULL)',
                'run_outcomes (run TEXT COLLATE "C" PRIMARY KEY, label TEXT COLLATE "C" NOT NULL, '
                'ended DOUBLE PRECISION, detail TEXT COLLATE "C")',
                'audit (run TEXT COLLATE "C", number BIGINT, tenant TEXT COLLATE "C" NOT NULL, '
                'at DOUBLE PRECISION NOT NULL, person TEXT COLLATE "C" NOT NULL, verdict TEXT COLLATE "C" NOT NULL, '
                'request TEXT COLLATE "C" NOT NULL, tools TEXT COLLATE "C" NOT NULL, unread BIGINT NOT NULL, '
                "PRIMARY KEY (run, number))",
            ),
            indexes=(*_INDEXES_OF_FORMAT_2, f"runs_relabelled ON runs (tenant, rowid) {_RELABELLED}"),
        ),
        backfill=fill_format_2,
    ),
]
