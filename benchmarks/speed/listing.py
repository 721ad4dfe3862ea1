"""Measures listing, counting and searching in a store of many runs, and prints a table of median milliseconds.

python listing.py 100000 [AN EMPTY POSTGRESQL DATABASE]

For SQLite that is CPU time. For PostgreSQL it is elapsed time, since the server does the work.
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

from planrail import BlockingRuntime, tool
from planrail.journal.audit import AuditFilter, count_entries, find_entries
from planrail.journal.db.base import Session
from planrail.journal.journal import Journal
from planrail.journal.run_list import RunFilter, RunList

SAMPLES = 7
INPUTS = {
    "order": "order-0",
    "customer": "customer-0@example.com",
    "note": "The parcel came late and was wet. 包裹迟到了",
}


@tool(risk="high")
def refund_order(order: str) -> str:
    return order


def build(store: str, runs: int) -> None:
    """Makes one run, and copies the rows that lists read. One in 20 has failed, and one in 100 was cancelled."""
    step = {"id": "give_money_back", "tool": "refund_order", "arguments": {"order": "${inputs.order}"}}
    with BlockingRuntime([refund_order], store=store) as runtime:
        run = runtime.run(
            plan={"goal": "Refund an order that a customer complained of", "steps": [step]}, inputs=INPUTS
        )
        runtime.approve(run.requests[0].id, by="ann")
        runtime.resume(run.id)
    with contextlib.closing(Journal(store)) as journal, journal.transaction() as db:
        journal._db.hold_runs([], is_slow=True)
        ids = [os.urandom(6).hex() for _ in range(runs - 1)]
        for table in ("runs", "run_words", "run_outcomes", "audit"):
            rows = [row[:12] for row in db.execute(f"SELECT * FROM {table}")]  # PostgreSQL numbers its own
            copies = [
                [it.replace(run.id, id).replace("r-0", f"r-{n}") if isinstance(it, str) else it for it in row]
                for n, id in enumerate(ids)
                for row in rows
            ]
            db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * (len(rows[0]) - 1)})", copies)
        db.execute("UPDATE runs SET state = 'failed', reason = 'step_failed' WHERE rowid % 20 = 1")
        db.execute("UPDATE runs SET state = 'failed', reason = 'cancelled' WHERE rowid % 100 = 2")
        if journal.is_remote:
            db.execute("ANALYZE")  # as autovacuum would have by now


def listing(search: str | None = None, label: str | None = None, *, counts: bool = True) -> Callable[[Session], object]:
    def query(db: Session) -> object:
        runs = RunList(db, RunFilter("default", search=search), is_indexed=True)
        return counts and runs.counts(), runs.page(label, 50, None)

    return query


QUERIES = {
    "A page of 50": listing(counts=False),
    "With counts": listing(),
    "One label, with counts": listing(label="cancelled"),
    "A rare word, with counts": listing("order-4321"),
    "Three words, one rare, with counts": listing("refund_order order-4321 包裹"),
    "A word in every run, with counts": listing("parcel"),
    "The audit's page and total, without reading runs": lambda db: (
        find_entries(db, AuditFilter("default"), None, 51),
        count_entries(db, AuditFilter("default")),
    ),
}


def milliseconds(journal: Journal, query: Callable[[Session], object]) -> float:
    clock = time.perf_counter if journal.is_remote else time.process_time
    started = clock()
    with journal.reading_apart() as database, database.transaction(writes=False) as db:
        query(db)
    return (clock() - started) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = sys.argv[2] if sys.argv[2:] else os.path.join(folder, "runs.db")
        build(store, int(sys.argv[1]))
        with contextlib.closing(Journal(store)) as journal:
            for name, query in QUERIES.items():
                print(f"| {name} | {statistics.median(milliseconds(journal, query) for _ in range(SAMPLES)):.1f} |")


if __name__ == "__main__":
    main()
