"""Holds seeded histories of the simulation in tests/simulation to the rules, and tallies the judge's complaints.

python benchmarks/histories.py [--histories 100000] [--first 0] [--processes 2] [--keep FILE]
python benchmarks/histories.py --conversations | --turns | --steps | --compiled | --extras [those options]
python benchmarks/histories.py [--conversations | --turns | --steps | --compiled] --show SEED
"""

import argparse
import json
import os
import sys
import time
import traceback
from collections import Counter, defaultdict
from functools import partial
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulation.compiled.history import CompiledHistory
from simulation.conversations.history import ConversationHistory
from simulation.history import EXTRAS_EVERY, History, has_extras
from simulation.steps.history import StepHistory
from simulation.turns.history import history_of

BATCH = 250
KINDS = {
    "plans": History,
    "conversations": ConversationHistory,
    "turns": history_of,
    "steps": StepHistory,
    "compiled": CompiledHistory,
}


def search(kind: str, seeds: range) -> dict:
    complaints, features, began = defaultdict(list), Counter(), time.process_time()
    for seed in seeds:
        history = KINDS[kind](seed)
        features.update(history.features)
        if history.complaint:
            complaints[history.complaint.rule].append(seed)
    seconds = time.process_time() - began
    which = {"kind": kind, "seeds": [seeds.start, seeds.stop, seeds.step]}
    return which | {"complaints": complaints, "features": features, "seconds": seconds}


def search_all(kind: str, seeds: range, processes: int, keep: Path | None) -> list[dict]:
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    kept = map(json.loads, keep.read_text().splitlines()) if keep and keep.exists() else ()
    kept = (tally for tally in kept if tally.get("kind", "plans") == kind)
    done = {batch: tally for tally in kept if (batch := range(*tally["seeds"])) in batches}
    with Pool(processes) as pool, open(keep or os.devnull, "a") as file:
        for tally in pool.imap_unordered(partial(search, kind), [batch for batch in batches if batch not in done]):
            done[range(*tally["seeds"])] = tally
            print(json.dumps(tally), file=file, flush=True)
    return [done[batch] for batch in batches]


def report(tallies: list[dict], histories: int) -> int:
    """Returns how many histories drew a complaint."""
    complaints, features = defaultdict(list), Counter()
    for tally in tallies:
        features.update(tally["features"])
        for rule, seeds in tally["complaints"].items():
            complaints[rule] += seeds
    print("| Feature | Histories |\n|---|--:|")
    for name, count in sorted(features.items()):
        print(f"| {name} | {count:,} |")
    if complaints:
        print("\n| Rule broken | Histories | First seeds |\n|---|--:|---|")
    for rule, seeds in sorted(complaints.items(), key=lambda item: -len(item[1])):
        print(f"| {rule} | {len(seeds):,} | {', '.join(map(str, seeds[:5]))} |")
    broken, each = sum(map(len, complaints.values())), sum(tally["seconds"] for tally in tallies) / histories
    print(f"\n{broken:,} of {histories:,} histories broke a rule. Each took {each * 1000:.1f} ms of processor time.")
    return broken


def show(kind: str, seed: int) -> bool:
    history = KINDS[kind](seed)
    print(*history.lines(), sep="\n")
    if history.complaint and history.complaint.__cause__:
        traceback.print_exception(history.complaint.__cause__, file=sys.stdout)
    print(f"\n{history.complaint or 'No rule was broken.'}")
    return history.complaint is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--histories", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--keep", type=Path, help="a file of finished batches, from which a stopped search goes on")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one history")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--conversations", action="store_true", help="histories of conversations, not of plans")
    which.add_argument("--turns", action="store_true", help="histories of the agent, on the real runtime")
    which.add_argument("--steps", action="store_true", help="plans with every kind of step, on the real runtime")
    which.add_argument("--compiled", action="store_true", help="plans compiled from Python, held to CPython")
    which.add_argument("--extras", action="store_true", help="only plans under limits, checks and accept_untrusted")
    options = parser.parse_args()
    if options.histories < 1 or options.processes < 1:
        parser.error("--histories and --processes must be at least 1")
    kind = next((name for name in ("conversations", "turns", "steps", "compiled") if getattr(options, name)), "plans")
    if options.show is not None:
        sys.exit(show(kind, options.show))
    seeds = range(options.first, options.first + options.histories)
    if options.extras:
        first = next(filter(has_extras, range(options.first, options.first + EXTRAS_EVERY)))
        seeds = range(first, first + options.histories * EXTRAS_EVERY, EXTRAS_EVERY)
    sys.exit(report(search_all(kind, seeds, options.processes, options.keep), len(seeds)) > 0)


if __name__ == "__main__":
    main()
