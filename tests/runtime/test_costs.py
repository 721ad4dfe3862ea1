"""What a run costs, in commits, bytes and operations. Times are for `make bench`."""

import asyncio
import contextvars
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from support import STORE, Host, cli, history, plan, step

from planrail import Runtime, ToolFailed, check, tool
from planrail.core import events as e
from planrail.core.fold import fold
from planrail.core.machine import StateMachine
from planrail.journal.db.sqlite import Connection
from planrail.journal.journal import Journal


@tool(risk="medium", preconditions=["done({before})"], effects=["done({name})"], writes=["table:{name}", "log:all"])
def stage(name: str, before: str) -> str:
    return name


def chain(name, length):
    return [step(f"s{n}", name, value=f"${{s{n - 1}}}" if n else 1) for n in range(length)]


def stages(length):
    return [
        step(f"s{n}", "stage", name=f"n{n + 1}", before=f"n{n}", depends_on=[f"s{n - 1}"][:n]) for n in range(length)
    ]


@pytest.fixture
def commits(host, monkeypatch):
    """Every write transaction after the store is made, with no tick to add any."""
    host.steps()
    monkeypatch.setattr("planrail.runtime.local.group_commit.TICK", 600)
    begun, execute = [], Connection.execute

    def counting(connection, statement, *more):
        begun.extend([statement] * (statement == "BEGIN IMMEDIATE"))
        return execute(connection, statement, *more)

    monkeypatch.setattr(Connection, "execute", counting)
    return begun


@pytest.mark.parametrize(("risk", "expected"), [("medium", 51), ("low", 2)])
def test_a_chain_takes_one_commit_an_effect_and_none_for_a_read(kit, host, commits, risk, expected):
    kit.change("echo", risk=risk)
    assert (host.steps(*chain("echo", 50)).state, len(commits)) == ("succeeded", expected)


def test_locks_change_hands_in_the_same_commit(commits):
    run = Host([stage]).run(plan=plan(*stages(50)), facts=["done(n0)"])
    assert (run.state, len(commits)) == ("succeeded", 52)  # and one, not synced, frees the last locks


def test_parallel_steps_and_runs_share_commits(commits):
    @tool(risk="medium")
    async def write(value: int) -> int:
        return value

    Host([write]).steps(*(step(f"s{n}", "write", value=n) for n in range(160)))
    assert len(commits) == 160 // 16 + 1

    async def many():
        async with Runtime([write], store=STORE) as runtime:
            return await asyncio.gather(*(runtime.run(plan=plan(*chain("write", 5))) for _ in range(100)))

    commits.clear()
    assert {run.state for run in asyncio.run(many())} == {"succeeded"}
    assert len(commits) <= 20


def test_a_kilobyte_result_that_is_passed_on_takes_under_two_kilobytes():
    host = Host([tool(name="make", risk="low")(lambda value: os.urandom(512).hex())])
    host.steps()
    empty = os.path.getsize(STORE)
    host.steps(*chain("make", 500))
    assert (os.path.getsize(STORE) - empty) / 500 < 2048


def operations(work):
    count = 0

    def counting(frame, event, argument):
        nonlocal count
        count += event == "line"
        return counting

    before = sys.gettrace()
    sys.settrace(counting)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def run_in_the_core(steps, tools):
    machine = StateMachine()
    observed = [
        e.RunStarted("run", "", {"name": "ann"}, plan(*steps), facts=["done(n0)"]),
        e.Resumed({"tools": [made.spec.to_dict() for made in tools]}),
    ]
    turns = []
    while observed:
        turn, commands = machine.handle(observed, 1.0)
        turns.append(turn)
        observed = [e.Prepared(c.ticket) for c in commands if hasattr(c, "locks")]
        observed += [e.CallEnded(c.call.id, "returned", "x") for c in commands if hasattr(c, "watch")]
    assert machine.state.ended.state == "succeeded"
    return turns


