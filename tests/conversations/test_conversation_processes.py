"""Conversations under parallel calls, several processes, cancellations and a store that fails."""

import asyncio
import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import STORE, until

from planrail import Runtime, StoreError, tool
from planrail.journal.journal import Journal
from planrail.runtime.local import tool_executor

KILLED_AFTER_THE_EFFECT = """
import os, sys
from planrail import BlockingRuntime, tool
note = tool(lambda text: os._exit(9), name="note", risk="medium")
BlockingRuntime([note], store=sys.argv[1]).conversation("c").call("note", {"text": "hi"}, key="k")
"""


def held_tool(kit, **options):
    """It runs until the event is set."""
    go_on = threading.Event()

    def slow(value: int = 0) -> int:
        kit.calls.append(("slow", value))
        assert go_on.wait(30)
        return value

    kit.add(tool(slow, **{"risk": "medium", **options}))
    return go_on


def test_a_call_in_one_process_holds_up_no_other_call_but_its_own_repeat(open_runtime, kit):
    go_on = held_tool(kit)
    first, second = open_runtime().conversation("c"), open_runtime().conversation("c")
    with ThreadPoolExecutor() as pool:
        original = pool.submit(first.call, "slow", key="k")
        until(lambda: kit.of("slow"))
        repeat, equal = pool.submit(second.call, "slow", key="k"), pool.submit(second.call, "slow", key="other")
        assert (second.call("book", {"room": "a"}).state, repeat.done(), equal.done()) == ("succeeded", False, False)
        go_on.set()
    assert (original.result().replayed, repeat.result().replayed, equal.result().state) == (
        False,
        True,
        "waiting_human",
    )
    assert kit.of("slow") == [0]


def test_of_many_that_race_for_one_approval_one_makes_the_call(open_runtime, kit):
    kit.change("mail", writes=["mailbox:{to}"])
    runtimes = [open_runtime() for _ in range(3)]
    with ThreadPoolExecutor(9) as pool:
        calls = [pool.submit(it.conversation("c").call, "mail", {"to": "ann"}, key="k", wait=30) for it in runtimes * 3]
        (run,) = until(runtimes[0].runs)
        (request,) = until(lambda: runtimes[0].get(run.id).requests)
        runtimes[0].approve(request.id, by="bo")
    assert (sorted(call.result().replayed for call in calls), kit.names) == ([False] + [True] * 8, ["mail"])


def test_calls_on_one_resource_take_turns_and_others_run_together(open_runtime, kit):
    inside, most = [], []

    async def edit(doc: str, number: int) -> None:
        inside.append(doc)
        most.append(list(inside))
        await asyncio.sleep(0.02)
        inside.remove(doc)

    async def main():
        async with Runtime([tool(edit, risk="medium", writes=["doc:{doc}"])], store=STORE) as runtime:
            chat = await runtime.conversation("c")
            return await asyncio.gather(
                *(chat.call("edit", {"doc": doc, "number": n}) for n, doc in enumerate("aabbaa"))
            )

    assert {outcome.state for outcome in asyncio.run(main())} == {"succeeded"}
    assert max(map(sorted, most), key=len) == ["a", "b"]


def test_a_dead_processes_call_is_unknown_and_is_not_made_again(open_runtime, kit):
    assert subprocess.run([sys.executable, "-c", KILLED_AFTER_THE_EFFECT, STORE]).returncode == 9
    outcome = open_runtime().conversation("c").call("note", {"text": "hi"}, key="k")
    assert (outcome.request.kind, kit.calls) == ("unknown_outcome", [])


def test_a_call_that_times_out_is_settled_by_its_late_result(open_runtime, kit):
    go_on = held_tool(kit, timeout=0.05)
    chat = open_runtime().conversation("c")
    assert chat.call("slow", {"value": 3}, key="k").request.kind == "unknown_outcome"
    go_on.set()
    assert (chat.call("slow", {"value": 3}, key="k", wait=30).result, kit.of("slow")) == (3, [3])


