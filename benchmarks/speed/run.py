"""Measures Planrail beside LangGraph, DBOS and a bare SQLite commit, and prints Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import ordering
import workloads
from chart import chart

HERE = Path(__file__).parent
ENGINES = {
    "Planrail": "with_planrail.Engine",
    "graph": "with_langgraph.Graph",
    "functional": "with_langgraph.Functional",
    "DBOS": "with_dbos.Engine",
    "floor": "with_floor.Engine",
    "tuned floor": "with_floor.Tuned",
}
TITLES = {
    "chain": "Chain of 1,000 steps with side effects",
    "reads": "Chain of 1,000 reads (Planrail batches their commits)",
    "parallel": "1,000 parallel steps with side effects",
    "sleeps": "4 chains of 5 sleeps",
    "runs": "1,000 five-step runs at once",
}
GROWTH = {
    "running": "Running a chain",
    "running_with_facts": "Running a chain with facts and locks",
    "running_with_files": "Running pairs that read one file and write another",
    "checking": "Checking a chain with facts and locks",
    "resuming": "Resuming",
}
SHAPES = {  # each with the smaller of its two sizes
    "deciding": ("A planner that makes one call a decision", 200),
    "sharing_a_lock": ("`for_each` on one locked resource", 100),
    "reading_then_writing": ("N file reads, then N writes", 30),
    "rolling_back": ("Rollback of items with effects", 1000),
    "approving": ("Approving requests one at a time", 100),
}
BARE_IMPORTS = "import pydantic, yaml; pydantic.create_model('Model', name=str).model_json_schema()"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode


def python(*words: object, cwd: object = HERE) -> str:
    done = subprocess.run([sys.executable, *map(str, words)], cwd=cwd, capture_output=True, text=True)
    if done.returncode not in (0, 3):  # 3: a run waits for a person
        raise SystemExit(done.stderr)
    return done.stdout


def table(*rows: list[str]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *rows[1:])))
    print(flush=True)


def compare(rounds: int, chart_path: str | None) -> None:
    samples = defaultdict(list)
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for engine, module in ENGINES.items():
            for name, seconds in json.loads(python("measure.py", module)).items():
                samples[name, engine].append(seconds)
    times, rows, bars = {key: median(found) for key, found in samples.items()}, [], {}
    for api in ("graph", "functional"):
        times["runs", api] = min(times["runs", api], times["async_runs", api])
    for name, title in TITLES.items():
        api = min(("graph", "functional"), key=lambda api: times[name, api])
        ours, theirs, all_ours = times[name, "Planrail"], times[name, api], samples[name, "Planrail"]
        bars[title] = {"Planrail": ours, "LangGraph": theirs, "DBOS": times[name, "DBOS"]}
        spread = f"{ours * 1000:,.0f} ({min(all_ours) * 1000:,.0f} to {max(all_ours) * 1000:,.0f})"
        peers = [f"{times[name, engine] * 1000:,.0f}" for engine in ("graph", "functional", "DBOS")]
        rows.append([title, spread, *peers, f"{theirs / ours:.1f}x"])
    table(["Milliseconds", "Planrail", "LangGraph graph", "functional", "DBOS", "Against the faster LangGraph"], *rows)
    ours, floor, tuned = times["chain", "Planrail"], times["chain", "floor"], times["chain", "tuned floor"]
    print(f"The floor: {floor * 1000:.0f} ms; the chain takes {ours / floor:.2f}x that.")
    print(f"The floor with Planrail's checkpoint interval: {tuned * 1000:.0f} ms; {ours / tuned:.2f}x.")
    print(f"The sleeps take {times['sleeps', 'Planrail'] / workloads.IDEAL_SECONDS - 1:.1%} over the ideal.\n")
    if chart_path:
        Path(chart_path).write_text(chart(bars))


def grow(rounds: int) -> None:
    def measure(name: str, size: int) -> float:
        return json.loads(python("growth.py", name, size))

    rows = []
    for name, title in GROWTH.items():
        pairs = [[measure(name, size) / size * 1e6 for size in (1000, 10_000)] for _ in range(rounds)]
        small, large = map(median, zip(*pairs, strict=True))
        rows.append([f"{title}, µs", f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}x"])
    small, large = (measure("stored_bytes", size) / size for size in (1000, 10_000))
    rows.append(["Storage with 1 KB results, bytes", f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}x"])
    table(["For each step", "1,000 steps", "10,000 steps", "Ratio"], *rows)
    print(f"Peak memory of 10,000 steps with 1 KB results: {measure('peak_megabytes', 10_000):.0f} MB.")
    print(f"Threads held by 1,000 waiting runs: {measure('threads_of_waiting_runs', 1000)}.\n")


def shapes(rounds: int) -> None:
    rows = []
    for name, (title, size) in SHAPES.items():
        pairs = [[float(python("growth.py", name, n)) / n * 1e6 for n in (size, size * 10)] for _ in range(rounds)]
        small, large = map(median, zip(*pairs, strict=True))
        rows.append([title, f"{size:,}", f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}"])
    small, large = (float(python("pruning.py", runs)) * 1e6 for runs in (10_000, 100_000))
    rows.append(["Pruning one run among N", "10,000", f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}"])
    table(["CPU µs for each", "N", "At N", "At ten times N", "Ratio"], *rows)


def bodies(rounds: int) -> None:
    titles, sizes = {"with_a_body": "A body under `for_each`", "written_out": "A flat plan"}, (1000, 10_000)
    samples = defaultdict(list)
    for name, size in [(name, size) for size in sizes for name in titles] * rounds:
        samples[name, size].append(json.loads(python("growth.py", name, size)))
    rows = []
    for name, title in titles.items():
        each = [median(took for took, _ in samples[name, size]) / (3 * size) * 1e6 for size in sizes]
        peak = max(megabytes for _, megabytes in samples[name, sizes[-1]])
        rows.append([title, *(f"{it:,.0f}" for it in each), f"{peak:.0f}"])
    table(["Three steps for each item", "µs a step, 1,000 items", "µs a step, 10,000 items", "Peak MB"], *rows)


def fast_paths(rounds: int) -> None:
    switches, samples = ("nothing", "sync chain", "late watcher"), defaultdict(list)
    for switch in switches * rounds:
        for name, seconds in json.loads(python("fast_paths.py", switch)).items():
            samples[name, switch].append(seconds)
    names = [name for name in TITLES if (name, "nothing") in samples]
    rows = [[TITLES[name], *(f"{median(samples[name, it]) * 1000:,.0f}" for it in switches)] for name in names]
    table(["Milliseconds", "With both", "Without the sync chain", "Without the late watcher"], *rows)


def start_up(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def planrail(*words: str) -> str:
            return python("-m", "planrail", *words, cwd=folder)

        planrail("init")
        planrail("plan", "--achieve", "published(notes)", "-o", "plan.yaml")
        run = json.loads(planrail("run", "--achieve", "published(notes)", "--json"))["id"]
        commands = {
            "`planrail status`": ["-m", "planrail", "status", run],
            "`planrail check`": ["-m", "planrail", "check", "plan.yaml"],
            "Python with one pydantic model and PyYAML": ["-c", BARE_IMPORTS],
        }
        samples = defaultdict(list)
        for title, words in [*commands.items()] * rounds * 5:
            started = time.perf_counter()
            python(*words, cwd=folder)
            samples[title].append(time.perf_counter() - started)
    rows = [[title, *(f"{pick(found):.2f}" for pick in (median, min, max))] for title, found in samples.items()]
    table(["Seconds", "Median", "Least", "Most"], *rows)


def order() -> None:
    found = {slots: ordering.excess(slots) for slots in (2, 4, 6, 8)}
    rows = [[str(slots), *(f"{share:.1%}" for share in shares.values())] for slots, shares in found.items()]
    table(["Calls at once", *(name.capitalize() for name in found[2])], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", metavar="FILE.svg")
    parser.add_argument("--only", choices=["compare", "grow", "shapes", "bodies", "fast-paths", "start-up", "order"])
    options = parser.parse_args()
    parts = {
        "compare": lambda: compare(options.rounds, options.chart),
        "grow": lambda: grow(options.rounds),
        "shapes": lambda: shapes(options.rounds),
        "bodies": lambda: bodies(options.rounds),
        "fast-paths": lambda: fast_paths(options.rounds),
        "start-up": lambda: start_up(options.rounds),
        "order": order,
    }
    for name in [options.only] if options.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
