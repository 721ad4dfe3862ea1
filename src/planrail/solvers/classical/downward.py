"""Runs Fast Downward's two programs, the translator and the search, each until a deadline.

Its driver script is not used: that cannot limit time on Windows, and its children outlive it when it is killed.
"""

import atexit
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from planrail.errors import InputError, PlanrailError, install_hint
from planrail.solvers.outcome import OutOfTime, Status
from planrail.text import shorten

# What its driver calls lama-first.
ANY_PLAN = (
    "let(hlm,eval_modify_costs(landmark_sum(lm_factory=lm_reasonable_orders_hps(lm_rhw()),pref=false),cost_type=one),"
    "let(hff,eval_modify_costs(ff(),cost_type=one),"
    "lazy_greedy([hff,hlm],preferred=[hff,hlm],cost_type=one,reopen_closed=false)))"
)
LANDMARKS, PATTERNS = "astar(lmcut())", "astar(ipdb(max_time=3))"  # the second suits puzzles
_BLIND = "astar(blind())"  # for conditional effects and derived predicates, which those two do not take

# Its exit codes. A negative one is a signal, as when the system is out of memory.
_UNSOLVABLE = (10, 11)
_GAVE_UP = (12, 13, 20, 21, 22, 23, 24, -9)
_UNSUPPORTED = 34


class Refused(PlanrailError):
    """Fast Downward did not take its input, or failed on it."""


class Found(NamedTuple):
    status: Status
    actions: list[str]  # such as "(stack a b)"
    cost: int | None = None


def is_installed() -> bool:
    return find_spec("up_fast_downward") is not None


def share(deadline: float, config: str) -> float:
    """Returns the deadline for one search. LANDMARKS leaves a third of the time for PATTERNS."""
    return deadline - (deadline - time.monotonic()) / 3 if config == LANDMARKS else deadline


class Downward:
    """One task in a scratch folder."""

    def __init__(self, program: Path, folder: Path) -> None:
        self._program = program
        self._folder = folder
        self.task_file = folder / "output.sas"

    def translate(self, domain: str, problem: str, deadline: float, *options: str) -> None:
        """Writes the task file from PDDL."""
        (self._folder / "domain.pddl").write_text(domain, encoding="utf-8")
        (self._folder / "problem.pddl").write_text(problem, encoding="utf-8")
        command = [sys.executable, "-m", "fast_downward.translate", "domain.pddl", "problem.pddl", *options]
        code, log = self._run(command, Path(os.devnull), deadline)
        if code in _GAVE_UP:
            raise OutOfTime
        if code:
            raise _refused(log)

    def search(self, config: str, deadline: float) -> Found:
        command = [str(self._program), "--search", config, "--internal-plan-file", "plan"]
        try:
            code, log = self._run(command, self.task_file, deadline)
        except OutOfTime:
            return Found("unknown", [])
        if code == _UNSUPPORTED and config in (LANDMARKS, PATTERNS):
            return self.search(_BLIND, deadline) if config == PATTERNS else Found("unknown", [])
        if code in (*_UNSOLVABLE, *_GAVE_UP):
            return Found("unsolvable" if code in _UNSOLVABLE else "unknown", [])
        if code:
            raise _refused(log)
        *steps, total = (self._folder / "plan").read_text(encoding="utf-8").splitlines()  # "; cost = 6 (unit cost)"
        actions = [f"({step.strip('() ')})" for step in steps]
        return Found("feasible" if config == ANY_PLAN else "optimal", actions, int(total.split()[3]))

    def _run(self, command: list[str], source: Path, deadline: float) -> tuple[int, str]:
        """Returns the exit code and the output. However this ends, the process is gone."""
        if (seconds := deadline - time.monotonic()) <= 0:
            raise OutOfTime
        if os.name == "posix":  # a limit on CPU time ends it even if this process is killed first
            command = ["/bin/sh", "-c", f'ulimit -t {math.ceil(seconds) + 1} 2>/dev/null; exec "$@"', "sh", *command]
        with (
            source.open("rb") as given,
            subprocess.Popen(
                command, cwd=self._folder, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as process,
        ):
            atexit.register(process.kill)  # a planner solves in a daemon thread, whose `finally` does not run at exit
            try:
                log = process.communicate(timeout=seconds)[0]
            except subprocess.TimeoutExpired:
                raise OutOfTime from None
            finally:
                process.kill()
                atexit.unregister(process.kill)
        return process.returncode, log.decode(errors="replace")


@contextmanager
def workspace() -> Iterator[Downward]:
    package = find_spec("up_fast_downward")  # not imported, which would load unified-planning
    if package is None or package.origin is None:
        message = "That needs up_fast_downward, which is not installed."
        raise InputError(message, install_hint("fast-downward"), code="missing_extra")
    programs = Path(package.origin).parent / "downward" / "builds" / "release" / "bin"
    with tempfile.TemporaryDirectory(prefix="planrail-", ignore_cleanup_errors=True) as folder:
        yield Downward(programs / ("downward.exe" if os.name == "nt" else "downward"), Path(folder))


def _refused(log: str) -> Refused:
    last = " ".join(log.removeprefix("Parsing...").split()[-60:])
    return Refused(f"Fast Downward failed: {shorten(last, 600)}", "Try the engine built-in.")
