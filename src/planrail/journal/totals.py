"""The running totals that `policy.limits` are held to. Reading one costs the same however many calls are in it.

A series is what one limit counts for one run, principal or tenant. `totals` has a row for each, which holds a sum for
each period that has been asked about, and the time from which that sum counts. `total_entries` has each call's amount,
so that it can leave a sum when it ages, fails or is undone.
"""

import json
from collections.abc import Iterable
from decimal import Context, Decimal
from functools import reduce
from typing import TYPE_CHECKING, Any

from planrail.journal.db.base import Database, Session

if TYPE_CHECKING:  # it would import pydantic, which reading a run does not need
    from planrail.core.commands import Count

_EXACT = Context(prec=200)
_Sums = dict[str, list[Any]]  # by period in seconds, or "" for none: the sum as text, and its start
_PUT = "INSERT INTO totals VALUES (?, ?) ON CONFLICT (series) DO UPDATE SET sums = excluded.sums"


def read_total(database: Database, series: str, within: float | None, now: float) -> str:
    """Also takes out what has aged since the last look."""
    with database.transaction(synced=False) as db:
        database.hold_locks()
        sums, period = _sums(db, series), "" if within is None else repr(within)
        before = json.dumps(sums)
        if period not in sums:  # it starts with whatever has been kept for other periods
            amounts = db.execute("SELECT amount FROM total_entries WHERE series = ?", [series]).fetchall()
            sums[period] = [str(_sum(amounts)), 0]
        _age(db, series, sums, now)
        if (after := json.dumps(sums)) != before:
            db.execute(_PUT, [series, after])
        return str(sums[period][0])


def _age(db: Session, series: str, sums: _Sums, now: float) -> None:
    for period, (total, since) in sums.items():
        if period and (start := now - float(period)) > since:
            query = "SELECT amount FROM total_entries WHERE series = ? AND at >= ? AND at < ?"
            if aged := db.execute(query, [series, since, start]).fetchall():
                sums[period] = [str(_EXACT.subtract(Decimal(total), _sum(aged))), start]
    if earliest := min(since for _, since in sums.values()):
        db.execute("DELETE FROM total_entries WHERE series = ? AND at < ?", [series, earliest])


def count(database: Database, db: Session, run: str, command: "Count") -> None:
    """Doing it twice changes nothing more."""
    database.hold_locks()
    for series, amount in command.amounts.items():
        key, sums = [series, run, command.call], _sums(db, series)
        entry = db.execute("SELECT at FROM total_entries WHERE series = ? AND run = ? AND call = ?", key).fetchone()
        if command.counts == (entry is not None):
            continue
        if command.counts:
            at = max([command.at, *(since for _, since in sums.values())])  # the clock may have been set back
            db.execute("INSERT INTO total_entries VALUES (?, ?, ?, ?, ?)", [*key, at, amount])
        else:
            (at,) = entry
            db.execute("DELETE FROM total_entries WHERE series = ? AND run = ? AND call = ?", key)
        change = _EXACT.add if command.counts else _EXACT.subtract
        for period, (total, since) in sums.items():
            if at >= since:
                sums[period][0] = str(change(Decimal(total), Decimal(amount)))
        db.execute(_PUT, [series, json.dumps(sums)])


def forget_run(db: Session, run: str) -> None:
    """A run's calls stay in the totals that span runs, under a name that no later run with its id can clash with."""
    for table in ("totals", "total_entries"):
        db.execute(f"DELETE FROM {table} WHERE series > ? AND series < ?", [f"{run}/", f"{run}0"])
    db.execute("UPDATE total_entries SET run = run || '@' || at WHERE run = ?", [run])


def _sums(db: Session, series: str) -> _Sums:
    row = db.execute("SELECT sums FROM totals WHERE series = ?", [series]).fetchone()
    sums: _Sums = json.loads(row[0]) if row else {}
    return sums


def _sum(rows: Iterable[Any]) -> Decimal:
    return reduce(_EXACT.add, (Decimal(amount) for (amount,) in rows), Decimal(0))
