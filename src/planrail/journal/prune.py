"""Deletes runs that need nothing more, and the blobs that only they held. It is safe while others use the store.

Every query here goes by an index, so that the cost follows what is deleted and not the size of the store.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from planrail.journal import signals, totals
from planrail.journal.blob_store import delete_released_blobs, release_blobs, run_holder
from planrail.journal.db.base import Session
from planrail.journal.journal import Journal
from planrail.journal.records import retried_by, retry_id
from planrail.journal.rollouts import WINDOW

# In one transaction, during which other writers may have to wait.
_RUNS_AT_ONCE = 50
_BLOBS_AT_ONCE = 2000

_LAST_TURN = "FROM turns WHERE run = runs.id ORDER BY number DESC LIMIT 1"


def last_turns(
    journal: Journal, before: float | None = None, tenant: str | None = None, runs: Sequence[str] = ()
) -> dict[str, int]:
    """The number of each run's last turn, oldest run first. The arguments narrow the choice of runs."""
    if not journal.database.exists:
        return {}
    query = f"SELECT rowid, id, (SELECT number {_LAST_TURN}), (SELECT at {_LAST_TURN}) FROM runs"
    query += " WHERE tenant = coalesce(?, tenant)"
    rows: list[Any]
    with journal.database.transaction(writes=False) as db:
        if runs:
            rows = [row for run in set(runs) for row in db.execute(f"{query} AND id = ?", [tenant, run])]
        elif before is not None:  # a run that last changed before then was created before then
            rows = db.execute(f"{query} AND created < ?", [tenant, before]).fetchall()
        else:
            rows = db.execute(query, [tenant]).fetchall()
    return {run: last for _, run, last, at in sorted(rows) if last is not None and (before is None or at < before)}


def is_settled(journal: Journal, run: str) -> bool:
    history = journal.read(run)
    state = history.state()
    if history.inbox or state.calls.running or state.calls.unknown or state.undo.queue:
        return False
    if state.conversation:  # it need not end, and its caller may have walked away from a request
        return all(request.expired(time.time()) for request in state.requests.open.values())
    return bool(state.ended) and not state.requests.open


def whole_families(journal: Journal, runs: Iterable[str]) -> list[list[str]]:
    """Each run with its retries, where all are among `runs`.

    They go together. A key gives its run's id again, and that run must not find an earlier one's retry. And a retry can
    take the events that came since the first run began.
    """
    chosen, families = dict.fromkeys(runs), []
    for run in chosen:
        if (earlier := retried_by(run)) and journal.index.run(earlier):
            continue
        family = [run]
        while journal.index.run(later := retry_id(family[-1])):
            family.append(later)
        if all(member in chosen for member in family):
            families.append(family)
    return families


def prune(journal: Journal, runs: Mapping[str, int]) -> list[str]:
    """`runs` are settled ones, each with its last turn then. One that has changed or is being driven is kept.

    A run's `once` keys stay, or the effects that they guard could be repeated.
    """
    journal.database.upgrade()  # even a sealed store, since only the current format says who holds each blob
    deleted, families = [], whole_families(journal, runs)
    for start in range(0, len(families), _RUNS_AT_ONCE):
        batch = families[start : start + _RUNS_AT_ONCE]
        with journal.database.transaction() as db:
            _overwrite_what_is_deleted(journal, db)
            journal.database.hold_runs([run for family in batch for run in family], is_slow=True)
            for family in batch:
                if all(_is_unchanged(db, run, runs[run]) and not journal.is_driven(run) for run in family):
                    for run in family:
                        _delete_run(journal, db, run)
                    deleted += family
    with journal.database.transaction() as db:
        _overwrite_what_is_deleted(journal, db)
        signals.delete_old(db)
        db.execute("DELETE FROM nonces WHERE expires < ?", [time.time()])
    _delete_old_outcomes(journal)
    _delete_unused_blobs(journal)
    return deleted


def _is_unchanged(db: Session, run: str, last_turn: int) -> bool:
    query = f"SELECT (SELECT number {_LAST_TURN}), EXISTS (SELECT 1 FROM mail WHERE run = id) FROM runs WHERE id = ?"
    row = db.execute(query, [run]).fetchone()
    if row is None:
        return False
    last, has_messages = row
    return bool(last == last_turn and not has_messages)


def _delete_run(journal: Journal, db: Session, run: str) -> None:
    tables = ["turns", "requests", "signal_waits", "run_words", "run_outcomes", "audit"]
    if journal.is_remote:
        tables += ["wakeups", "dispatches", "drafts"]
    for table in tables:
        db.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    db.execute("DELETE FROM slack_messages WHERE request > ? AND request < ?", [f"{run}-", f"{run}."])
    db.execute("DELETE FROM findings WHERE run = ? AND kind = 'opinion'", [run])
    db.execute("DELETE FROM runs WHERE id = ?", [run])
    totals.forget_run(db, run)
    release_blobs(db, run_holder(run))


def _delete_old_outcomes(journal: Journal) -> None:
    """The outcomes that a canary may still be judged on stay."""
    outcomes = "FROM findings WHERE bundle = ? AND kind = 'outcome'"
    query = f"DELETE {outcomes} AND at < (SELECT at {outcomes} ORDER BY at DESC LIMIT 1 OFFSET ?)"
    with journal.database.transaction() as db:
        for (bundle,) in db.execute("SELECT name FROM bundles UNION SELECT ''").fetchall():
            db.execute(query, [bundle, bundle, WINDOW])


def _delete_unused_blobs(journal: Journal) -> None:
    """This also finishes the work of a pruning that was killed after it had deleted its runs."""
    has_more = True
    while has_more:
        with journal.database.transaction() as db:
            _overwrite_what_is_deleted(journal, db)
            if journal.is_remote:
                journal.database.hold_runs([], is_slow=True)
                db.execute("LOCK blobs IN EXCLUSIVE MODE")
            has_more = delete_released_blobs(db, _BLOBS_AT_ONCE)


def _overwrite_what_is_deleted(journal: Journal, db: Session) -> None:
    if not journal.is_remote:
        db.execute("PRAGMA secure_delete=ON")