def test_a_cancelled_caller_leaves_the_true_outcome_and_no_lock(open_runtime, kit, monkeypatch):
    monkeypatch.setattr(tool_executor, "GRACE", 30)
    go_on = held_tool(kit, writes=["doc:a"])

    async def main():
        async with Runtime(kit, store=STORE) as runtime:
            chat = await runtime.conversation("c")
            callers = [asyncio.create_task(chat.call("slow", {"value": n}, key=str(n))) for n in (1, 2)]
            while not kit.calls:
                await asyncio.sleep(0.005)
            for caller in callers:
                caller.cancel()
            await asyncio.wait(callers)
            go_on.set()

    asyncio.run(main())
    ((_, made),), chat = kit.calls, open_runtime().conversation("c")
    outcomes = [chat.call("slow", {"value": n}, key=str(n)) for n in (made, 3 - made)]
    assert [(it.state, it.replayed) for it in outcomes] == [("succeeded", True), ("succeeded", False)]


def test_with_the_store_down_no_effect_starts_and_no_result_is_lost(open_runtime, kit, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    def pay() -> str:
        kit.calls.append(("pay", None))
        outage.setattr(Journal, "append", fail)
        outage.setattr(Journal, "enqueue", fail)
        return "paid"

    kit.add(tool(pay, risk="medium", writes=["account:a"]))
    chat = open_runtime().conversation("c")
    for call in ("note", {"text": 1}), ("pay", {}):
        with monkeypatch.context() as outage, pytest.raises(StoreError, match="disk is full"):
            if call[0] == "note":
                outage.setattr(Journal, "append", fail)
            chat.call(*call, key="k")
    again = chat.call("pay", key="k")
    assert (again.result, again.replayed, kit.names) == ("paid", True, ["pay"])


def test_idle_conversations_hold_no_thread_or_lock(open_runtime):
    runtime = open_runtime()
    runtime.conversation("first").call("mail", {"to": "ann"})
    before = threading.active_count()
    runs = [runtime.conversation(f"c{n}").call("mail", {"to": "ann"}).run for n in range(20)]
    assert threading.active_count() <= before
    journal = Journal(STORE)
    with journal.transaction() as db:
        assert (db.execute("SELECT * FROM locks").fetchall(), any(map(journal.is_driven, runs))) == ([], False)
    journal.close()


def test_a_commit_that_fails_after_all_was_written_leaves_no_call_open(open_runtime, kit, monkeypatch):
    transaction_on = Journal.transaction_on

    @contextlib.contextmanager
    def unacknowledged(*args, **options):
        with transaction_on(*args, **options):
            yield
        raise StoreError("The connection broke.")

    with monkeypatch.context() as outage, pytest.raises(StoreError):
        outage.setattr(Journal, "transaction_on", unacknowledged)
        open_runtime().conversation("c").call("note", {"text": 1}, key="k")
    assert (open_runtime().conversation("c").call("note", {"text": 1}, key="k").state, kit.names) == (
        "succeeded",
        ["note"],
    )


def test_nothing_starts_once_its_runtime_has_closed(open_runtime, kit):
    async def main():
        async with Runtime(kit, store=STORE) as runtime:
            chat = await runtime.conversation("c")
            id = (await chat.call("mail", {"to": "ann"})).request.id
            waiter = asyncio.create_task(chat.call("mail", {"to": "ann"}, wait=30))
            await asyncio.sleep(0)
        open_runtime().approve(id, by="bo")
        return await waiter

    assert (asyncio.run(main()).state, kit.calls) == ("waiting_human", [])


def test_processes_with_different_settings_both_get_on(open_runtime, kit):
    both_asked = threading.Barrier(2)

    def check(arguments, context):
        both_asked.wait(30)

    rules = [{"tool": "note", "check": check, "effect": "deny"}]
    chats = [open_runtime(policy={"rules": rules, "approval_ttl": ttl}).conversation("c") for ttl in (10, 20)]
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda n: chats[n].call("note", {"text": n}), range(2)))
    assert [outcome.state for outcome in outcomes] == ["succeeded"] * 2


def test_a_precondition_waits_for_a_call_that_is_retrying_to_take_it_away(open_runtime, kit):
    def revoke(digest: str) -> None:
        kit.calls.append(("revoke", digest))
        if len(kit.of("revoke")) < 3:
            raise TimeoutError

    kit.add(tool(revoke, risk="medium", idempotent=True, retries=2, effects=["not tested({digest})"]))
    kit.change("deploy", risk="medium")
    chat = open_runtime().conversation("c")
    chat.call("run_tests", {"digest": "d"})
    with ThreadPoolExecutor() as pool:
        pool.submit(chat.call, "revoke", {"digest": "d"})
        until(lambda: len(kit.of("revoke")) == 2)
        assert "needs tested(d)" in chat.call("deploy", {"service": "api", "digest": "d"}).message
