"""Rule 10: one driver at a time, answers that are never missed, and locks across runs."""

import asyncio
import multiprocessing
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import STORE, Host, plan, states, step, until

from planrail import BlockingRuntime, Refused, RunBusy, Runtime, StepContext, StoreError, ToolFailed, tool
from planrail.journal.db.sqlite import Connection
from planrail.journal.journal import Journal


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as executor:
        yield executor


def newest(host):
    return until(lambda: host.runs())[0].id


def counter(**options):
    """Loses updates unless its calls are kept apart."""
    total = [0]

    @tool(name="add", risk="medium", writes=["counter:{name}"], **options)
    async def add(name: str, n: int) -> None:
        seen = total[0]
        await asyncio.sleep(0.005)
        total[0] = seen + 1

    return add, total


def test_lock_mode_runs_one_at_a_time():
    add, total = counter(on_conflict="lock")
    assert Host([add]).steps(step("a", "add", name="c", n="${item}", for_each=list(range(6)))).state == "succeeded"
    assert total == [6]


def test_locks_hold_across_runs_and_runtimes(pool):
    add, total = counter()
    runs = list(pool.map(lambda n: Host([add]).steps(step("a", "add", name="c", n=n)), range(8)))
    assert ({run.state for run in runs}, total) == ({"succeeded"}, [8])


def test_a_conflict_known_only_at_dispatch_is_refused(kit, host):
    names = step("a", "echo", value="x"), step("b", "echo", value="./x")
    run = host.steps(*names, step("one", "write", path="${a}", text="1"), step("two", "write", path="${b}", text="2"))
    assert ("write conflict" in run.detail, len(kit.of("write"))) == (True, 1)


def test_retry_mode_runs_together_and_the_loser_runs_again():
    together, seen = asyncio.Barrier(2), []

    @tool(risk="medium", idempotent=True, writes=["doc:x"], on_conflict="retry")
    async def merge(n: int, context: StepContext) -> None:
        seen.append(context.attempt)
        if context.attempt == 1:
            await together.wait()

    assert Host([merge]).steps(step("a", "merge", n=1), step("b", "merge", n=2)).state == "succeeded"
    assert seen == [1, 1, 2]


def test_an_optimistic_read_is_redone_if_its_file_changed_meanwhile(kit, host):
    @kit.add
    @tool(risk="low", reads=["file:app.txt"], on_conflict="retry")
    def read() -> str:
        text = Path("app.txt").read_text()
        Path("app.txt").write_text("v2")
        return text

    assert host.steps(step("a", "read")).steps["a"].result == "v2"


def test_of_racing_answers_one_wins_and_the_rest_are_told(host, kit, pool):
    run = host.steps(step("m", "mail", to="x"))

    def answer(n):
        try:
            return (host.reject if n % 2 else host.approve)(run.requests[0].id, by=f"p{n}") and n
        except Refused:
            return None

    [winner] = [n for n in pool.map(answer, range(8)) if n is not None]
    assert (host.resume(run.id).reason, kit.of("mail")) == (("rejected", []) if winner % 2 else (None, ["x"]))


def test_a_live_driver_keeps_its_run_and_takes_up_answers_from_elsewhere(host, kit, pool):
    kit.add(tool(name="wait", risk="low")(lambda: bool(until(lambda: kit.of("mail")))))
    driving = pool.submit(host.steps, step("w", "wait"), step("m", "mail", to="x"))
    run_id = newest(host)
    [request] = until(lambda: host.get(run_id).requests)
    with pytest.raises(RunBusy):
        host.resume(run_id)
    host.approve(request.id, by="ann")
    assert driving.result().state == "succeeded"


async def hangs(started, context):
    started.set()
    await asyncio.Event().wait()


def finishes(started, context):
    started.set()
    context.cancellation.wait(30)


def gives_up(started, context):
    finishes(started, context)
    raise ToolFailed("stopped in time")


def ignores(started, context):
    started.set()
    threading.Event().wait(2)


@pytest.mark.parametrize(
    ("body", "risk", "state"),
    [
        (hangs, "low", "cancelled"),
        (ignores, "low", "cancelled"),
        (hangs, "medium", "unknown"),
        (ignores, "medium", "unknown"),
        (finishes, "medium", "succeeded"),
        (gives_up, "medium", "cancelled"),
    ],
)
def test_cancelling_from_elsewhere_starts_nothing_new_and_tells_the_truth(
    host, kit, pool, monkeypatch, body, risk, state
):
    monkeypatch.setattr("planrail.runtime.local.tool_executor.GRACE", 0.3)
    started = threading.Event()

    @kit.add
    @tool(risk=risk)
    def work(context: StepContext):
        return body(started, context)

    driving = pool.submit(host.steps, step("w", "work"), step("next", "note", text="x", after="w"))
    assert started.wait(30)
    Host().cancel(newest(host), by="ann")
    run = driving.result()
    assert (run.reason, states(run), kit.calls) == ("cancelled", {"w": state, "next": "cancelled"}, [])
    assert [request.kind for request in run.requests] == ["unknown_outcome"] * (state == "unknown")
    with pytest.raises(Refused, match=r"already failed \(cancelled\)"):
        host.cancel(run.id)


