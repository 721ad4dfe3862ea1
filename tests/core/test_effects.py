"""Rule 5: an effect is never repeated blindly. Rule 8: undoing is explicit."""

import threading
from pathlib import Path

import pytest
from support import FINISH, Host, Script, call, history, plan, states, step, until

from planrail import Happened, Refused, StepContext, ToolFailed, tool


def paying(kit, *, fails=1, **options):
    """A tool that takes effect, and loses its first replies."""

    @kit.add
    @tool(risk="medium", **options)
    def pay(order: str, amount: int, context: StepContext) -> str:
        kit.calls.append(("pay", context.idempotency_key))
        if len(kit.of("pay")) <= fails:
            raise ConnectionError("reset")
        return "receipt"

    return step("pay", "pay", order="o1", amount=5)


def test_the_intent_is_on_disk_before_the_call_starts():
    @tool(risk="medium")
    def act(context: StepContext) -> list[str]:
        return [call.intent.tool for call in history(context.run_id).state().calls.running.values()]

    assert Host([act]).steps(step("a", "act")).steps["a"].result == ["act"]


def test_an_unknown_call_waits_for_a_person_and_blocks_equal_calls(kit, host):
    pay = paying(kit, retries=5)
    run = host.steps(
        pay,
        step("wait", "note", text=""),
        step("more", "note", text="2", after="wait"),
        {**pay, "id": "twin", "after": ["more"]},
        step("use", "echo", value="${pay}"),
    )
    run = host.resume(run.id)
    [request] = run.requests
    assert (request.kind, states(run)["twin"], len(kit.of("pay"))) == ("unknown_outcome", "pending", 1)
    for result, expected in ((None, "need the call's result"), (7, "does not fit")):
        with pytest.raises(Refused, match=expected):
            host.resolve(request.id, happened=True, result=result)
    host.resolve(request.id, happened=True, result="by hand")
    assert host.resume(run.id).steps["use"].result == "by hand"


def test_did_not_happen_calls_again_with_the_same_key_and_the_same_approval(kit, host):
    pay = paying(kit)
    kit.change("pay", risk="high")
    run = host.approved(host.steps(pay))
    host.resolve(run.requests[0].id, happened=False)
    assert host.resume(run.id).state == "succeeded"
    assert (len(kit.of("pay")), len(set(kit.of("pay")))) == (2, 1)


def cannot_tell(**_):
    raise OSError("the bank is down")


@pytest.mark.parametrize(
    ("reconcile", "state", "result", "calls"),
    [
        (lambda **_: "found", "succeeded", "found", 1),
        (lambda **_: Happened("found"), "succeeded", "found", 1),
        (lambda **_: None, "succeeded", "receipt", 2),
        (lambda **_: False, "unknown", None, 1),
        (cannot_tell, "unknown", None, 1),
    ],
)
def test_reconcile_settles_what_it_can(kit, host, reconcile, state, result, calls):
    status = host.steps(paying(kit, reconcile=reconcile)).steps["pay"]
    assert (status.state, status.result, len(kit.of("pay"))) == (state, result, calls)


def test_a_reconcile_that_can_tell_later_closes_the_request(kit, host):
    run = host.steps(paying(kit, reconcile=cannot_tell))
    assert "the bank is down" in run.requests[0].message
    kit.change("pay", reconcile=lambda **_: "found")
    assert host.resume(run.id).state == "succeeded"


def test_a_call_that_never_happens_is_not_tried_for_ever(kit, host):
    run = host.steps(paying(kit, fails=99, reconcile=lambda **_: None))
    assert (run.reason, len(kit.of("pay"))) == ("loop_detected", 3)


def test_a_thread_that_outlasts_its_time_out_is_not_reconciled_or_repeated_and_reports_late(kit, host, monkeypatch):
    monkeypatch.setattr("planrail.runtime.local.tool_executor.GRACE", 0.05)
    release = threading.Event()

    @kit.add
    @tool(risk="medium", timeout=0.02, reconcile=lambda: kit.calls.append(("reconcile", None)))
    def slow() -> str:
        release.wait(30)
        kit.calls.append(("slow", None))
        return "late"

    run = host.resume(host.steps(step("a", "slow"), output="${a}").id)
    assert ("may still be running" in run.requests[0].message, kit.calls) == (True, [])
    with pytest.raises(Refused, match="may yet take effect"):
        host.resolve(run.requests[0].id, happened=False)
    release.set()
    until(lambda: not host.get(run.id).requests)
    assert (host.resume(run.id).output, kit.names) == ("late", ["slow"])


def test_a_once_key_allows_one_effect_across_runs(kit, host):
    pay = paying(kit, once="pay:{order}")
    first = host.steps(pay)
    assert "whose outcome is unknown" in host.steps(pay).detail
    host.resolve(first.requests[0].id, happened=True, result="receipt 1")
    host.resume(first.id)
    assert host.steps(pay).steps["pay"].result == "receipt 1"
    assert "with other arguments" in host.steps(step("pay", "pay", order="o1", amount=6)).detail
    assert len(kit.of("pay")) == 1


