"""Shorthand that the tests share."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from fork_server import ForkServer

from planrail import BlockingRuntime
from planrail.cli.main import execute
from planrail.journal.db.postgres_schema import table_names
from planrail.journal.journal import Journal
from planrail.runtime.replay import replay

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
POSTGRES = os.environ.get("PLANRAIL_TEST_POSTGRES")  # with it, each test has a database there, named by PGDATABASE
STORE = POSTGRES or "runs.db"
FINISH = {"decision": "finish"}
# Two, so that a command and the next have different hash seeds, as new interpreters would.
_FORK_SERVERS = itertools.cycle([ForkServer(), ForkServer()])
_STEP_FIELDS = [
    "depends_on",
    "after",
    "when",
    "optional",
    "for_each",
    "max_parallel",
    "poll",
    "success_criteria",
    "locked",
    "version",
    "description",
    "repeat",
    "max_items",
    "on_item_failure",
]


def step(id, tool, /, **more):
    """Keywords that are fields of a step set them; the rest are the tool's arguments."""
    fields = {name: more.pop(name) for name in _STEP_FIELDS if name in more}
    return {"id": id, "tool": tool, "arguments": more, **fields}


def plan(*steps, **fields):
    return {"goal": "A test goal", "steps": list(steps), **fields}


def propose(*steps, **fields):
    return {"decision": "plan", "plan": plan(*steps, **fields)}


def patch(*steps, remove=()):
    return {"decision": "patch", "upsert": list(steps), "remove": list(remove)}


def call(tool, /, **arguments):
    return {"decision": "tool_call", "tool": tool, "arguments": arguments}


class Script:
    """A planner that gives these decisions in order, then repeats the last."""

    def __init__(self, *decisions):
        self.decisions, self.contexts = decisions, []

    def next_step(self, context):
        self.contexts.append(context)
        decision = self.decisions[min(len(self.contexts), len(self.decisions)) - 1]
        return decision(context) if callable(decision) else decision


class Host:
    """Gives each operation a new runtime, as a new process would, and checks that every run replays."""

    def __init__(self, tools=(), **options):
        self.tools, self.options = tools, {"store": STORE, **options}

    def __getattr__(self, method):
        def operate(*args, **kwargs):
            with BlockingRuntime(self.tools, **self.options) as runtime:
                run = getattr(runtime, method)(*args, **kwargs)
            if method in ("run", "resume", "cancel", "rollback", "retry"):
                assert replay(history(run.id, self.options["store"]).turns)["identical"]
                assert "fault in Planrail" not in (run.detail or "")
            return run

        return operate

    def steps(self, *steps, **fields):
        return self.run(plan=plan(*steps, **fields))

    def approved(self, run, by="ann", **options):
        """Approves the run's first open request, and resumes it."""
        self.approve(run.requests[0].id, by=by, **options)
        return self.resume(run.id)


def history(run_id, store=STORE):
    journal = Journal(store)
    try:
        return journal.read(run_id)
    finally:
        journal.close()


def everything_stored():
    if not POSTGRES:
        return b"".join(path.read_bytes() for path in Path().glob(f"{STORE}*") if path.is_file())
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        names = table_names(db)
        return repr([db.execute(f"SELECT * FROM {name}").fetchall() for name in names]).encode()


def states(run):
    return {id: status.state for id, status in run.steps.items()}


def codes(report):
    return [diagnostic.code for diagnostic in report.diagnostics if diagnostic.severity == "error"]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def start(*words, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "planrail", *words], encoding="utf-8", **pipes | options)


def finish(process):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return _without_traceback(process.returncode, out, err)


def _without_traceback(status, out, err):
    assert "Traceback (most recent call last)" not in err, err
    return Finished(status, out, err)


def cli(*words, **options):
    """Runs the real command in a new process: a fork with Planrail imported or, given Popen's options, a new Python."""
    if options:
        return finish(start(*words, **options))
    return _without_traceback(*next(_FORK_SERVERS).run(words))


def cli_here(*words):
    """Runs the command in this process, which is quicker."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        kept = os.dup(1), os.dup(2)
        os.dup2(out.fileno(), 1)
        os.dup2(err.fileno(), 2)
        try:
            with open(1, "w", closefd=False) as stdout, open(2, "w", closefd=False) as stderr:  # noqa: SIM117
                with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
                    status = execute(words)
        finally:
            for number, copy in enumerate(kept, 1):
                os.dup2(copy, number)
                os.close(copy)
        return Finished(status, *((stream.seek(0), stream.read())[1] for stream in (out, err)))


def save(document, name="plan.json"):
    Path(name).write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    return name
