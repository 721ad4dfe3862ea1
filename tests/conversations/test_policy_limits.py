"""Limits: totals that span calls, runs and processes."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import STORE, cli_here, plan, step

from planrail import Principal, ToolFailed, tool


@pytest.fixture(autouse=True)
def pay(kit):
    def pay(amount, number=0, error=None):
        if error:
            raise {"clean": ToolFailed, "unclean": TimeoutError}[error]("no")
        kit.calls.append(("pay", amount))

    kit.add(tool(pay, risk="medium", compensate=lambda result, **_: None))


def capped(most=100, **more):
    return {"limits": [{"tool": "pay", "sum": "arguments.amount", "max": most, "per": "principal", **more}]}


def states(chat, *amounts):
    return [chat.call("pay", {"amount": amount, "number": time.monotonic_ns()}).state for amount in amounts]


def test_parallel_calls_in_plans_and_conversations_of_several_processes_stop_at_the_limit(open_runtime, kit):
    runtimes = [open_runtime(policy=capped()) for _ in range(3)]
    items = plan(step("p", "pay", for_each=list(range(6)), amount=10, number="${item}"))
    with ThreadPoolExecutor(12) as pool:
        jobs = [pool.submit(runtime.run, plan=items) for runtime in runtimes]
        jobs += [pool.submit(states, runtimes[n % 3].conversation(f"c{n % 2}"), 10) for n in range(9)]
    assert all(job.result() for job in jobs) and sum(kit.of("pay")) == 100


@pytest.mark.parametrize(("per", "made"), [("run", 4), ("conversation", 4), ("principal", 3), ("tenant", 2)])
def test_each_scope_has_its_own_total(open_runtime, kit, per, made):
    runtime = open_runtime(policy={"limits": [{"tool": "pay", "max": 1, "per": per}]})
    for id, who in (("a", "ann"), ("b", "ann"), ("c", "bo"), ("a", Principal("ann", tenant="other"))):
        states(runtime.conversation(id, principal=who), 1, 1)
    assert len(kit.calls) == made


def test_sums_are_exact_and_nothing_but_a_number_of_0_or_more_counts(open_runtime):
    chat = open_runtime(policy=capped(0.3)).conversation("c")
    assert states(chat, -1, "NaN", True, None, [1]) == ["denied"] * 5
    assert states(chat, 0.1, "0.2", 0, 1e-9) == ["succeeded"] * 3 + ["denied"]
    assert "0.3 is used, and this would add 1" in chat.call("pay", {"amount": 1}).message


def test_a_call_counts_for_as_long_as_it_may_have_happened(open_runtime):
    chat = (runtime := open_runtime(policy=capped())).conversation("c")
    chat.call("pay", {"amount": 100, "error": "clean"})
    unknown = chat.call("pay", {"amount": 100, "error": "unclean"})
    assert states(chat, 1) == ["denied"]
    runtime.resolve(unknown.request.id, happened=False)
    assert states(chat, 100, 1) == ["succeeded", "denied"]
    runtime.rollback(chat.run)
    assert states(chat, 100) == ["succeeded"]


def test_an_idempotent_call_and_its_retry_count_once(open_runtime, kit):
    errors = [TimeoutError()]

    def pay(amount, number=0):
        if errors:
            raise errors.pop()

    kit.add(tool(pay, risk="medium", idempotent=True, retries=1))
    assert states(open_runtime(policy=capped()).conversation("c"), 60, 40, 1) == ["succeeded", "succeeded", "denied"]


def test_calls_age_out_of_each_period_and_a_clock_set_back_frees_nothing(open_runtime, monkeypatch):
    now, ahead = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: now() + ahead[0])
    policy = {"limits": [*capped(50, within=60)["limits"], *capped(100, within=3600)["limits"]]}
    chat, found = open_runtime(policy=policy).conversation("c"), []
    for ahead[0] in (0, 30, 70, -500, 140, 3650):
        found += states(chat, 50)
    assert [state == "succeeded" for state in found] == [True, False, True, False, False, True]


def test_a_call_that_waits_is_tested_when_it_is_made(open_runtime, kit):
    kit.change("pay", risk="high")
    chat = (
        runtime := open_runtime(policy=capped(effect="require_approval", reason="Over the day's cap."))
    ).conversation("c")
    runtime.approve([chat.call("pay", {"amount": n}).request.id for n in (60, 70)], by="ann")
    assert chat.call("pay", {"amount": 60}).state == "succeeded"
    again = chat.call("pay", {"amount": 70}).request
    assert "Over the day's cap" in again.message and kit.of("pay") == [60]
    runtime.approve(again.id, by="ann")
    assert chat.call("pay", {"amount": 70}).state == "succeeded"


def test_a_total_survives_pruning_and_a_change_of_its_maximum_or_period(open_runtime):
    chat = open_runtime(policy=capped(within=60)).conversation("c")
    states(chat, 60)
    assert cli_here("prune", chat.run, "--store", STORE).status == 0
    assert states(open_runtime(policy=capped(80, within=3600)).conversation("c"), 30, 20, 1) == [
        "denied",
        "succeeded",
        "denied",
    ]
