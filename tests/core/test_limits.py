"""Rule 9: every run stops."""

import asyncio
import itertools
import time

import pytest
from support import FINISH, Host, Script, call, patch, plan, propose, step

from planrail import tool


def run_with(kit, *decisions, **budget):
    return Host(kit, planner=Script(*decisions), budget=budget).run("A test goal")


def endless(make):
    numbers = itertools.count()
    return lambda context: make(next(numbers))


def spending(context):
    context.meter.charge(60, 0, 0.6)
    return call("echo", value=len(context.steps))


OPEN = endless(lambda n: propose({"id": f"open{n}", "goal": "Go deeper"}))


@pytest.mark.parametrize(
    ("limit", "value", "decision", "calls"),
    [
        ("max_steps", 4, endless(lambda n: call("echo", value=n)), 4),
        ("max_decisions", 5, endless(lambda n: call("echo", value=n)), 5),
        ("max_replans", 1, endless(lambda n: propose(step("a", "fail", message=str(n)))), 2),
        ("max_replans", 2, endless(lambda n: propose(step("a", f"invented{n}"))), 0),
        ("max_failures", 2, endless(lambda n: call("fail", message=str(n))), 2),
        ("max_candidates", 2, endless(lambda n: propose(step("a", "fail", message=str(n)))), 2),
        ("max_depth", 2, OPEN, 0),
        ("max_tokens", 150, spending, 2),
        ("max_cost", 1.5, spending, 2),
    ],
)
def test_each_limit_is_hard(kit, limit, value, decision, calls):
    run = run_with(kit, decision, **{limit: value})
    assert (run.reason, limit in run.detail, len(kit.calls)) == ("budget_exhausted", True, calls)


def test_items_and_retries_count_as_steps_and_estimates_as_cost(kit):
    each = step("list", "echo", value=[1, 2, 3, 4]), step("each", "note", text="${item}", for_each="${list}")
    assert (Host(kit, budget={"max_steps": 3}).steps(*each).reason, sorted(kit.of("note"))) == (
        "budget_exhausted",
        [1, 2],
    )
    kit.change("note", cost=0.1)
    assert Host(kit, budget={"max_cost": 0.3}).steps(*each).usage["cost"] == 0.3
    kit.change("fail", retries=9)
    assert Host(kit, budget={"max_steps": 2}).steps(step("a", "fail")).steps["a"].attempts == 2


def test_a_plan_over_budget_does_not_start(kit):
    assert (Host(kit, budget={"max_steps": 1}).steps(step("a", "echo"), step("b", "echo")).reason, kit.calls) == (
        "budget_exhausted",
        [],
    )


def test_time_runs_out_on_a_call_or_a_planner_that_hangs(kit):
    async def hang(context=None) -> None:
        await asyncio.Event().wait()

    kit.add(tool(risk="low")(hang))
    run = Host(kit, budget={"max_seconds": 0.2}).steps(step("a", "hang"))
    assert (run.reason, run.steps["a"].state) == ("budget_exhausted", "cancelled")
    assert run_with(kit, hang, max_seconds=0.05).reason == "budget_exhausted"


def test_waiting_for_a_person_is_not_counted(kit, monkeypatch):
    host = Host(kit, budget={"max_seconds": 600})
    run = host.steps(step("a", "mail", to="x"))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    assert host.approved(run).state == "succeeded"


def test_a_person_can_raise_an_exhausted_limit_or_decline_to(kit):
    host = Host(kit, budget={"max_steps": 2, "on_exhausted": "ask"})
    steps = step("list", "echo", value=list(range(9))), step("each", "note", text="${item}", for_each="${list}")
    run = host.steps(*steps)
    assert (run.requests[0].kind, run.requests[0].arguments, len(kit.calls)) == ("review", {"max_steps": 4}, 2)
    run = host.approved(host.approved(run), edits={"max_steps": "5"})
    host.reject(run.requests[0].id, by="ann")
    assert (host.resume(run.id).reason, len(kit.calls)) == ("budget_exhausted", 5)
    assert host.approved(host.steps(*(step(id, "echo") for id in "abc"))).state == "succeeded"


def test_a_cycle_of_calls_stops_but_changing_results_go_on(kit):
    a, b = call("echo", value="a"), call("echo", value="b")
    assert (run_with(kit, a, b, a, b, a, b, FINISH).reason, len(kit.calls)) == ("loop_detected", 4)
    kit.add(tool(name="tick", risk="low")(endless(lambda n: n)))
    assert run_with(kit, *[call("tick", context=0)] * 6, FINISH).state == "succeeded"


def test_equal_calls_written_in_one_plan_are_no_loop(kit):
    assert run_with(kit, propose(*(step(id, "echo") for id in "abcd")), FINISH).state == "succeeded"


def test_a_failed_plan_proposed_again_under_other_names_is_a_loop(kit):
    first = propose(step("a", "echo", value="x"), step("b", "fail", message="${a}"))
    second = propose(step("two", "fail", message="${one}", description="Try again"), step("one", "echo", value="x"))
    assert (run_with(kit, first, second).reason, kit.names) == ("loop_detected", ["echo", "fail"])


def test_extending_a_healthy_plan_is_no_replan(kit):
    run = run_with(kit, *(patch(step(f"s{n}", "echo", value=n)) for n in range(6)), FINISH, max_replans=0)
    assert (run.state, run.usage["replans"]) == ("succeeded", 0)


def test_a_stopped_run_says_what_was_done_found_and_left_open(kit):
    stop = {
        "decision": "finish",
        "status": "insufficient_evidence",
        "reason_summary": "No cause found.",
        "output": {"saw": "${look}"},
    }
    planner = Script(stop)
    run = Host(kit, planner=planner).run(
        plan=plan(step("look", "echo", value="disk is fine"), step("room", "book", room="a"))
    )
    assert (run.reason, run.detail, run.output) == ("insufficient_evidence", "No cause found.", {"saw": "disk is fine"})
    assert (run.facts, run.open_risks) == (["booked(a)"], ['"room" (book) took effect, and was not undone'])


def test_amending_a_limit_answers_its_review(kit):
    host = Host(kit, budget={"max_steps": 1, "on_exhausted": "ask"})
    run = host.steps(step("a", "echo", value=1), step("b", "echo", value=2))
    host.amend(run.id, budget={"max_steps": 10})
    assert host.resume(run.id).state == "succeeded"


def test_a_limit_that_the_configuration_tightens_holds_against_an_amendment(kit):
    notes = [step(f"n{n}", "note", text=n, depends_on=["pay"]) for n in range(5)]
    host = Host(kit, budget={"max_steps": 100})
    run = host.steps(step("pay", "refund", amount=1), *notes)
    host.amend(run.id, budget={"max_steps": 50})
    host.resume(run.id)
    assert Host(kit, budget={"max_steps": 3}).approved(run).reason == "budget_exhausted"
    assert len(kit.calls) <= 3
