"""Measures what it costs to prune one run from a store of many, and prints the CPU seconds.

python pruning.py 10000
"""

import contextlib
import gc
import io
import os
import statistics
import sys
import tempfile
import time
import zlib

from planrail import BlockingRuntime, tool
from planrail.cli.main import execute
from planrail.journal.blobs import blob_name
from planrail.journal.journal import Journal

SAMPLES = 9
PAYLOAD = "template " * 60  # large enough to be a blob


@tool(risk="low")
def fetch(query: str) -> str:
    return PAYLOAD


def build(store: str, runs: int) -> list[str]:
    """Makes one real run, and copies its rows. Each copy has a blob of its own, and shares the rest."""
    with BlockingRuntime([fetch], store=store) as runtime:
        step = {"id": "a", "tool": "fetch", "arguments": {"query": "shared " * 80}}
        template = runtime.run(plan={"steps": [step]}).id
    ids = [os.urandom(6).hex() for _ in range(runs - 1)]
    template_blob = blob_name(f'"{PAYLOAD}"')
    with contextlib.closing(Journal(store)) as journal, journal._db.transaction() as db:
        db.execute("PRAGMA cache_size=-500000")
        row = db.execute("SELECT * FROM runs").fetchone()
        turns = db.execute("SELECT number, at, events FROM turns").fetchall()
        shared = [name for (name,) in db.execute("SELECT name FROM blobs")]
        shared.remove(template_blob)
        assert shared
        for id in ids:
            value = f'"{id} {PAYLOAD}"'
            own_blob = blob_name(value)
            db.execute(f"INSERT INTO runs VALUES (?{', ?' * (len(row) - 1)})", [id, *row[1:]])
            db.execute("INSERT INTO blobs VALUES (?, ?)", [own_blob, value])
            db.executemany("INSERT INTO blob_refs VALUES (?, ?)", [(f"run:{id}", name) for name in [own_blob, *shared]])
            for number, at, events in turns:
                text = events.replace(template, id).replace(template_blob, own_blob)
                db.execute(
                    "INSERT INTO turns VALUES (?, ?, ?, ?, ?)", [id, number, at, text, zlib.crc32(text.encode())]
                )
    return ids


def prune_one(store: str, run: str) -> float:
    gc.collect()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        started = time.process_time()
        status = execute(["prune", run, "--store", store])
        took = time.process_time() - started
    assert status == 0 and "Deleted 1 run" in output.getvalue(), output.getvalue()
    return took


def pruning(runs: int) -> float:
    """CPU seconds that `planrail prune ID` takes among this many runs, without Python's start-up. It is a median."""
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "runs.db")
        ids = build(store, runs)
        return statistics.median(prune_one(store, run) for run in ids[:SAMPLES])


if __name__ == "__main__":
    print(pruning(int(sys.argv[1])))
