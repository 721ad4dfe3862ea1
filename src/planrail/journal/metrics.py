"""Counts of all that a tenant's runs have done. Each goes up in the commit that records what it counts.

So they hold whichever process drives a run, they outlast pruning, and reading them does not read any run.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from planrail.journal.db.base import Database, Session

Series = tuple[str | float | None, ...]  # a name, its labels' values and, for a duration, its bucket's upper bound

_ADD = (
    "INSERT INTO metrics VALUES (?, ?, ?, ?, ?) ON CONFLICT (tenant, series, slot) "
    "DO UPDATE SET samples = metrics.samples + excluded.samples, total = metrics.total + excluded.total"
)
# A transaction adds to rows that no other is adding to, so that none waits for another's commit.
_FREE_SLOT = "SELECT n FROM generate_series(1, 1000) AS n WHERE pg_try_advisory_xact_lock(1347179085, n) LIMIT 1"


class Sample(NamedTuple):
    tenant: str
    series: Series
    amount: float


@dataclass(frozen=True)
class Figures:
    sums: list[tuple[Series, int, float]]  # how many samples each series has had, and their total
    waiting: list[tuple[str, str | None, float]]  # each open request's kind and risk, and when it was opened
    runs: list[tuple[str, int, int]]  # each state of runs that are under way, how many are in it, how many are stuck


def add_samples(database: Database, db: Session, samples: Iterable[Sample]) -> None:
    sums: dict[tuple[str, str], tuple[int, float]] = {}
    for tenant, series, amount in samples:
        count, total = sums.get(key := (tenant, _stored(series)), (0, 0.0))
        sums[key] = count + 1, total + amount
    if sums:
        (slot,) = (database.is_remote and db.execute(_FREE_SLOT).fetchone()) or (0,)
        db.executemany(_ADD, [(*key, slot, *sums[key]) for key in sorted(sums)])


@lru_cache(4096)
def _stored(series: Series) -> str:
    return json.dumps(series, separators=(",", ":"))


def read_figures(db: Session, tenant: str) -> Figures:
    query = "SELECT series, sum(samples), sum(total) FROM metrics WHERE tenant = ? GROUP BY series ORDER BY series"
    sums = [(tuple(json.loads(series)), int(count), total) for series, count, total in db.execute(query, [tenant])]
    requests = (json.loads(text) for (text,) in db.execute("SELECT summary FROM requests WHERE tenant = ?", [tenant]))
    waiting = [(it["kind"], it["risk"], it["created"]) for it in requests]
    query = (  # not "pending", which every idle conversation is for ever
        "SELECT state, count(*), count(problem) FROM runs "
        "WHERE tenant = ? AND state IN ('planning', 'executing', 'waiting_human') GROUP BY state"
    )
    return Figures(sums, waiting, list(db.execute(query, [tenant])))
