"""Measures the time that Planrail adds to a call in a conversation, beside a bare commit and a DBOS step."""

import argparse
import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

os.environ |= {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_BANNER": "1"}
SPEED = Path(__file__).parents[1] / "speed"
sys.path.append(str(SPEED))

import timed_agents
import with_dbos
import with_floor

from planrail import BlockingRuntime, Runtime, tool

SIZES = (0, 10_000)  # the calls that a conversation has had
CALLS = 20  # in each sample
OPTIONS = {"read": {"risk": "low"}, "write": {"risk": "medium"}}
LIMIT = {"limits": [{"tool": "write", "sum": "arguments.value", "max": 1e15, "per": "principal", "within": 86_400}]}
REOPEN = """
import sys, time
from planrail import BlockingRuntime, tool
with BlockingRuntime([tool(lambda value: value, name="write", risk="medium")], store=sys.argv[1]) as runtime:
    runtime.conversation("warm-up").call("write", {"value": -time.time_ns()})
    began = time.perf_counter()
    assert runtime.conversation("c10000").call("write", {"value": -time.time_ns()}).state == "succeeded"
    print(time.perf_counter() - began)
"""

numbers = itertools.count()


def same(value: int) -> int:
    return value


TOOLS = [tool(same, name=name, **options) for name, options in OPTIONS.items()]


async def gaps(chat, name: str, calls: int = CALLS) -> list[float]:
    took = []
    for value in itertools.islice(numbers, calls):
        began = time.perf_counter()
        assert (await chat.call(name, {"value": value}, key=str(value))).state == "succeeded"
        took.append(time.perf_counter() - began)
    return took


def blocking_gaps(chat, name: str) -> list[float]:
    took = []
    for value in itertools.islice(numbers, CALLS):
        began = time.perf_counter()
        assert chat.call(name, {"value": value}, key=str(value)).state == "succeeded"
        took.append(time.perf_counter() - began)
    return took


def ways(folder: str, runner: asyncio.Runner) -> dict:
    """By name: a function of a conversation's id and a tool's name, which gives the time added to a call."""
    store, limited = f"{folder}/runs.db", f"{folder}/limited.db"
    runtimes = Runtime(TOOLS, store=store), Runtime(TOOLS, store=limited, policy=LIMIT)
    blocking = BlockingRuntime(TOOLS, store=store)
    for runtime, size in itertools.product(runtimes, SIZES[-1:]):
        chat = runner.run(runtime.conversation(f"c{size}"))
        for name in OPTIONS:
            runner.run(gaps(chat, name, size // 2))

    def direct(runtime):
        return lambda id, name: median(runner.run(gaps(runner.run(runtime.conversation(id)), name)))

    def guarded(run, guard):
        def added(id, name):
            values = [list(itertools.islice(numbers, CALLS)) for _ in range(2)]
            return median(run(runner, guard, id, name, values[0])) - median(run(runner, None, id, name, values[1]))

        return added

    guards = {
        title: guarded(run, make(store=store, tool_options=OPTIONS))
        for title, (make, run) in timed_agents.FRAMEWORKS.items()
    }
    return guards | {
        "`Runtime`": direct(runtimes[0]),
        "`Runtime`, with a limit on the writes": direct(runtimes[1]),
        "`BlockingRuntime`": lambda id, name: median(blocking_gaps(blocking.conversation(id), name)),
    }


def each_of_100(engine) -> float:
    work = engine.chain(100)
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, samples = parser.parse_args().rounds, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        measured = ways(folder, runner)
        peers = {
            "bare commit": with_floor.Engine(f"{folder}/floor.db"),
            "DBOS step": with_dbos.Engine(f"{folder}/dbos.db"),
        }
        for _ in range(5):
            done = subprocess.run([sys.executable, "-c", REOPEN, f"{folder}/runs.db"], capture_output=True, check=True)
            samples["reopen"].append(float(done.stdout))
        for _ in range(rounds):
            for (way, added), name, size in itertools.product(measured.items(), OPTIONS, SIZES):
                # A short conversation is begun afresh, or the samples would make it long.
                id = f"c{size}" if size == SIZES[-1] else f"short{next(numbers)}"
                samples[way, name, size].append(added(id, name))
            for peer, engine in peers.items():
                samples[peer].append(each_of_100(engine))
    ms = {key: median(found) * 1000 for key, found in samples.items()}
    print(
        "| Milliseconds added | A read | After 10,000 calls | A write | After 10,000 calls | In bare commits |\n"
        "|---|--:|--:|--:|--:|--:|"
    )
    for way in measured:
        cells = [f"{ms[way, name, size]:.2f}" for name in OPTIONS for size in SIZES]
        print(f"| {way} | {' | '.join(cells)} | {ms[way, 'write', SIZES[-1]] / ms['bare commit']:.1f} |")
    print(f"\nA bare commit: {ms['bare commit']:.2f} ms. A DBOS step: {ms['DBOS step']:.2f} ms.")
    print(f"A new process's first write in a conversation of 10,000 calls: {ms['reopen']:.0f} ms.", flush=True)
    os._exit(0)  # DBOS leaves threads behind


if __name__ == "__main__":
    main()
