"""`start` and its handle, idempotency keys, `deps` and `replay`."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from kit import RELEASE
from support import STORE, Host, everything_stored, finish, history, plan, step, until

from planrail import BlockingRuntime, Happened, InputError, Principal, RunEvent, Runtime, StepContext, tool

pytestmark = pytest.mark.any_store
ECHO = plan(step("a", "echo", value=1), output="${a}")


@pytest.fixture
def gate(kit):
    """The tool `slow` returns once this is set."""
    opened = threading.Event()

    @tool(risk="low")
    async def slow() -> str:
        kit.calls.append(("slow", None))
        while not opened.is_set():
            await asyncio.sleep(0.005)
        return "done"

    kit.add(slow)
    return opened


SLOW = plan(step("a", "slow"), output="${a}")


def with_runtime(tools, use):
    async def main():
        async with Runtime(tools, store=STORE) as runtime:
            return await use(runtime)

    return asyncio.run(main())


def test_start_returns_once_the_run_is_stored_and_events_come_while_it_runs(kit, gate):
    async def use(runtime):
        handle, events = await runtime.start(plan=SLOW), []
        assert history(handle.id).state().ended is None
        async for event in handle.events():
            events.append(event)
            if event.type == "step.started":
                gate.set()
        return events, await handle.result(), [event async for event in handle.events()]

    events, run, again = with_runtime(kit, use)
    assert (run.state, run.output) == ("succeeded", "done")
    assert [(it.type, it.step, it.state) for it in events] == [
        ("run.started", None, None),
        ("run.resumed", None, None),
        ("plan.accepted", None, None),
        ("step.started", "a", None),
        ("step.ended", "a", "succeeded"),
        ("run.ended", None, "succeeded"),
    ]
    assert isinstance(events[4], RunEvent)
    assert (events[4].lines, events[4].level) == (['succeeded: "done"'], "success")
    assert again == events


def test_events_are_those_of_the_service(kit, site):
    with BlockingRuntime(kit, store=STORE) as runtime:
        handle = runtime.start(plan=ECHO)
        ours = [vars(event) for event in handle.events()]
    served = site.admin.read(f"runs/{handle.id}/log")["items"]
    assert [it.pop("tone") for it in served] == ["bold", "dim", "bold", "cyan", "green", "green"]
    assert served == [{name: value for name, value in it.items() if name != "level"} for it in ours]


def test_a_handle_stops_at_a_request_and_resumes_the_run_once_it_is_answered(kit):
    with BlockingRuntime(kit, store=STORE) as runtime:
        handle = runtime.start(plan=plan(*RELEASE))
        assert [event.type for event in handle.events()][-2:] == ["request.opened", "run.waiting"]
        waiting, turns = handle.result(), len(history(handle.id).turns)
        assert handle.result().state == waiting.state == "waiting_human"
        assert len(history(handle.id).turns) == turns
        Host().approve(waiting.requests[0].id, by="ann")
        assert handle.result().steps["deploy"].result == "https://api.example"


@pytest.mark.parametrize("answer_at", ["request.opened", "run.waiting"])
def test_events_go_on_if_their_reader_answers(kit, answer_at):
    with BlockingRuntime(kit, store=STORE) as runtime:
        for event in runtime.start(plan=plan(*RELEASE)).events():
            if event.type == answer_at:
                runtime.approve(runtime.get(runtime.runs()[0].id).requests[0].id, by="ann")
    assert (event.type, event.state, kit.of("deploy")) == ("run.ended", "succeeded", ["d-v1"])


def test_giving_up_on_a_result_leaves_the_run_going_and_cancel_stops_it(kit, gate):
    async def use(runtime):
        handle = await runtime.start(plan=SLOW)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle.result(), 0.2)
        assert (await runtime.get(handle.id)).steps["a"].state == "running"
        return await handle.cancel(by="ann"), await handle.result()

    cancelled, result = with_runtime(kit, use)
    assert (cancelled.reason, cancelled.detail) == ("cancelled", "Cancelled by ann.")
    assert result == cancelled


def test_closing_the_runtime_leaves_a_started_run_for_a_repeat_to_resume(kit, gate):
    with BlockingRuntime(kit, store=STORE) as runtime:
        handle = runtime.start(plan=SLOW, key="k")
    gate.set()
    assert handle.result().state == "pending"
    runtime.close()
    with BlockingRuntime(kit, store=STORE) as runtime:
        assert runtime.start(plan=SLOW, key="k").id == handle.id
        until(lambda: runtime.get(handle.id).output == "done")


def test_a_repeat_gets_the_first_run_of_the_same_principal(kit, host):
    first = host.run(plan=ECHO, key="k")
    assert host.run(plan=ECHO, key="k") == first
    assert kit.calls == [("echo", 1)]
    others = [
        host.run(plan=ECHO, key="other"),
        host.run(plan=ECHO, key="k", principal="bo"),
        host.run(plan=ECHO, key="k", principal=Principal("bo", tenant="acme")),
    ]
    assert len({run.id for run in (first, *others)}) == len(host.runs()) == 4


def test_a_repeat_of_a_waiting_run_asks_nothing_again_and_goes_on_once_answered(kit, host):
    first = host.run(plan=plan(*RELEASE), key="k")
    assert host.run(plan=plan(*RELEASE), key="k") == first
    host.approve(first.requests[0].id, by="ann")
    assert host.run(plan=plan(*RELEASE), key="k").state == "succeeded"
    assert kit.names == ["build", "run_tests", "deploy"]


def test_a_key_is_refused_for_another_request(kit, host):
    host.run(plan=ECHO, key="k")
    for operation in (host.run, host.start):
        with pytest.raises(InputError) as refused:
            operation(plan=plan(step("a", "echo", value=2)), key="k")
        assert refused.value.code == "key_reused"
    for key in ("", 7):
        with pytest.raises(InputError, match="A key is text"):
            host.run(plan=ECHO, key=key)
    assert kit.calls == [("echo", 1)]


def test_a_key_gives_the_id_that_the_service_has_always_given(kit, site, host):
    served = site.admin.ok("POST", "runs", {"plan": ECHO}, headers={"Idempotency-Key": "nightly"})
    assert served["id"] == "6c592c0ea24a56ba"
    assert host.run(plan=ECHO, key="nightly", principal="admin").id == served["id"]
    assert kit.calls == [("echo", 1)]


def test_repeats_that_race_in_one_process_share_one_run(kit, gate):
    async def use(runtime):
        async with Runtime(kit, store=STORE) as other:

            async def started(runtime):
                return await (await runtime.start(plan=SLOW, key="k")).result()

            asyncio.get_running_loop().call_later(0.3, gate.set)
            both = [runtime, other] * 2
            return await asyncio.gather(*(it.run(plan=SLOW, key="k") for it in both), *map(started, both))

    runs = with_runtime(kit, use)
    assert {(run.id, run.output) for run in runs} == {(runs[0].id, "done")}
    assert kit.names == ["slow"]


RACER = """
import os, sys
from planrail import BlockingRuntime, tool