def test_cancelling_the_awaiting_task_leaves_the_run_resumable(kit, host):
    started = threading.Event()

    @kit.add
    @tool(risk="low")
    async def work(context: StepContext) -> None:
        if context.attempt == 1:
            await hangs(started, context)

    async def main():
        async with Runtime(kit, store=STORE) as runtime:
            task = asyncio.create_task(runtime.run(plan=plan(step("w", "work"))))
            await asyncio.to_thread(started.wait, 30)
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    run = host.get(newest(host))
    assert (run.state, states(run), host.resume(run.id).state) == ("pending", {"w": "pending"}, "succeeded")


def test_a_forked_process_runs_sync_tools_after_its_parent_has(kit, host):
    kit.change("echo", timeout=20)
    host.steps(step("a", "echo"))
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(host.steps(step("a", "echo")).reason))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_lock_goes_to_whoever_asked_first_and_covers_a_folders_content():
    with closing(Journal(STORE)) as chain, closing(Journal(STORE)) as other:
        assert chain.locks.take("a/1", ["file:/srv/app"]) is None
        assert other.locks.take("b/1", ["file:/srv/apple"]) is None
        assert other.locks.take("b/2", ["file:/srv/app/x"]) == "file:/srv/app"
        chain.locks.free("a/1", ["file:/srv/app"])
        assert chain.locks.take("a/2", ["file:/srv/app"]) == "file:/srv/app/x"
        assert other.locks.take("b/2", ["file:/srv/app/x"]) is None


@pytest.mark.sqlite
def test_locks_that_a_store_error_left_behind_are_freed_once_it_passes(kit, monkeypatch):
    kit.change("note", writes=["table:t"])
    execute = Connection.execute

    def failing(connection, *statement):
        if kit.calls:
            raise sqlite3.OperationalError("disk I/O error")
        return execute(connection, *statement)

    with BlockingRuntime(kit, store=STORE) as runtime, closing(Journal(STORE)) as other:
        with monkeypatch.context() as broken, pytest.raises(StoreError):
            broken.setattr(Connection, "execute", failing)
            runtime.run(plan=plan(step("a", "note", text="x")))
        assert other.locks.is_held("table:t")
        runtime.resume(runtime.runs()[0].id)
        assert not other.locks.is_held("table:t")


def test_an_interruption_stops_a_chain_even_while_the_loop_is_busy():
    reached, go_on, made = threading.Event(), threading.Event(), []

    @tool(risk="medium")
    def count(value: int) -> int:
        made.append(value)
        reached.set()
        go_on.wait(30)
        return value + 1

    async def interrupt():
        async with Runtime([count], store=STORE) as runtime:
            steps = [step(f"s{n}", "count", value=f"${{s{n - 1}}}" if n else 0) for n in range(20)]
            running = asyncio.create_task(runtime.run(plan=plan(*steps)))
            await asyncio.to_thread(reached.wait)
            running.cancel()
            await asyncio.sleep(0)
            go_on.set()
            time.sleep(0.2)
            await asyncio.wait([running])

    asyncio.run(interrupt())
    assert made == [0]


@pytest.mark.parametrize("lost_replies", [0, 1])
def test_a_call_waits_for_one_that_will_take_away_its_precondition(kit, lost_replies):
    @kit.add
    @tool(risk="medium", preconditions=["free({seat})"], effects=["not free({seat})"], idempotent=True, retries=1)
    def sell(seat: str, context: StepContext) -> None:
        if context.attempt == 1:
            kit.calls.append(("sell", seat))
        if context.attempt <= lost_replies:
            raise ConnectionError("lost")

    steps = step("e", "echo", value=["a", "a", "b"]), step("s", "sell", seat="${item}", for_each="${e}")
    run = Host(kit).run(plan=plan(*steps), facts=["free(a)", "free(b)"])
    assert (sorted(kit.of("sell")), "needs free(a)" in run.detail) == (["a", "b"], True)


def test_writes_that_can_be_undone_never_overlap(kit):
    kit.change("write", idempotent=True, on_conflict="retry")
    host = Host(kit)
    run = host.rollback(host.steps(step("w", "write", path="app.txt", text="${item}", for_each=["a", "b", "c"])).id)
    assert (len(kit.of("write")), run.requests, Path("app.txt").read_text()) == (3, [], "v1")
