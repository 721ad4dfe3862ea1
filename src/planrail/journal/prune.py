"""Deletes runs that need nothing more, and the values that only they held. It is safe while others use the store."""

from collections import deque
from collections.abc import Mapping

from planrail.journal.db.base import Session
from planrail.journal.journal import Journal, blobs_behind
from planrail.journal.rollouts import WINDOW

_RUNS_AT_ONCE = 50
_LAST_TURN = "(SELECT max(number) FROM turns WHERE run = runs.id)"
_HAS_A_VALUE = """LIKE '%"$v"%'"""


def last_turns(journal: Journal, before: float | None = None, tenant: str | None = None) -> dict[str, int]:
    """By run, oldest first."""
    if not journal._db.exists:
        return {}
    query = (
        f"SELECT id, number, at FROM runs JOIN turns ON run = id AND number = {_LAST_TURN} "
        "WHERE tenant = coalesce(?, tenant) ORDER BY runs.rowid"
    )
    with journal._db.transaction(writes=False) as db:
        return {run: last for run, last, at in db.execute(query, [tenant]) if before is None or at < before}


def is_settled(journal: Journal, run: str) -> bool:
    state = (history := journal.read(run)).state()
    is_open = history.inbox or state.calls.running or state.calls.unknown or state.undo.queue or state.requests.open
    return bool(state.ended) and not is_open


def prune(journal: Journal, runs: Mapping[str, int]) -> list[str]:
    """`runs` are settled ones, each with its last turn then. One that has changed or is being driven is kept.

    Its `once` keys stay, or the effects that they guard could be repeated.
    """
    deleted, ids = [], list(runs)
    tables = ["turns", "requests", *(["wakeups", "dispatches"] if journal.is_remote else [])]
    query = f"SELECT {_LAST_TURN}, driver FROM runs WHERE id = ? AND id NOT IN (SELECT run FROM mail)"
    for start in range(0, len(ids), _RUNS_AT_ONCE):
        with journal._db.transaction() as db:
            _overwrite_what_is_deleted(journal, db)
            journal._db.hold_runs(some := ids[start : start + _RUNS_AT_ONCE], is_slow=True)
            for run in some:
                if (
                    (row := db.execute(query, [run]).fetchone())
                    and row[0] == runs[run]
                    and not journal._is_there(row[1])
                ):
                    for table in tables:
                        db.execute(f"DELETE FROM {table} WHERE run = ?", [run])
                    db.execute("DELETE FROM findings WHERE run = ? AND kind = 'opinion'", [run])
                    db.execute("DELETE FROM runs WHERE id = ?", [run])
                    deleted.append(run)
    _drop_old_outcomes(journal)
    _drop_unused_values(journal)
    return deleted


def _drop_old_outcomes(journal: Journal) -> None:
    """Those that a canary may still be judged on stay."""
    own = "FROM findings WHERE bundle = ? AND kind = 'outcome'"
    with journal._db.transaction() as db:
        for (bundle,) in db.execute("SELECT name FROM bundles UNION SELECT ''").fetchall():
            db.execute(
                f"DELETE {own} AND at < (SELECT at {own} ORDER BY at DESC LIMIT 1 OFFSET ?)", [bundle, bundle, WINDOW]
            )


def _overwrite_what_is_deleted(journal: Journal, db: Session) -> None:
    if not journal.is_remote:
        db.execute("PRAGMA secure_delete=ON")


def _drop_unused_values(journal: Journal) -> None:
    """The long search goes on beside other writers. They wait only while what they wrote meanwhile is searched."""
    used, searched = set[str](), dict[str, int]()

    def mark(db: Session, query: str, *given: object) -> None:
        deque(blobs_behind(db, [text for (text,) in db.execute(query, given).fetchall()], used), 0)

    def mark_new_turns() -> None:
        for run, last in last_turns(journal).items():
            if last > (after := searched.get(run, -1)):
                with journal._db.transaction(writes=False) as db:
                    mark(
                        db,
                        f"SELECT events FROM turns WHERE run = ? AND number > ? AND events {_HAS_A_VALUE}",
                        run,
                        after,
                    )
                searched[run] = last

    with journal._db.transaction(writes=False) as db:
        stored = {name for (name,) in db.execute("SELECT name FROM blobs")}
    mark_new_turns()
    with journal._db.transaction() as db:
        _overwrite_what_is_deleted(journal, db)
        if journal.is_remote:  # a writer that found its value there already has yet to commit the reference
            journal._db.hold_runs([], is_slow=True)
            db.execute("LOCK blobs IN EXCLUSIVE MODE")
            mark(db, "SELECT record FROM dispatches")
        mark(db, "SELECT event FROM mail")
        mark(db, f"SELECT record FROM once WHERE record {_HAS_A_VALUE}")
        mark_new_turns()
        db.executemany("DELETE FROM blobs WHERE name = ?", [(name,) for name in sorted(stored - used)])
