"""Kills agents of other frameworks at random moments, with and without a guard, and audits a ledger of their effects.

python benchmarks/guards/kills.py [--kills 200] [--seed 0] [--only TEXT] [--keep FILE]
"""

import argparse
import gc
import importlib
import json
import os
import random
import select
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, closing, contextmanager, nullcontext
from pathlib import Path

import desk

from planrail.journal.journal import Journal

AGENTS = {
    "Pydantic AI": ("on_pydantic_ai", False),
    "Pydantic AI on DBOS": ("on_dbos", False),
    "Pydantic AI, guarded": ("on_pydantic_ai", True),
    "LangChain": ("on_langchain", False),
    "LangChain, guarded": ("on_langchain", True),
    "OpenAI Agents SDK": ("on_openai_agents", False),
    "OpenAI Agents SDK, guarded": ("on_openai_agents", True),
}
FAULTS = ["repeated", "lost", "unapproved", "unreported"]
COLUMNS = ["kills", "between effect and record", "effects", *FAULTS, "asked: unknown", "asked: repeat"]
PATIENCE = 60  # seconds


def fork(work) -> int:
    sys.stdout.flush()
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def exit_code(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


class Subject:
    def __init__(self, name: str, template: str) -> None:
        module, self.is_guarded = AGENTS[name]
        self.name, self.agent, self.template = name, importlib.import_module(module), template
        if hasattr(self.agent, "prepare"):
            with chdir(template):
                self.agent.prepare()

    @contextmanager
    def new_ticket(self, chance: random.Random):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            shutil.copytree(self.template, ".", dirs_exist_ok=True)
            desk.open_ticket(chance)
            yield

    def live(self, begin, end) -> None:
        with self.agent.Guard(**desk.GUARD_SETTINGS) if self.is_guarded else nullcontext() as guard:
            if guard:
                guard.runtime.runs()  # opens the store, which is start-up and not work
            self.agent.live(guard, begin, end)

    def live_in_a_child(self, kill_after: float | None) -> float:
        """Returns how long it worked. The clock starts when the child says that it has started up."""
        heard, told = os.pipe()

        def end(reply: str) -> None:
            desk.record("reply", json.loads(reply))
            os.write(told, b".")
            os._exit(0)

        child = fork(lambda: self.live(lambda: os.write(told, b"."), end))
        os.close(told)
        if has_begun := bool(select.select([heard], [], [], PATIENCE)[0]):
            os.read(heard, 1)
        began = time.perf_counter()
        has_ended = has_begun and select.select([heard], [], [], PATIENCE if kill_after is None else kill_after)[0]
        worked = time.perf_counter() - began
        os.kill(child, signal.SIGKILL)
        exit_code(child)
        os.close(heard)
        if not desk.ledger("reply") and (has_ended or not has_begun or kill_after is None):
            raise RuntimeError(f"{self.name} failed or hung by itself.")
        return worked

    def has_recorded(self, receipt: str) -> bool:
        if not self.is_guarded:
            return self.agent.has_recorded(receipt)
        with closing(Journal("runs.db")) as journal:
            state = journal.read(journal.runs()[0].id).state()
        return any(call.result == receipt for call in state.calls.all)

    def usual_time(self) -> float:
        """Of a ticket that nobody kills. The first runs here, so that all that it imports is loaded before a fork."""
        with self.new_ticket(random.Random(0)):
            self.live(lambda: None, lambda reply: None)
        gc.collect()
        gc.freeze()  # or each child's collector copies the whole heap
        times = []
        for seed in range(3):
            with self.new_ticket(random.Random(seed)):
                times.append(self.live_in_a_child(None))
                if any((found := audit())[name] for name in FAULTS):
                    raise RuntimeError(f"{self.name} goes wrong with no kill: {found}")
        return statistics.median(times)

    def one_ticket(self, chance: random.Random, mean_delay: float, most_kills: int) -> Counter:
        counts = Counter(tickets=1)
        with self.new_ticket(chance):
            while True:
                earlier = len(desk.ledger("effect"))
                # An exponential delay has no memory, so every moment of work is as likely as any other.
                self.live_in_a_child(chance.expovariate(1 / mean_delay) if counts["kills"] < most_kills else None)
                if desk.ledger("reply"):
                    counts.update(audit())
                    return counts
                receipts = [receipt for *_, receipt in desk.ledger("effect")[earlier:]]
                counts["kills"] += 1
                counts["between effect and record"] += not all(map(self.has_recorded, receipts))


def audit() -> dict[str, int]:
    effects, approvals, ((reported,),) = desk.ledger("effect"), desk.ledger("approval"), desk.ledger("reply")
    paid, receipts = {order for order, *_ in effects}, {(order, receipt) for order, _, receipt in effects}
    due = {order for order, amount in desk.ledger("order") if desk.is_due(amount)}
    return {
        "effects": len(effects),
        "repeated": len(effects) - len(paid),
        "lost": len((due - paid) | {order for order, _ in reported.items() - receipts}),
        "unapproved": sum([order, amount] not in approvals for order, amount, _ in effects),
        "unreported": len(paid - reported.keys()),
        "asked: unknown": len({id for (id,) in desk.ledger("unknown")}),
        "asked: repeat": len({id for (id,) in desk.ledger("repeat")}),
    }


def kept(file: Path, seed: int) -> dict:
    found = json.loads(file.read_text()) if file.exists() else {"seed": seed}
    if found["seed"] != seed:
        raise SystemExit(f"{file} holds the counts of seed {found['seed']}.")
    return found


def measure(name: str, kills: int, seed: int, file: Path) -> None:
    everything = kept(file, seed)
    totals = everything[name] = Counter(everything.get(name, {}))
    if totals["kills"] >= kills:
        return
    with tempfile.TemporaryDirectory() as template:
        subject = Subject(name, template)
        usual = subject.usual_time()
        totals["usual ms"] = round(usual * 1000)
        while totals["kills"] < kills:
            chance = random.Random(f"{seed}/{totals['tickets']}")
            totals.update(subject.one_ticket(chance, usual / 2, kills - totals["kills"]))
            (new := file.with_name(f"{file.name}.new")).write_text(json.dumps(everything, indent=1))
            new.replace(file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--kills", type=int, default=200, help="for each agent")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="TEXT", help="the agents with this in their names")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="keep the counts here, and go on from them")
    options = parser.parse_args()
    if not (names := [name for name in AGENTS if options.only.lower() in name.lower()]) or options.kills < 1:
        parser.error(f"give one kill or more, and part of one of these names: {'; '.join(AGENTS)}")
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", PYDANTIC_AI_NO_BANNER="1")
    print("| Agent |", " | ".join(map(str.capitalize, COLUMNS)), "|\n|---|" + "--:|" * len(COLUMNS))
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        file = (options.keep or Path(folder, "counts.json")).resolve()
        kept(file, options.seed)
        for name in names:
            # A process for each, so that no agent carries another framework's imports.
            if exit_code(fork(lambda name=name: measure(name, options.kills, options.seed, file))):
                return 2
            totals = Counter(kept(file, options.seed)[name])
            print(f"| {name} |", " | ".join(str(totals[column]) for column in COLUMNS), "|")
            has_failed |= AGENTS[name][1] and any(totals[fault] for fault in FAULTS)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
