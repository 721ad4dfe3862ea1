"""Compares seeded Python programs, run as plans, with CPython; or fuzzes the compiler and the interpreter.

python benchmarks/python_programs.py [--programs 10000] [--first 0] [--processes 2] [--keep FILE]
python benchmarks/python_programs.py --fuzz [those options]
python benchmarks/python_programs.py [--fuzz] --show SEED
"""

import argparse
import gc
import json
import os
import signal
import sys
import time
import traceback
from collections import defaultdict
from functools import partial
from itertools import count, islice
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from programs import fuzzing
from programs.comparing import Verdict, compare
from programs.drawing import program_of
from programs.forms import HEADER
from programs.shrinking import shrunk

BATCH = 100
LONGEST = 60  # seconds of processor time, after which one input counts as a hang
FAULTS = ("disagreed", "crashed", "hung")
COUNTED = ("returned", "raised", "fuzzed", *FAULTS)


class Hung(BaseException):
    pass


def _hung(*_: object) -> None:
    raise Hung


def guarded(attempt) -> Verdict:
    signal.signal(signal.SIGVTALRM, _hung)
    signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST)
    try:
        return attempt()
    except Hung:
        return Verdict("hung", "", traceback.format_exc())
    except Exception as error:
        return Verdict("crashed", type(error).__name__, traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def compared(text: str, seed: int) -> Verdict:
    return guarded(lambda: compare(text, seed=seed))


def fuzzed(seed: int) -> Verdict:
    """An even seed is for the compiler, and an odd one for the interpreter."""
    attempt = fuzzing.try_the_interpreter if seed % 2 else fuzzing.try_the_compiler
    return guarded(lambda: Verdict("fuzzed", attempt(seed)))


def search(is_fuzz: bool, first: int) -> dict:
    seeds, times = defaultdict(list), []
    gc.set_threshold(50_000)  # syntax trees are many small objects
    for seed in range(first, first + BATCH):
        began = time.process_time()
        verdict = fuzzed(seed) if is_fuzz else compared(program_of(seed), seed)
        seeds[f"{verdict.kind}|{verdict.reason}"].append(seed)
        times.append((time.process_time() - began, seed))
    return {
        "fuzz": is_fuzz,
        "first": first,
        "seeds": seeds,
        "seconds": sum(it for it, _ in times),
        "slowest": max(times),
    }


def counted(tallies: list[dict], kinds: tuple[str, ...]) -> int:
    return sum(len(seeds) for it in tallies for key, seeds in it["seeds"].items() if key.partition("|")[0] in kinds)


def search_all(options: argparse.Namespace) -> list[dict]:
    """Goes on until enough programs have been compared, since one that is refused does not count."""
    kept = map(json.loads, options.keep.read_text().splitlines()) if options.keep and options.keep.exists() else ()
    done = {tally["first"]: tally for tally in kept if tally["fuzz"] == options.fuzz}
    firsts, tallies = count(options.first, BATCH), []
    with Pool(options.processes) as pool, open(options.keep or os.devnull, "a") as file:
        while (missing := options.programs - counted(tallies, COUNTED)) > 0:
            batches = list(islice(firsts, -(-missing // BATCH)))
            for tally in pool.imap_unordered(partial(search, options.fuzz), [it for it in batches if it not in done]):
                done[tally["first"]] = tally
                print(json.dumps(tally), file=file, flush=True)
            tallies += [done[it] for it in batches]
    return tallies


def report(tallies: list[dict]) -> int:
    """Returns how many faults there were."""
    found = defaultdict(list)
    for tally in tallies:
        for key, seeds in tally["seeds"].items():
            found[key] += seeds
    print("| Outcome | Reason | Count | First seeds |\n|---|---|--:|---|")
    for key, seeds in sorted(found.items(), key=lambda item: (item[0].partition("|")[0], -len(item[1]))):
        print(f"| {key.replace('|', ' | ', 1)} | {len(seeds):,} | {', '.join(map(str, seeds[:5]))} |")
    drawn, faults = len(tallies) * BATCH, counted(tallies, FAULTS)
    each, (longest, seed) = sum(it["seconds"] for it in tallies) / drawn, max(tuple(it["slowest"]) for it in tallies)
    print(f"\n{faults:,} faults in {counted(tallies, COUNTED):,} that were tried, of {drawn:,} that were drawn.")
    print(f"Each took {each * 1000:.0f} ms of processor time, and the slowest {longest:.1f} s (seed {seed}).")
    return faults


def show(is_fuzz: bool, seed: int) -> bool:
    if is_fuzz:
        text, verdict = (fuzzing.text_of if seed % 2 else fuzzing.source_of)(seed), fuzzed(seed)
    elif (verdict := compared(text := program_of(seed), seed)).kind in (*FAULTS, "refused"):
        text = HEADER + shrunk(text.removeprefix(HEADER), lambda it: compared(HEADER + it, seed)[:2] == verdict[:2])
        verdict = compared(text, seed)
    print(text.encode(errors="backslashreplace").decode(), *verdict, sep="\n")
    return verdict.kind in FAULTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=10_000, help="how many to compare, at least")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--keep", type=Path, help="a file of finished batches, from which a stopped search goes on")
    parser.add_argument("--fuzz", action="store_true", help="broken and oversized input, in place of programs")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one, made small if it disagrees or is refused")
    options = parser.parse_args()
    if options.programs < 1 or options.processes < 1:
        parser.error("--programs and --processes must be at least 1")
    sys.exit(show(options.fuzz, options.show) if options.show is not None else report(search_all(options)) > 0)


if __name__ == "__main__":
    main()
