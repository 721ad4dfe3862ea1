"""Times the service's reads under load, then kills it under that load and counts what was lost or repeated.

python benchmarks/service_load.py
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import httpx2

TOOLS = """
import asyncio
import random
from pathlib import Path

from planrail import tool


def find(name: str) -> bool | None:
    return f" {name} " in Path("effects").read_text() or None


@tool(risk="medium", reconcile=find)
async def act(name: str) -> bool:
    await asyncio.sleep(before := random.random())
    with open("effects", "a") as file:
        file.write(f" {name} ")
    await asyncio.sleep(1 - before)
    return True


@tool(risk="high")
def pay(name: str) -> None:
    with open("effects", "a") as file:
        file.write(" unapproved ")
"""
CONFIG = {"tools": ["tools.py"], "server": {"limits": {"requests_per_second": 10**6, "streams_each": 500}}}


class Load:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.token, self.random = options, secrets.token_hex(16), random.Random(0)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.waiting: list[str] = []
        self.accepted: dict[str, list[str]] = {}
        self.active: list[str] = []
        self.levels: list[tuple[int, int]] = []
        self.times: dict[str, list[float]] = defaultdict(list)
        self.streams = self.events = self.refused = 0
        self.numbers = itertools.count()

    def client(self) -> httpx2.AsyncClient:
        where = {"base_url": f"http://127.0.0.1:{self.port}/v1", "headers": {"authorization": f"Bearer {self.token}"}}
        return httpx2.AsyncClient(**where, trust_env=False, verify=False, timeout=60)

    async def start_service(self) -> None:
        command = [sys.executable, "-m", "planrail", "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, env=os.environ | {"PLANRAIL_TOKEN": self.token}, stdout=subprocess.PIPE
        )
        assert await asyncio.to_thread(self.process.stdout.readline)

    async def fill(self, count: int) -> None:
        async with self.client() as client:
            for _ in range(count):
                plan = {"steps": [{"id": "pay", "tool": "pay", "arguments": {"name": "x"}}]}
                self.waiting.append((await client.post("runs", json={"plan": plan})).raise_for_status().json()["id"])

    async def submit(self, client: httpx2.AsyncClient) -> None:
        """A chain of 5 to 15 calls, each of a second, and none idempotent. A lost reply is asked for again."""
        number = next(self.numbers)
        names = [f"r{number}s{n}" for n in range(self.random.randint(5, 15))]
        steps = [
            {"id": name, "tool": "act", "arguments": {"name": name}, "depends_on": names[n - 1 : n]}
            for n, name in enumerate(names)
        ]
        while True:
            with contextlib.suppress(httpx2.TransportError):
                reply = await client.post(
                    "runs", json={"plan": {"steps": steps}}, headers={"idempotency-key": str(number)}
                )
                self.accepted[reply.raise_for_status().json()["id"]] = names
                return
            await asyncio.sleep(0.2)

    async def keep_level(self, enough: asyncio.Event) -> None:
        """It keeps a fifth more than asked for, since runs end between two looks."""
        async with self.client() as client:
            while not enough.is_set():
                with contextlib.suppress(httpx2.TransportError):
                    self.active = await listed(client, "executing") or self.active
                    self.levels.append((len(self.active), self.streams))
                    await asyncio.gather(
                        *(self.submit(client) for _ in range(self.options.runs * 6 // 5 - len(self.active)))
                    )
                await asyncio.sleep(0.2)

    async def follow(self) -> None:
        async with self.client() as client:
            while True:
                try:
                    async with client.stream("GET", f"runs/{self.random.choice(self.active)}/events") as reply:
                        self.streams += reply.is_success
                        try:
                            async for line in reply.aiter_lines():
                                self.events += line.startswith("data:")
                        finally:
                            self.streams -= reply.is_success
                except httpx2.TransportError:
                    await asyncio.sleep(0.5)

    async def read(self, client: httpx2.AsyncClient, due: float) -> None:
        waiting, active = self.random.choice(self.waiting), self.random.choice(self.active)
        paths = {
            "a waiting run": f"runs/{waiting}",
            "a running run": f"runs/{active}",
            "its overview": f"runs/{active}/overview",
            "a request": f"requests/{waiting}-1",
            "50 runs": "runs",
            "50 of the inbox": "requests",
        }
        kind = self.random.choice(list(paths))
        with contextlib.suppress(httpx2.TransportError):
            self.refused += (await client.get(paths[kind])).is_error
            self.times[kind].append((time.monotonic() - due) * 1000)

    async def keep_reading(self) -> None:
        """Each read is timed from when it was due, so a stall counts against all that it holds up."""
        async with self.client() as client, asyncio.TaskGroup() as reads:
            for due in itertools.count(time.monotonic(), 1 / self.options.reads):
                await asyncio.sleep(due - time.monotonic())
                reads.create_task(self.read(client, due))

    def report_reads(self) -> None:
        runs, streams = zip(*self.levels, strict=True)
        print(f"running: at least {min(runs)}, mean {statistics.mean(runs):.0f}")
        print(f"streams: mean {statistics.mean(streams):.1f}")
        print(f"{self.events:,} events streamed; {self.refused} reads refused")
        for kind, times in {**self.times, "all": [*itertools.chain(*self.times.values())]}.items():
            cuts = statistics.quantiles(times, n=100)
            print(f"{kind:18}{len(times):6} reads   p50 {cuts[49]:5.1f} ms   p95 {cuts[94]:5.1f}   p99 {cuts[98]:5.1f}")

    async def judge(self) -> bool:
        async with self.client() as client:
            for _ in range(120):
                if not (await listed(client, "executing") or await listed(client, "pending")):
                    break
                await asyncio.sleep(1)
            succeeded, waiting = set(await listed(client, "succeeded")), set(await listed(client, "waiting_human"))
        effects = Counter(Path("effects").read_text().split())
        wanted = {name for names in self.accepted.values() for name in names}
        faults = {
            "lost or unfinished runs": len(self.accepted.keys() - succeeded) + len(set(self.waiting) - waiting),
            "repeated effects": effects.total() - len(effects),
            "missing effects": len(wanted - effects.keys()),
            "effects that nobody asked for": len(effects.keys() - wanted),
        }
        print(f"{self.options.kills} kills, {len(self.accepted):,} runs, {len(wanted):,} effects: {faults}")
        return not any(faults.values())

    async def run(self) -> bool:
        options, began, enough = self.options, time.monotonic(), asyncio.Event()
        await asyncio.gather(*(self.fill(options.waiting // 20) for _ in range(20)))
        print(f"{len(self.waiting):,} waiting runs were started in {time.monotonic() - began:.0f} s")
        level = asyncio.create_task(self.keep_level(enough))
        while not self.active:
            await asyncio.sleep(0.1)
        others = asyncio.gather(self.keep_reading(), *(self.follow() for _ in range(options.streams)))
        await asyncio.sleep(10)
        self.times.clear()
        self.levels.clear()
        await asyncio.sleep(options.seconds)
        self.report_reads()
        print("memory:", subprocess.getoutput(f"ps -o rss= -p {self.process.pid}").strip(), "kB")
        for _ in range(options.kills):
            self.process.kill()
            self.process.wait()
            await self.start_service()
            await asyncio.sleep(self.random.uniform(0.2, 5))
        enough.set()
        await level
        others.cancel()
        await asyncio.gather(others, return_exceptions=True)
        return await self.judge()


async def listed(client: httpx2.AsyncClient, state: str) -> list[str]:
    found, query = [], {"state": state, "limit": 200}
    while query.get("cursor", True):
        page = (await client.get("runs", params=query)).raise_for_status().json()
        found += [run["id"] for run in page["items"]]
        query["cursor"] = page["next"]
    return found


async def main(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in {"tools.py": TOOLS, "planrail.yaml": json.dumps(CONFIG), "effects": ""}.items():
            Path(name).write_text(text)
        await (load := Load(options)).start_service()
        try:
            return await load.run()
        finally:
            load.process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "waiting": 10_000,
        "runs": 200,
        "streams": 50,
        "reads": 50,
        "seconds": 60,
        "kills": 10,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sys.exit(not asyncio.run(main(parser.parse_args())))
