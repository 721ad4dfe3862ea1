"""Solves the first problem of each family in a clone of aibasel/downward-benchmarks, one process at a time.

python benchmarks/competitions.py FOLDER RESULTS.jsonl [--seconds 8] [--way alone|extra|built-in]

It goes on from what RESULTS.jsonl holds already.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from planrail import InputError
from planrail.solvers import solve_pddl

WAYS = ("extra", "alone", "built-in")


def first_problems(folder: Path) -> dict[str, tuple[Path, Path]]:
    """Folders that differ only in their year or track are one family. Of each, the first by name is taken."""
    found = {}
    for track in sorted(folder.iterdir()):
        files = sorted(track.glob("*.pddl"))
        if problem := next((file for file in files if "domain" not in file.name), None):
            names = ["domain", f"domain_{problem.stem}", f"domain-{problem.stem}", f"{problem.name[:3]}-domain"]
            domain = next(file for name in names if (file := track / f"{name}.pddl") in files)
            found.setdefault(re.sub(r"-(opt|sat|agl|mco)?\d\d", "", track.name), (domain, problem))
    return found


def alone(domain: Path, problem: Path, seconds: float) -> dict:
    """Fast Downward's own driver with lama-first, under the same limit by the clock. POSIX only."""
    driver = Path(find_spec("up_fast_downward").origin).parent / "downward" / "fast-downward.py"
    command = [sys.executable, driver, "--alias", "lama-first", domain.resolve(), problem.resolve()]
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=scratch, start_new_session=True, **quiet)
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
    return {"read": code not in (30, 31), "solved": code == 0}


def ours(domain: Path, problem: Path, seconds: float, engine: str) -> dict:
    try:
        found = solve_pddl(domain, problem, seconds=seconds, engine=engine)
    except InputError as error:
        return {"read": False, "solved": False, "detail": error.message}
    return {"read": True, "solved": found.cost is not None, "checked": found.checked, "detail": found.detail}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--way", action="append", choices=WAYS, help="only these")
    options = parser.parse_args()
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    rows = [row for row in rows if row["limit"] == options.seconds]
    done = {(row["family"], row["way"]) for row in rows}
    for family, files in first_problems(options.folder).items():
        for way in (way for way in options.way or WAYS if (family, way) not in done):
            began = time.monotonic()
            if way == "alone":
                outcome = alone(*files, options.seconds)
            else:
                outcome = ours(*files, options.seconds, "auto" if way == "extra" else way)
            took = round(time.monotonic() - began, 2)
            rows.append({"family": family, "way": way, "limit": options.seconds, "seconds": took, **outcome})
            with options.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    for way in WAYS:
        if own := [row for row in rows if row["way"] == way]:
            counts = [f"{key} {sum(row.get(key, 0) for row in own)}" for key in ("read", "solved", "checked")]
            print(f"{way:9} families {len(own)}", *counts, f"longest {max(r['seconds'] for r in own)} s", sep="  ")


if __name__ == "__main__":
    main()