@tool(risk="medium")
def charge(n: int) -> int:
    with open("ledger", "a") as file:
        print(n, file=file)
    return os.getpid()

with BlockingRuntime([charge], store=sys.argv[1]) as runtime:
    print(flush=True)
    input()
    for n in range(20):
        plan = {"steps": [{"id": "a", "tool": "charge", "arguments": {"n": n}}], "output": "${a}"}
        run = runtime.run(plan=plan, key=f"charge {n}")
        print(run.id, run.state, run.output)
"""


def test_repeats_that_race_in_several_processes_share_one_run(host):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    racers = [subprocess.Popen([sys.executable, "-c", RACER, STORE], text=True, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    first, second, third = [finish(racer) for racer in racers]
    assert first == second == third
    assert (first.out.count("succeeded"), first.err, len(host.runs())) == (20, "", 20)
    assert Path("ledger").read_text().split() == [str(n) for n in range(20)]


class Database(list):
    def __repr__(self):
        return "the-databases-password"


def test_deps_reach_tools_and_hooks_and_are_never_stored():
    def undo(result, context: StepContext):
        context.deps.append("undo")

    def look(context: StepContext):
        context.deps.append("reconcile")
        return Happened()

    @tool(risk="low")
    async def read(context: StepContext) -> bool:
        return context.deps is first

    @tool(risk="high", compensate=undo, reconcile=look)
    def write(context: StepContext) -> None:
        context.deps.append("write")
        raise ConnectionError

    first, second, third = Database(), Database(), Database()
    host = Host([read, write])
    run = host.run(plan=plan(step("r", "read"), step("w", "write", depends_on=["r"])), deps=first)
    host.approve(run.requests[0].id, by="ann")
    assert host.resume(run.id, deps=second).steps["r"].result is True
    assert host.rollback(run.id, deps=third).open_risks == []
    assert (first, second, third) == ([], ["write", "reconcile"], ["undo"])
    assert b"password" not in everything_stored()


def test_a_tool_that_fails_for_want_of_deps_says_so():
    @tool(risk="high")
    def write(context: StepContext) -> None:
        context.deps.append("write")

    @tool(risk="low")
    def broken(context: StepContext) -> int:
        return len(context.conversation)

    host, database = Host([write, broken]), Database()
    run = host.run(plan=plan(step("w", "write")), deps=database)
    host.approve(run.requests[0].id, by="ann")
    (request,) = host.resume(run.id).requests
    assert "context.deps is None" in request.message
    host.resolve(request.id, happened=False)
    assert (host.resume(run.id, deps=database).state, database) == ("succeeded", ["write"])
    assert "context.deps" not in host.run(plan=plan(step("b", "broken"))).steps["b"].error


def test_each_run_has_its_own_deps_and_a_handle_keeps_them():
    @tool(risk="high")
    def whose(context: StepContext) -> str:
        return str(context.deps)

    with BlockingRuntime([whose], store=STORE) as runtime:
        document = plan(step("a", "whose"), output="${a}")
        handles = [runtime.start(plan=document, **given) for given in ({"deps": "one"}, {"deps": "two"}, {})]
        for handle in handles:
            runtime.approve(handle.result().requests[0].id, by="ann")
        assert [handle.result().output for handle in handles] == ["one", "two", "None"]


def test_replay_calls_no_tool(kit, host):
    run = host.run(plan=ECHO)
    assert Host().replay(run.id) == {"identical": True, "turns": len(history(run.id).turns)}
    assert kit.calls == [("echo", 1)]
