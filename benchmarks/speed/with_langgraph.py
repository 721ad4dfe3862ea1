"""LangGraph's two APIs on its SQLite checkpointer, with durability="sync". Building a graph is not timed."""

import asyncio
import operator
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import workloads as w
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

THREADS = 16


def config() -> dict:
    return {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10**6, "max_concurrency": THREADS}


class _Engine:
    def __init__(self, store: str) -> None:
        self.store, self.saver = store, SqliteSaver(sqlite3.connect(store, check_same_thread=False))

    def running(self, app, given):
        def invoke(_=None):
            return app.invoke(given, config(), durability="sync")

        return invoke

    def reads(self, size):
        return self.chain(size)  # it does not tell reads from writes

    def runs(self, size):
        one = self.chain(w.STEPS_A_RUN)
        return lambda: list(ThreadPoolExecutor(THREADS).map(one, range(size)))

    def async_runs(self, size):
        """All at once, on the async checkpointer. The faster of this and `runs` is reported."""

        async def run_all():
            async with AsyncSqliteSaver.from_conn_string(self.store) as saver:
                app, given = self.async_chain(saver)
                await asyncio.gather(*(app.ainvoke(given, config(), durability="sync") for _ in range(size)))

        return lambda: asyncio.run(run_all())


class State(TypedDict):
    done: Annotated[int, operator.add]


class Graph(_Engine):
    def chain(self, size):
        return self.running(self.loop(size).compile(self.saver), {"done": 0})

    def async_chain(self, saver):
        return self.loop(w.STEPS_A_RUN).compile(saver), {"done": 0}

    def loop(self, size):
        """One node that runs again and again, which spares it building a graph of 1,000."""
        graph = StateGraph(State).add_node("step", lambda state: {"done": w.noop(1)}).add_edge(START, "step")
        return graph.add_conditional_edges("step", lambda state: "step" if state["done"] < size else END)

    def parallel(self, size):
        graph = StateGraph(State).add_node("step", lambda state: {"done": w.noop(1)})
        graph.add_conditional_edges(START, lambda state: [Send("step", {"done": n}) for n in range(size)])
        return self.running(graph.compile(self.saver), {"done": 0})

    def sleeps(self, size):
        graph = StateGraph(State)
        for c in range(w.CHAINS):
            for p in range(w.CHAIN_LENGTH):
                graph.add_node(f"s{c}_{p}", lambda state, at=(c, p): {"done": w.sleep(*at)})
                graph.add_edge(f"s{c}_{p - 1}" if p else START, f"s{c}_{p}")
        return self.running(graph.compile(self.saver), {"done": 0})


noop, sleep = task(w.noop), task(w.sleep)


class Functional(_Engine):
    def async_chain(self, saver):
        async def work(value):
            for _ in range(w.STEPS_A_RUN):
                value = await noop(value)
            return value

        return entrypoint(saver)(work), 1

    def chain(self, size):
        def work(value):
            for _ in range(size):
                value = noop(value).result()
            return value

        return self.running(entrypoint(self.saver)(work), 1)

    def parallel(self, size):
        def work(_):
            return len([future.result() for future in [noop(n) for n in range(size)]])

        return self.running(entrypoint(self.saver)(work), 1)

    def sleeps(self, size):
        @task
        def one_chain(c):
            return [sleep(c, p).result() for p in range(w.CHAIN_LENGTH)]

        def work(_):
            return [future.result() for future in [one_chain(c) for c in range(w.CHAINS)]]

        return self.running(entrypoint(self.saver)(work), 1)