def test_a_once_key_is_free_again_after_a_clean_failure_or_an_undo(kit, host):
    kit.change("book", once="room:{room}")
    kit.change("fail", risk="medium", once="room:{message}")
    host.steps(step("a", "fail", message="a"))
    host.rollback(host.steps(step("a", "book", room="a")).id)
    host.steps(step("a", "book", room="a"), step("b", "book", room="a"))
    assert kit.names == ["fail", "book", "unbook", "book"]


def test_a_planner_that_asks_for_the_same_effect_again_gets_the_first_result(kit):
    run = Host(kit, planner=Script(call("note", text="x"), call("note", text="x"), FINISH)).run("Note x")
    assert (run.state, kit.names) == ("succeeded", ["note"])


def test_compensation_undoes_everything_that_took_effect_in_reverse(host, kit):
    run = host.steps(
        step("rooms", "book", room="${item}", for_each=["a", "b"], max_parallel=1),
        step("n", "note", text="x", after="rooms"),
        step("c", "book", room="c", after="n", success_criteria=["false"]),
        on_failure="compensate",
    )
    assert kit.of("unbook") == ["c", "b", "a"]
    assert (run.reason, run.facts, states(run)) == (
        "step_failed",
        [],
        {"rooms": "compensated", "n": "succeeded", "c": "compensated"},
    )
    assert run.open_risks == ['"n" (note) took effect, and was not undone']


@pytest.mark.parametrize(
    ("answer", "undone"), [("approve", ["b", "b", "a"]), ("by hand", ["b", "a"]), ("reject", ["b"])]
)
def test_a_failed_compensation_opens_a_request(kit, host, answer, undone):
    def unbook(result, room):
        kit.calls.append(("unbook", room))
        if len(kit.of("unbook")) == 1:
            raise ToolFailed("the desk is closed")

    kit.change("book", compensate=unbook)
    run = host.steps(
        step("a", "book", room="a"),
        step("b", "book", room="b", after="a"),
        step("c", "fail", depends_on="b"),
        on_failure="compensate",
    )
    [request] = run.requests
    assert (run.state, "the desk is closed" in request.message) == ("waiting_human", True)
    host.resolve(request.id, happened=True) if answer == "by hand" else getattr(host, answer)(request.id, by="ann")
    assert (host.resume(run.id).reason, kit.of("unbook")) == ("step_failed", undone)


def test_cancelling_is_not_undoing_but_rollback_is(host, kit):
    run = host.steps(step("a", "book", room="a"), step("m", "mail", to="x", after="a"), on_failure="compensate")
    with pytest.raises(Refused, match="has not ended"):
        host.rollback(run.id)
    run = Host().cancel(run.id)
    assert (run.reason, run.requests, states(run), kit.of("unbook")) == (
        "cancelled",
        [],
        {"a": "succeeded", "m": "cancelled"},
        [],
    )
    host.rollback(run.id)
    run = host.rollback(run.id)
    assert (run.state, run.reason, states(run)["a"], kit.of("unbook")) == ("failed", "cancelled", "compensated", ["a"])


def test_file_writes_keep_a_diff_and_roll_back_with_no_hook(host):
    run = host.steps(
        step("a", "write", path="app.txt", text="v2"),
        step("b", "write", path="app.txt", text="v3", after="a"),
        step("c", "write", path="new", text="n"),
    )
    assert run.steps["a"].diff.splitlines()[-2:] == ["-v1", "+v2"]
    run = host.rollback(run.id)
    assert (run.state, run.open_risks, Path("app.txt").read_text(), Path("new").exists()) == (
        "succeeded",
        [],
        "v1",
        False,
    )


def test_a_whole_folder_rolls_back():
    Path("site/old").mkdir(parents=True)
    Path("site/old/logo").write_bytes(b"\xff\x00")
    Path("site/old/logo").chmod(0o755)
    Path("site/link").symlink_to("old/logo")

    @tool(risk="medium", writes=["file:site"])
    def rebuild() -> None:
        Path("site/old").rename("site/new")
        Path("site/link").unlink()

    host = Host([rebuild])
    host.rollback(host.steps(step("a", "rebuild")).id)
    assert sorted(map(str, Path("site").rglob("*"))) == ["site/link", "site/old", "site/old/logo"]
    assert (Path("site/link").read_bytes(), Path("site/link").stat().st_mode & 0o777) == (b"\xff\x00", 0o755)


def test_rollback_never_overwrites_someone_elses_change(host):
    run = host.run(plan=plan(step("a", "write", path="app.txt", text="v2")))
    Path("app.txt").write_text("theirs")
    assert "has changed since" in host.rollback(run.id).requests[0].message
    assert Path("app.txt").read_text() == "theirs"