@pytest.mark.parametrize("what", ["checking", "running", "equal calls", "resuming"])
def test_operations_grow_in_step_with_the_plan(kit, what):
    def per_step(size):
        turns = run_in_the_core(stages(size), [stage]) if what == "resuming" else None
        work = {
            "checking": lambda: check(plan(*stages(size)), [stage], facts=["done(n0)"]),
            "running": lambda: run_in_the_core(stages(size), [stage]),
            "equal calls": lambda: run_in_the_core(chain("echo", size), kit),
            "resuming": lambda: StateMachine(fold(turns[:-1])).handle([e.Resumed()], 2.0),
        }
        return operations(work[what]) / size

    assert per_step(1000) <= 1.05 * per_step(100)


def test_a_rollback_grows_in_step_with_its_items_and_keeps_the_lists_note_of_failures():
    async def release(result, room): ...  # async, since only the event loop's lines are counted

    @tool(risk="medium", compensate=release)
    async def book(room: int) -> int:
        if not room:
            raise ToolFailed("no such room")
        return room

    async def roll_back(run):
        async with Runtime([book], store=STORE) as runtime:
            return await runtime.rollback(run)

    per_item = []
    for items in (list(range(100)), list(range(1000))):
        host = Host([book])
        run = host.steps(step("all", "book", room="${item}", for_each=items) | {"on_item_failure": "continue"})
        per_item.append(operations(lambda run=run: asyncio.run(roll_back(run.id))) / len(items))
        with closing(sqlite3.connect(STORE)) as db:
            listed = db.execute("SELECT label, detail FROM run_outcomes WHERE run = ?", [run.id]).fetchall()
        assert listed == [("rolled_back", "It went on after 1 failure. all[0]: no such room")]
    assert per_item[1] <= 1.05 * per_item[0]


def test_a_waiting_run_holds_no_thread_and_no_task(kit):
    async def wait():
        async with Runtime(kit, store=STORE) as runtime:
            threads = set(threading.enumerate())
            runs = await asyncio.gather(*(runtime.run(plan=plan(step("a", "mail", to="x"))) for _ in range(20)))
            return {run.state for run in runs}, set(threading.enumerate()) - threads, len(asyncio.all_tasks())

    assert asyncio.run(wait()) == ({"waiting_human"}, set(), 1)


def test_status_and_check_import_no_model_or_mcp_library():
    cli("init")
    cli("plan", "--achieve", "published(notes)", "-o", "plan.yaml")
    run = cli("run", "--achieve", "published(notes)", "--json").json["id"]
    for words, unwanted in ((["status", run], ["pydantic"]), (["check", "plan.yaml"], ["asyncio"])):
        command = [sys.executable, "-X", "importtime", "-m", "planrail", *words]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "planrail.values" in imported
        assert not imported & {"pydantic_ai", "openai", "anthropic", "mcp", "rich", *unwanted}


# The quick paths keep the rules.


def test_sync_tools_that_block_all_start():
    meeting = threading.Barrier(16)
    host = Host([tool(name="meet", risk="low")(lambda value: meeting.wait(60))])
    assert host.steps(*(step(f"s{n}", "meet", value=n) for n in range(48))).state == "succeeded"


def test_each_call_in_a_chain_sees_the_callers_context_and_not_the_last_calls():
    name = contextvars.ContextVar("name")

    @tool(risk="low")
    def rename(value: object) -> str:
        return name.set("changed").old_value

    async def run():
        name.set("caller")
        async with Runtime([rename], store=STORE) as runtime:
            return await runtime.run(plan=plan(*chain("rename", 3)))

    assert [status.result for status in asyncio.run(run()).steps.values()] == ["caller"] * 3


def test_a_chain_of_effects_has_each_intent_on_disk_and_heeds_a_cancellation(kit, host):
    @kit.add
    @tool(risk="medium")
    def count(value: int) -> int:
        run = host.runs()[0].id
        kit.calls.append(("count", len(history(run).state().calls.all)))
        if value == 5:
            canceller.enqueue_checked(run, lambda: [e.CancelRequested("ann")])
        return value + 1

    canceller = Journal(STORE)
    run = host.steps(*chain("count", 50))
    canceller.close()
    assert (run.reason, kit.of("count")) == ("cancelled", [1, 2, 3, 4, 5])
