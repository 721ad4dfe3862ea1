"""Steps that wait, for some seconds or for an event."""

import asyncio
import time

import pytest
from support import FINISH, STORE, Host, Script, plan, propose, step

from planrail import InputError, Principal, Refused, Runtime

pytestmark = pytest.mark.any_store


def wait(id, event="ci", timeout=600, trusted=False, **fields):
    return {"id": id, "wait": {"event": event, "timeout": timeout, "trusted": trusted}, **fields}


def test_seconds_are_counted_from_the_first_driver(host, kit, monkeypatch):
    async def begin():
        async with Runtime(kit.tools, store=STORE) as runtime:
            handle = await runtime.start(
                plan=plan({"id": "w", "wait": {"seconds": 1000}}, step("n", "note", text=1, depends_on=["w"]))
            )
            return handle.id

    id, now = asyncio.run(begin()), time.time
    assert kit.calls == []
    monkeypatch.setattr(time, "time", lambda: now() + 1000)
    assert (host.resume(id).state, kit.of("note")) == ("succeeded", [1])


def test_an_event_reaches_each_run_that_waits_and_no_other(host):
    first, second = (host.steps(wait("w"), output="${w}") for _ in range(2))
    elsewhere = host.run(plan=plan(wait("w")), principal=Principal("bo", tenant="other"))
    assert host.signal("other", 0) == [] and sorted(host.signal("ci", {"ok": 1})) == sorted([first.id, second.id])
    later = host.steps(wait("w"))
    assert [host.resume(run.id).output for run in (first, second)] == [{"ok": 1}] * 2
    assert [host.resume(run.id).requests[0].kind for run in (elsewhere, later)] == ["event"] * 2


def test_an_early_event_is_kept_and_one_sent_twice_counts_once(host):
    steps = [
        step("m", "mail", to="a"),
        wait("one", depends_on=["m"]),
        wait("also", depends_on=["m"]),
        wait("two", depends_on=["one"]),
    ]
    run = host.steps(*steps, output=["${one}", "${also}", "${two}"])
    host.signal("ci", "first")
    host.signal("ci", "first")
    run = host.approved(run)
    assert [request.step for request in run.requests] == ["two"] and host.signal("ci", "first") == []
    host.signal("ci", "first", key="again")
    assert host.resume(run.id).output == ["first"] * 3


def test_each_round_takes_the_next_event(host):
    run = host.steps(wait("w", repeat={"next": "result == 'end' ? null : dyn(1)", "max": 9}), output="${w}")
    for data in ("a", "b", "end"):
        host.signal("ci", data)
    assert host.resume(run.id).output == ["a", "b", "end"]


def test_an_event_that_comes_too_late_does_not_count(host, kit, monkeypatch):
    run, now = Host(kit, policy={"approval_ttl": 1}).steps(wait("w")), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 599)
    assert Host(kit, policy={"approval_ttl": 2}).resume(run.id).state == "waiting_human"
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    host.signal("ci")
    assert "did not come within 600 s" in host.resume(run.id).detail


def test_a_wait_times_out_while_the_run_is_busy(host):
    run = host.steps(wait("w", timeout=0.01, optional=True), {"id": "s", "wait": {"seconds": 0.05}})
    assert (run.state, run.steps["w"].state) == ("succeeded", "failed")


@pytest.mark.parametrize(
    ("trusted", "by_a_planner", "noted"), [(False, False, []), (True, False, ["x"]), (True, True, [])]
)
def test_data_is_untrusted_unless_the_caller_says_otherwise(host, kit, trusted, by_a_planner, noted):
    steps = [wait("w", trusted=trusted), step("n", "note", text="${w}")]
    waiting = Host(kit, planner=Script(propose(*steps), FINISH)) if by_a_planner else host
    run = waiting.run("Go") if by_a_planner else waiting.steps(*steps)
    waiting.signal("ci", "x")
    waiting.resume(run.id)
    assert kit.of("note") == noted


def test_data_must_fit_and_a_retry_waits_for_other_data(host):
    run = host.steps(wait("w", returns={"type": "integer"}), output="${w}")
    host.signal("ci", "one")
    assert "breaks the schema" in host.resume(run.id).detail
    host.signal("ci", 1)
    assert host.retry(run.id).output == 1


def test_a_person_can_only_call_a_wait_off(host):
    (request,) = (run := host.steps(wait("w"))).requests
    with pytest.raises(Refused, match="waits for an event"):
        host.approve(request.id, by="ann")
    host.reject(request.id, by="ann")
    assert (host.resume(run.id).reason, host.signal("ci")) == ("rejected", [])


@pytest.mark.parametrize(
    ("name", "data"), [("", None), (5, None), ("ci", object()), ("ci", "x" * 2**20), ("ci", "hunter22")], ids=range(5)
)
def test_a_bad_event_is_refused(kit, name, data):
    with pytest.raises(InputError):
        Host(kit, secrets={"KEY": "hunter22"}).signal(name, data)


def test_each_item_remembers_the_event_that_it_has_taken(host):
    body = [wait("one"), wait("two", depends_on=["one"])]
    run = host.steps({"id": "each", "for_each": [1, 2], "steps": body, "output": "${two}"}, output="${each}")
    for data in ("first", "second"):
        host.signal("ci", data)
    assert host.resume(run.id).output == ["second", "second"]
