import shutil
import subprocess
import sys
from pathlib import Path

from support import EXAMPLES, cli


def triage(*words):
    shutil.copytree(EXAMPLES / "triage", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".planrail"))
    done = subprocess.run([sys.executable, "triage.py", *words], capture_output=True, text=True)
    assert (done.stderr, Path("rollbacks.txt").exists()) == ("", False)
    return done, cli("status", done.stdout.split()[-1], "--json").json


def test_triage_finds_the_cause_and_hands_the_change_to_a_person():
    done, run = triage()
    assert (done.returncode, done.stdout.count("Ruled out"), run["usage"]["steps"]) == (3, 3, 5)
    assert (run["requests"][0]["kind"], run["requests"][0]["message"]) == (
        "review",
        "Proposed change: roll back 4.18.0.",
    )


def test_triage_stops_after_two_failures_of_one_query_and_says_what_it_ruled_out():
    done, run = triage("--deploys", "missing.csv")
    assert (done.returncode, run["reason"], run["steps"]["deploy"]["attempts"]) == (1, "budget_exhausted", 2)
    assert "Ruled out: too little CPU" in done.stdout
    assert "Not tested: a bad deploy" in done.stdout
