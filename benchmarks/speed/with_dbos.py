"""DBOS on SQLite, set to WAL."""

import asyncio
import sqlite3
from contextlib import closing

import workloads as w
from dbos import DBOS

noop, sleep = DBOS.step(name="noop")(lambda value: w.noop(value)), DBOS.step(name="sleep")(lambda c, p: w.sleep(c, p))


@DBOS.workflow()
def chain(size: int) -> int:
    value = 1
    for _ in range(size):
        value = noop(value)
    return value


@DBOS.workflow()
async def parallel(size: int) -> int:
    return len(await asyncio.gather(*(DBOS.run_step_async(None, w.noop, n) for n in range(size))))


@DBOS.workflow()
def one_chain(c: int) -> list[int]:
    return [sleep(c, p) for p in range(w.CHAIN_LENGTH)]


@DBOS.workflow()
def sleeps() -> list[list[int]]:
    return [handle.get_result() for handle in [DBOS.start_workflow(one_chain, c) for c in range(w.CHAINS)]]


class Engine:
    def __init__(self, store: str) -> None:
        with closing(sqlite3.connect(store)) as db:
            db.execute("PRAGMA journal_mode=WAL")
        settings = {"system_database_url": f"sqlite:///{store}", "enable_otlp": False, "log_level": "ERROR"}
        DBOS(config={"name": "bench", "run_admin_server": False, "max_executor_threads": 16, **settings})
        DBOS.launch()
        self.runner = asyncio.Runner()

    def chain(self, size):
        return lambda: chain(size)

    reads = chain

    def parallel(self, size):
        return lambda: self.runner.run(parallel(size))

    def sleeps(self, size):
        return sleeps

    def runs(self, size):
        return lambda: [h.get_result() for h in [DBOS.start_workflow(chain, w.STEPS_A_RUN) for _ in range(size)]]
