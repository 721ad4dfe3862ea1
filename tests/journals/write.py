"""Writes stores, an archive and a case, once. A new format gets a new folder, and the old ones stay."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from planrail import BlockingRuntime, Plan, tool
from planrail.journal.db.upgrade import current_format
from planrail.journal.journal import Journal
from planrail.server.auth.permissions import new_token
from planrail.testing import ScriptedModel

POLICY = {"approval_ttl": 100 * 365 * 86_400}
calls = []


@tool(risk="low", effects=["tested({service})"])
def run_tests(service: str) -> dict:
    calls.append(f"test {service}")
    return {"passed": True, "log": "全部通过 " * 200}


@tool(risk="high", preconditions=["tested({service})"], effects=["deployed({service})"], once="deploy:{service}")
def deploy(service: str) -> str:
    calls.append(f"deploy {service}")
    return f"https://{service}.example"


@tool(risk="medium", preconditions=["tested({service})"], effects=["announced({service})"])
def announce(service: str) -> None:
    if sys.argv[1:] == ["crash"]:
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(f"announce {service}")


TOOLS = [run_tests, deploy, announce]


def command(words):
    subprocess.run([sys.executable, "-m", "planrail", *words.split()], check=True)


def write():
    Path("planrail.yaml").write_text("store: runs.db\nplanner: solver\nplanning: {memory: true}\n")
    Path("suite.py").write_text("from planrail.evaluation import generated_cases\ncases = generated_cases(1)\n")
    for name, moves in (("v1", ["promote"]), ("v2", ["shadow", "canary --share 1"])):
        command(f"bundle create {name} --suite suite.py --as ann")
        command(f"bundle evaluate {name}")
        for move in moves:
            command(f"rollout {move} {name} --as ann")
    with BlockingRuntime(TOOLS, store="runs.db", policy=POLICY) as runtime:
        run = runtime.run(achieve=["deployed(api)"])
        runtime.approve(run.requests[0].id, by="ann")
        runtime.resume(run.id)
        runtime.run(achieve=["deployed(web)"])
    command(f"archive archive.db {run.id}")
    command(f"case {run.id} -o case.yaml")
    subprocess.run([sys.executable, __file__, "crash"], check=False)
    with contextlib.closing(Journal("runs.db")) as journal:  # the last to close it folds the log into the file
        journal.tokens.issue(new_token("ann", "default", ["runs:read"], [], None, "ann"))


def write_conversations():
    """One has a turn that has ended and one that waits. The other has a call that waits."""
    test, ship = ({"name": name, "arguments": {"service": "api"}} for name in ("run_tests", "deploy"))
    with BlockingRuntime(TOOLS, store="chats.db", policy=POLICY, model=ScriptedModel(test, "通过", ship)) as runtime:
        for text in ("Test the API", "Deploy it"):
            runtime.conversation("chat").send(text)
        for name in ("run_tests", "deploy"):
            runtime.conversation("calls").call(name, {"service": "web"}, key=name)


BODY = [
    {"id": "test", "tool": "run_tests", "arguments": {"service": "${item}"}},
    {"id": "ship", "tool": "deploy", "arguments": {"service": "${item}"}, "depends_on": ["test"]},
]
SOURCE = """
def release(services: list[str]):
    live = []
    while services:
        run_tests(services[0])
        live.append(deploy(services[0]))
        services = services[1:]
    return live
"""


def write_jobs():
    """Each has shipped its first service, and is half way through the second. One then waits for an event."""
    each = {"id": "each", "for_each": ["api", "web"], "steps": BODY, "output": "${ship}"}
    smoke = {"id": "smoke", "wait": {"event": "smoke", "timeout": 5 * 365 * 86_400}, "depends_on": ["each"]}
    with BlockingRuntime(TOOLS, store="jobs.db", policy=POLICY) as runtime:
        for run in (
            runtime.run(plan={"goal": "Release", "steps": [each, smoke], "output": ["${each}", "${smoke}"]}),
            runtime.run(plan=Plan.from_python(SOURCE, TOOLS), inputs={"services": ["db", "cache"]}),
        ):
            runtime.approve(run.requests[0].id, by="ann")
            runtime.resume(run.id)


if __name__ == "__main__" and sys.argv[1:] == ["crash"]:
    BlockingRuntime(TOOLS, store="runs.db", policy=POLICY).run(achieve=["announced(db)"])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        write_conversations()
        write_jobs()
        (kept := Path(__file__).with_name(f"format-{current_format()}")).mkdir()
        for name in ("runs.db", "archive.db", "case.yaml", "chats.db", "jobs.db"):
            shutil.copy(name, kept)
