"""Every change to the schema since format 1, in order. The first entry makes format 2.

A new store is made in format 1 and taken through all of them, so it is the same as an upgraded one. To add a format,
append a Migration and run tests/journals/write.py. Never edit one that has been released.
"""

from planrail.journal.db.backfills import fill_blob_refs
from planrail.journal.db.schema import Migration, Schema

MIGRATIONS = [
    # Format 2: pruning finds old runs, and the blobs that only they hold, without reading the whole store.
    Migration(
        sqlite=Schema(
            tables=("blob_refs (holder TEXT, blob TEXT, PRIMARY KEY (holder, blob)) WITHOUT ROWID",),
            indexes=("blob_refs_by_blob ON blob_refs (blob)", "runs_by_created ON runs (created)"),
        ),
        postgres=Schema(
            tables=('blob_refs (holder TEXT COLLATE "C", blob TEXT COLLATE "C", PRIMARY KEY (holder, blob))',),
            indexes=("blob_refs_by_blob ON blob_refs (blob)", "runs_by_created ON runs (created)"),
        ),
        backfill=fill_blob_refs,
    ),
]
