"""Three worker processes on real Temporal and PostgreSQL. `make servers` installs those.

python benchmarks/cluster/run.py faults|takeover|size|scaling
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tools import note, tools

from planrail import Refused, Runtime, StoreError
from planrail.core.events import CallEnded, Resumed
from planrail.runtime.replay import replay
from planrail.runtime.runtime import coordinator_of
from planrail.runtime.temporal.heartbeats import Heartbeats

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/servers"))
from cluster import Postgres, Temporal

TOOLS = str(Path(__file__).resolve().with_name("tools.py"))


def step(id: str, tool: str, *after: str, **arguments: object) -> dict:
    return {"id": id, "tool": tool, "arguments": arguments, "depends_on": list(after)}


def ledger(kind: str) -> list[list[str]]:
    return [line.split()[1:] for line in Path("ledger").read_text().splitlines() if line.startswith(kind)]


class Cluster:
    def __init__(self, postgres: Postgres, temporal: Temporal, options: argparse.Namespace) -> None:
        self.postgres, self.temporal, self.options, self.random = (
            postgres,
            temporal,
            options,
            random.Random(options.seed),
        )
        self.store, self.workers = f"{postgres.url}/postgres", []
        self.runtime = Runtime(tools, store=self.store, temporal=temporal.address)
        self.journal, self.is_calm = coordinator_of(self.runtime).journal, False
        self.lost_after = Heartbeats(options.heartbeat).timeout.total_seconds()

    async def add_workers(self, count: int, slots: int = 50) -> None:
        command = [sys.executable, "-m", "planrail", "worker", "--tools", TOOLS, "--store", self.store]
        command += ["--temporal", self.temporal.address, "--queue", "default", "--queue", "far", "--slots", str(slots)]
        command += ["--heartbeat", str(self.options.heartbeat)]
        for _ in range(count):
            with open("log", "a") as log:
                self.workers.append(worker := subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log))
            assert await asyncio.to_thread(worker.stdout.readline), Path("log").read_text()

    def kill(self, worker: subprocess.Popen) -> None:
        worker.kill()
        worker.wait()
        self.workers.remove(worker)

    async def submit(self, steps: list[dict]) -> str:
        key = os.urandom(8).hex()  # so that trying again starts no second run
        while True:
            with contextlib.suppress(StoreError):
                return (await self.runtime.start(plan={"steps": steps}, principal="benchmark", key=key)).id
            await asyncio.sleep(0.5)

    async def all_ended(self) -> None:
        while True:
            with contextlib.suppress(StoreError):
                if all(run.state in ("succeeded", "failed") for run in self.journal.runs()):
                    return
            await asyncio.sleep(0.5)

    # Faults

    async def faults(self) -> bool:
        await self.add_workers(3)
        done, asked, runs = Counter(), Counter(), {}
        trouble, person = asyncio.create_task(self._make_trouble(done)), asyncio.create_task(self._answer(runs, asked))
        for number in range(self.options.runs):
            kinds = {"a": "reconciled", "b": "blind", "pay": "pay", "d": "reconciled", "e": "blind"}
            after = {"pay": ["a", "b"], "d": ["pay"], "e": ["d"]}
            steps = [
                step(id, self.random.choice(["", "far_"]) + kind, *after.get(id, ()), name=f"{number}-{id}")
                for id, kind in kinds.items()
            ]
            runs[await self.submit(steps)] = number
            await asyncio.sleep(0.6)
        self.is_calm = True
        await trouble
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.all_ended(), 300)
        person.cancel()
        print(f"faults: {dict(done)}; answered: {dict(asked)}")
        return self._audit(runs)

    async def _make_trouble(self, done: Counter) -> None:
        """A server also restarts while a worker is frozen."""
        for kinds in itertools.cycle(
            ["kill", "freeze", "kill", "postgres", "freeze temporal", "kill", "freeze postgres", "temporal"]
        ):
            await asyncio.sleep(self.random.uniform(2, 5))
            if self.is_calm:
                return
            done.update(kinds.split())
            victim, began = self.random.choice(self.workers), time.monotonic()
            if "kill" in kinds:
                self.kill(victim)
                await self.add_workers(1)
            if "freeze" in kinds:
                victim.send_signal(signal.SIGSTOP)
            for server in (getattr(self, name) for name in ("postgres", "temporal") if name in kinds):
                await asyncio.to_thread(server.stop, crash=True)
                await asyncio.sleep(1)
                await asyncio.to_thread(server.start)
            if "freeze" in kinds:
                await asyncio.sleep(began + self.lost_after + 6 - time.monotonic())  # until it is given up on
                victim.send_signal(signal.SIGCONT)

    async def _answer(self, runs: dict[str, int], asked: Counter) -> None:
        """It rejects every tenth payment. It says "did not happen" whenever the ledger does, even of a frozen call."""
        while True:
            await asyncio.sleep(0.5)
            with contextlib.suppress(StoreError):
                for _, request in self.journal.index.requests("default", None, 1000):
                    if (number := runs.get(request["run"])) is not None:
                        with contextlib.suppress(Refused):
                            asked[await self._answer_one(request, number)] += 1

    async def _answer_one(self, request: dict, number: int) -> str:
        id, name = request["id"], f"{number}-{request['step']}"
        if request["kind"] == "unknown_outcome":
            happened = any(did == name for did, *_ in ledger("did"))
            await self.runtime.resolve(id, happened=happened, result=happened or None)
            return "happened" if happened else "did not happen"
        if number % 10 == 0:
            await self.runtime.reject(id, by="benchmark")
            return "rejected"
        note("approved", name)
        await self.runtime.approve(id, by="benchmark")
        return "approved"

    def _audit(self, runs: dict[str, int]) -> bool:
        effects, approved = Counter(name for name, *_ in ledger("did")), {}
        for name, _, at in ledger("approved"):
            approved.setdefault(name, float(at))
        wanted = {f"{n}-{id}" for n in runs.values() for id in (["a", "b", "pay", "d", "e"] if n % 10 else "ab")}
        ends = {run.id: run.reason or run.state for run in self.journal.runs()}
        histories = [self.journal.read(id).turns for id in runs]
        calls = [it for turns in histories for turn in turns for it in turn.events if isinstance(it, CallEnded)]
        wrong = [id for id, n in runs.items() if ends.get(id) != ("succeeded" if n % 10 else "rejected")]
        found = {
            "lost or wrongly ended runs": len(wrong),
            "repeated effects": effects.total() - len(effects),
            "missing effects": len(wanted - effects.keys()),
            "unapproved calls": sum(
                name.endswith("pay") and approved.get(name, 1e99) > float(at) for name, _, at in ledger("did")
            ),
            "runs that do not replay": sum(not replay(turns)["identical"] for turns in histories),
        }
        lost, late = sum(it.outcome == "lost" for it in calls), sum(it.late for it in calls)
        print(f"{len(runs)} runs, {effects.total()} effects, {lost} calls lost, {late} late results: {found}")
        for id in wrong[:3]:
            print(*(turn.events for turn in self.journal.read(id).turns[-6:]), sep="\n", end="\n\n")
        return not any(found.values())

    # Timings

    async def takeover(self) -> bool:
        """From a kill until another worker has resumed each of the victim's runs."""
        await self.add_workers(3)
        chains = [
            [step(f"s{n}", "reconciled", *[f"s{n - 1}"][:n], name=f"{r}-{n}") for n in range(200)] for r in range(30)
        ]
        runs = [await self.submit(chain) for chain in chains]
        delays = []
        for _ in range(5):
            await asyncio.sleep(4)
            last = {name.partition("-")[0]: int(pid) for name, pid, _ in ledger("did")}
            victim = max(self.workers, key=lambda worker: [*last.values()].count(worker.pid))
            killed = time.time()
            self.kill(victim)
            await asyncio.sleep(self.lost_after + 12)
            for id in (runs[int(r)] for r, pid in last.items() if pid == victim.pid):
                resumed = (
                    t.at for t in self.journal.read(id).turns if t.at > killed and isinstance(t.events[0], Resumed)
                )
                delays.append(next(resumed, float("inf")) - killed)
            await self.add_workers(1)
        print(f"5 kills, {len(delays)} runs taken over, in {min(delays):.1f} to {max(delays):.1f} s")
        return max(delays) <= self.lost_after + 7

    async def size(self) -> bool:
        await self.add_workers(3)
        every, width = self.options.dispatch_every, 16
        steps = [
            step(
                f"s{n}", "wait" if n % every else "far_wait", *[f"s{n - width}"] * (n >= width), name=f"s{n}", seconds=0
            )
            for n in range(10_000)
        ]
        passed_on = [step("big", "far_big", size=10**7), step("length", "far_length", text="${big}")]
        chain = [step(f"c{n}", "far_wait", *[f"c{n - 1}"][:n], name=f"c{n}", seconds=0) for n in range(100)]
        plans = {"a 10 MB result, passed on": passed_on, "100 dispatched steps in a chain": chain}
        for name, plan in (plans | {f"10,000 steps, one in {every} dispatched": steps}).items():
            began = time.monotonic()
            run = await self.runtime.run(plan={"steps": plan})
            print(f"{name}: {run.state} in {time.monotonic() - began:.1f} s", flush=True)
            assert run.state == "succeeded" and (plan is not passed_on or run.steps["length"].result == 10**7)
        return len({name for name, *_ in ledger("did")}) == len(ledger("did")) == 10_100

    async def scaling(self) -> bool:
        """Runs of two calls that each wait, with 8 slots on each worker. The rate is that of the middle 80%."""
        rates, seconds = {}, self.options.seconds
        for count in (1, 3):
            await self.add_workers(count - len(self.workers), slots=8)
            for tool in ("wait", "far_wait"):
                Path("ledger").write_text("")
                for _ in range(80 * count):
                    await self.submit(
                        [step("a", tool, name="a", seconds=seconds), step("b", tool, "a", name="b", seconds=seconds)]
                    )
                await self.all_ended()
                times = sorted(float(at) for _, _, at in ledger("did"))
                middle = times[len(times) // 10 : -len(times) // 10]
                rates[tool, count] = (len(middle) - 1) / (middle[-1] - middle[0])
        for tool in ("wait", "far_wait"):
            one, three = rates[tool, 1], rates[tool, 3]
            print(f"{tool}: {one:.1f} calls a second on one worker, {three:.1f} on three: {three / one:.2f} times")
        return all(run.state == "succeeded" for run in self.journal.runs())


async def main(options: argparse.Namespace) -> bool:
    with (
        Postgres.running() as postgres,
        Temporal.running() as temporal,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        Path("ledger").touch()
        cluster = Cluster(postgres, temporal, options)
        try:
            async with cluster.runtime:
                is_good = await getattr(cluster, options.part)()
            print(Path("log").read_text()[-4000:] if not is_good else "", end="")
            return is_good
        finally:
            for worker in cluster.workers:
                worker.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["faults", "takeover", "size", "scaling"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=1, help="that each call waits, for scaling")
    parser.add_argument("--heartbeat", type=float, default=1, metavar="SECONDS", help="of each worker")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dispatch-every", type=int, default=1, metavar="N")
    sys.exit(not asyncio.run(main(parser.parse_args())))
