"""Kills the process that drives a run at random moments, resumes it, and audits the effects against a ledger.

python benchmarks/kills.py [--kills 1000] [--seed 0]
"""

import argparse
import asyncio
import json
import os
import random
import secrets
import signal
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, closing

from planrail import Runtime, tool
from planrail.journal.journal import Journal

BRANCHES = 3
REJECTED = "rejected"


def record(kind: str, name: str, value: str = "") -> None:
    """One write to a file opened for appending, so that a kill leaves a whole line or none."""
    file = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, json.dumps([kind, name, value]).encode() + b"\n")
    os.close(file)


def ledger(kind: str) -> list[tuple[str, str]]:
    with open("ledger") as file:
        return [(name, value) for found, name, value in map(json.loads, file) if found == kind]


def act(name: str, given: str = "") -> str:
    time.sleep(random.uniform(0, 0.003))
    record("effect", name, receipt := f"{given}/{secrets.token_hex(4)}")
    time.sleep(random.uniform(0, 0.003))
    return receipt


def find(name: str, given: str = "") -> str | None:
    return dict(ledger("effect")).get(name)


TOOLS = [
    tool(act, name="reserve", risk="medium", reconcile=find, writes=["stock:{name}"]),
    tool(act, name="charge", risk="high", once="charge:{name}"),
    tool(act, name="ship", risk="high", reconcile=find),
    tool(act, name="notify", risk="medium"),
]


def plan() -> dict:
    steps = [{"id": REJECTED, "tool": "charge", "arguments": {"name": REJECTED}, "optional": True}]
    for branch in range(BRANCHES):
        given = ""
        for made in TOOLS:
            id = f"{made.name}{branch}"
            steps.append({"id": id, "tool": made.name, "arguments": {"name": id, "given": given}})
            given = f"${{{id}}}"
    return {"steps": steps}


async def drive() -> None:
    """Plays the people too: they approve all but one call, and look in the ledger when asked what happened."""
    async with Runtime(TOOLS, store="runs.db") as runtime:
        runs = await runtime.runs()
        run = await (runtime.resume(runs[0].id) if runs else runtime.run(plan=plan()))
        while run.requests:
            for request in run.requests:
                if request.kind == "unknown_outcome":
                    receipt = find(request.step)
                    await runtime.resolve(request.id, happened=receipt is not None, result=receipt)
                elif request.step == REJECTED:
                    await runtime.reject(request.id, by="ann")
                else:
                    record("approval", request.step, request.arguments["given"])
                    await runtime.approve(request.id, by="ann")
            run = await runtime.resume(run.id)


def drive_in_a_child(kill_after: float | None) -> bool:
    """Returns whether the kill found it alive. It is forked, so that kills land in the run and not in imports."""
    if (child := os.fork()) == 0:
        try:
            asyncio.run(drive())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code > 0:
        raise SystemExit("A driver failed by itself.")
    return code < 0


def stored_state():
    with closing(Journal("runs.db")) as journal:
        runs = journal.runs()
        return journal.read(runs[0].id).state() if runs else None


def one_run(choose_delay, totals: Counter) -> None:
    shown = set()  # every result that the journal has shown after a kill
    while drive_in_a_child(choose_delay()):
        state = stored_state()
        if state and not state.ended:
            totals["kills"] += 1
            totals["  with a call in flight"] += bool(state.calls.running)
            totals["  between an effect and its record"] += any(
                find(c.intent.task) for c in state.calls.running.values()
            )
            shown |= {(id, step.result) for id, step in state.plan.steps.items() if step.state == "succeeded"}
    state, effects, approvals = stored_state(), ledger("effect"), ledger("approval")
    results = {(id, step.result) for id, step in state.plan.steps.items() if step.state == "succeeded"}
    risky = [
        (name, receipt.rpartition("/")[0]) for name, receipt in effects if name.startswith(("charge", "ship", "rej"))
    ]
    totals["runs"] += 1
    totals["effects"] += len(effects)
    totals["unfinished runs"] += len(results) != BRANCHES * len(TOOLS) or state.ended.state != "succeeded"
    totals["repeated effects"] += len(effects) - len(dict(effects))
    totals["lost results"] += len({*effects, *shown} - results)
    totals["unapproved calls"] += sum(call not in approvals for call in risky)


def in_a_new_folder(work):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        record("start", "")
        started = time.perf_counter()
        work()
        return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, totals = random.Random(options.seed), Counter()
    in_a_new_folder(lambda: asyncio.run(drive()))  # loads all that a run imports
    whole = in_a_new_folder(lambda: drive_in_a_child(None))

    def choose_delay() -> float | None:
        return chance.uniform(0, whole * 0.7) if totals["kills"] < options.kills else None

    while totals["kills"] < options.kills:
        in_a_new_folder(lambda: one_run(choose_delay, totals))
    for name, number in totals.items():
        print(f"{name:36}{number:7,}")
    return any(totals[name] for name in ("unfinished runs", "repeated effects", "lost results", "unapproved calls"))


if __name__ == "__main__":
    raise SystemExit(main())
