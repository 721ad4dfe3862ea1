"""Times one caller's reads of a small run while another caller reads a large one for the first time.

python benchmarks/service_large_runs.py
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from planrail import Project

TOOLS = """
from planrail import tool


@tool(risk="low")
def text(size: int, seed: int) -> str:
    return (f"line {seed} of a long report\\n" * (size // 20))[:size]


@tool(risk="low")
def rows(size: int, seed: int) -> list[dict]:
    return [{"id": n, "name": f"customer {seed}", "amount": n / 4, "paid": True} for n in range(size // 66)]
"""
CONFIG = {
    "tools": ["tools.py"],
    "budget": {"max_steps": 20_000},
    "server": {"limits": {"requests_per_second": 10**6}},
}
GAP = 0.02  # between the other caller's reads
TOKEN = secrets.token_hex(16)


def shapes(megabytes: int) -> dict[str, tuple[str, int]]:
    """Each one's tool and number of steps. A value holds at most 64 MB."""
    few = -(-megabytes // 50)
    return {
        f"{few} text(s)": ("text", few),
        f"{few} list(s) of rows": ("rows", few),
        "200 lists of rows": ("rows", 200),
        "10,000 steps": ("text", 10_000),
    }


async def make_run(tool: str, count: int, size: int) -> str:
    each = {"id": "each", "tool": tool, "for_each": [*range(count)]}
    plan = {"steps": [each | {"arguments": {"size": size // count, "seed": "${item}"}}], "output": "done"}
    async with Project.load().runtime() as runtime:
        run = await runtime.run(plan=plan)
    assert run.state == "succeeded", run
    return run.id


@contextlib.contextmanager
def service() -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "planrail", "serve", "--port", "0", "--json"]
    environment = os.environ | {"PLANRAIL_TOKEN": TOKEN}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            text = b""
            while b"}" not in text:
                text += process.stdout.readline() or sys.exit("The service did not start.")
            yield json.loads(text)["url"].removeprefix("http://"), process.pid
        finally:
            process.kill()


def get(address: str, path: str) -> None:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=600)) as connection:
        connection.request("GET", f"/v1/{path}", headers={"Authorization": f"Bearer {TOKEN}"})
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        while reply.read(2**20):
            pass


def keep_reading(address: str, path: str, clock: Callable[[], float], enough: threading.Event) -> list[float]:
    """A slow read also counts for the reads that would have been due meanwhile, each with what it would have waited."""
    times: list[float] = []
    while not (enough.is_set() and times[1:]):
        began = clock()
        get(address, path)
        seconds = clock() - began
        times += [1000 * (seconds - n * GAP) for n in range(max(int(seconds / GAP), 1))]
        time.sleep(max(GAP - seconds, 0))
    return times


def measure(name: str, path: str, small: str, on_cpu: bool) -> None:
    with service() as (address, pid), ThreadPoolExecutor() as threads:
        clock = partial(time.clock_gettime, ~pid << 3 | 2) if on_cpu else time.monotonic  # Linux's id for that clock
        for _ in range(20):
            get(address, f"runs/{small}")
        other = threads.submit(keep_reading, address, f"runs/{small}", clock, enough := threading.Event())
        began = clock()
        try:
            get(address, path)
        finally:
            enough.set()
        seconds, times = clock() - began, other.result()
    p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
    print(f"{name:28} {seconds:6.2f} s   other caller: p95 {p95:5.0f} ms, worst {max(times):5.0f}", flush=True)


def main(sizes: list[int], on_cpu: bool) -> None:
    for megabytes in sizes:
        for shape, (tool, count) in shapes(megabytes).items():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                Path("tools.py").write_text(TOOLS)
                Path("planrail.yaml").write_text(json.dumps(CONFIG))
                small, large = (
                    asyncio.run(make_run(*it)) for it in (("text", 3, 300), (tool, count, megabytes * 10**6))
                )
                measure(f"{megabytes} MB, {shape}", f"runs/{large}", small, on_cpu)
                measure("    its log", f"runs/{large}/log?limit=100", small, on_cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--cpu", action="store_true", help="go by the service's CPU time, for a busy Linux machine")
    options = parser.parse_args()
    main(options.megabytes, options.cpu)
