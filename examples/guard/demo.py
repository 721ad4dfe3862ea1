"""Kills an agent just after an approved refund, and resumes it: first as it is, and then with the guard."""

import contextlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

AGENT = Path(__file__).resolve().with_name("agent.py")


def step(title: str, *words: object) -> str:
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode not in (0, 9):
        raise SystemExit(done.stderr)
    print(f"  {title:<34}{'the process dies' if done.returncode else done.stdout.splitlines()[0]}")
    return done.stdout


def refunds(kind: str) -> int:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        step("The user asks for a refund", AGENT, kind, "start")
        step("It is approved, and the bank pays", AGENT, kind, "crash")
        said = step("The agent is resumed", AGENT, kind, "resume")
        if request := re.match(r"paused on (\S+):", said):
            resolve = ["resolve", request[1], "--happened", "--result", '"refunded"', "--store", "runs.db"]
            step("A person looks, and says it paid", "-m", "planrail", *resolve)
            step("The agent is resumed", AGENT, kind, "resume")
        return len(Path("bank.txt").read_text(encoding="utf-8").splitlines())


paid = {}
for kind, title in (("plain", "With the framework's own approval"), ("guarded", "With capabilities=[Guard(...)]")):
    print(title)
    paid[kind] = refunds(kind)
    print(f"  Refunds paid: {paid[kind]}\n")
sys.exit(paid["guarded"] != 1)
