"""Measures one thing at one size in a fresh process, and prints it as JSON.

python growth.py checking 10000
"""

import asyncio
import json
import os
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

from measure import seconds
from with_planrail import TOOLS, chain_plan

from planrail import Runtime, check, tool

STORE = "runs.db"


@tool(
    risk="medium",
    preconditions=["done({before})", "not frozen"],
    effects=["done({name})", "not pending({name})"],
    reads=["table:{before}"],
    writes=["table:{name}", "log:shared"],
)
def stage(name: str, before: str) -> str:
    return name


@tool(risk="medium")
def kilobyte(value: str | int) -> str:
    return os.urandom(512).hex()


@tool(risk="low", reads=["file:in/{name}"])
def load(name: str) -> str:
    return Path("in", name).read_text()


@tool(risk="medium", writes=["file:out/{name}"])
def store(name: str, text: str) -> None:
    Path("out", name).write_text(text)


@tool(risk="medium", effects=["booked({room})"], compensate=lambda result, room: None)
def book(room: int) -> None: ...


@tool(risk="medium", writes=["account:main"], on_conflict="lock")
def debit(amount: int) -> None: ...


@tool(risk="high")
def gated() -> None: ...


def staged_plan(size: int) -> dict:
    steps = [
        {"id": f"s{n}", "tool": "stage", "arguments": {"name": f"n{n + 1}", "before": f"n{n}"}} for n in range(size)
    ]
    return {"steps": [step | ({"depends_on": [f"s{n - 1}"]} if n else {}) for n, step in enumerate(steps)]}


def operate(work, **options):
    async def within_a_runtime():
        async with Runtime(
            [*TOOLS, stage, kilobyte, load, store, book, debit, gated], store=STORE, **options
        ) as runtime:
            run = await work(runtime)
            assert run.state != "failed", run.detail
            return run

    return asyncio.run(within_a_runtime())


def running(size: int) -> float:
    plan = chain_plan("write", size)
    return seconds(lambda: operate(lambda runtime: runtime.run(plan=plan)))


def running_with_facts(size: int) -> float:
    plan = staged_plan(size)
    return seconds(lambda: operate(lambda runtime: runtime.run(plan=plan, facts=["done(n0)"])))


def running_with_files(size: int) -> float:
    steps = []
    for folder in ("in", "out"):
        Path(folder).mkdir(exist_ok=True)
    for name in (f"f{n}" for n in range(size // 2)):
        Path("in", name).write_text(name)
        steps.append({"id": name, "tool": "load", "arguments": {"name": name}})
        steps.append({"id": f"{name}w", "tool": "store", "arguments": {"name": name, "text": f"${{{name}}}"}})
    return seconds(lambda: operate(lambda runtime: runtime.run(plan={"steps": steps})))


def cpu_seconds(work) -> float:
    started = time.process_time()
    operate(work)
    return time.process_time() - started


class CallByCall:
    def __init__(self, calls: int) -> None:
        self.calls = calls

    async def next_step(self, context):
        made = len(context.steps)
        if made == self.calls:
            return {"decision": "finish"}
        return {"decision": "tool_call", "tool": "book", "arguments": {"room": made}}


def deciding(size: int) -> float:
    started = time.process_time()
    operate(lambda runtime: runtime.run("Book the rooms"), planner=CallByCall(size), budget={"max_decisions": size + 1})
    return time.process_time() - started


def each(id: str, tool: str, items: list, **arguments) -> dict:
    return {"id": id, "tool": tool, "for_each": items, "arguments": arguments}


def sharing_a_lock(size: int) -> float:
    plan = {"steps": [each("d", "debit", list(range(size)), amount="${item}")]}
    return cpu_seconds(lambda runtime: runtime.run(plan=plan))


def reading_then_writing(size: int) -> float:
    names = [f"f{n}" for n in range(size)]
    for folder in ("in", "out"):
        Path(folder).mkdir(exist_ok=True)
    for name in names:
        Path("in", name).write_text(name)
    writes = each("w", "store", names, name="${item}", text="new") | {"depends_on": ["r"]}
    return cpu_seconds(lambda runtime: runtime.run(plan={"steps": [each("r", "load", names, name="${item}"), writes]}))


def rolling_back(size: int) -> float:
    plan = {"steps": [each("b", "book", list(range(size)), room="${item}")]}
    id = operate(lambda runtime: runtime.run(plan=plan)).id
    return cpu_seconds(lambda runtime: runtime.rollback(id))


def approving(size: int) -> float:
    waiting = operate(lambda runtime: runtime.run(plan={"steps": [each("g", "gated", list(range(size)))]}))

    async def approve_each(runtime):
        for request in waiting.requests:
            run = await runtime.approve(request.id, by="ann")
        assert run.requests == []
        return run

    return cpu_seconds(approve_each)


def three_steps_each(size: int, *, flat: bool) -> dict:
    """The same calls, as a body under `for_each` or written out."""

    def chain(prefix: str, value: object) -> list[dict]:
        values = [value, f"${{{prefix}0}}", f"${{{prefix}1}}"]
        return [{"id": f"{prefix}{n}", "tool": "write", "arguments": {"value": it}} for n, it in enumerate(values)]

    if flat:
        return {"steps": [step for item in range(size) for step in chain(f"i{item}s", item)]}
    return {"steps": [{"id": "all", "for_each": list(range(size)), "steps": chain("s", "${item}"), "output": "${s2}"}]}


def seconds_and_megabytes(plan: dict, steps: int) -> tuple[float, float]:
    took = seconds(lambda: operate(lambda runtime: runtime.run(plan=plan), budget={"max_steps": steps}))
    return took, megabytes_so_far()


def with_a_body(size: int) -> tuple[float, float]:
    return seconds_and_megabytes(three_steps_each(size, flat=False), 3 * size)


def written_out(size: int) -> tuple[float, float]:
    return seconds_and_megabytes(three_steps_each(size, flat=True), 3 * size)


def checking(size: int) -> float:
    plan, reports = staged_plan(size), []
    took = seconds(lambda: reports.append(check(plan, [stage], facts=["done(n0)"], achieve=[f"done(n{size})"])))
    assert reports[0].ok
    return took


def resuming(size: int) -> float:
    plan = chain_plan("read", size)
    plan["steps"].append({"id": "last", "tool": "gated", "depends_on": [f"s{size - 1}"]})
    id = operate(lambda runtime: runtime.run(plan=plan)).id
    return seconds(lambda: operate(lambda runtime: runtime.resume(id)))


def stored_bytes(size: int) -> int:
    """Each step gives 1 KB, which the next takes as its argument."""
    before = os.path.getsize(STORE) if os.path.exists(STORE) else 0
    operate(lambda runtime: runtime.run(plan=chain_plan("kilobyte", size)))
    return os.path.getsize(STORE) - before


def peak_megabytes(size: int) -> float:
    stored_bytes(size)
    return megabytes_so_far()


def megabytes_so_far() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def threads_of_waiting_runs(size: int) -> int:
    async def wait(runtime):
        runs = await asyncio.gather(*(runtime.run(plan={"steps": [{"id": "a", "tool": "gated"}]}) for _ in range(size)))
        counts.append(threading.active_count() - 1)
        return runs[-1]

    counts = []
    operate(wait)
    return counts[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure = globals()[sys.argv[1]]
        measure(20)
        print(json.dumps(measure(int(sys.argv[2]))))
