"""Rule 3: an approval covers one call. Rule 4: stale work is redone."""

import subprocess
import time
from pathlib import Path

import pytest
from kit import RELEASE
from support import FINISH, Host, Script, call, patch, plan, propose, states, step

from planrail import InputError, Principal, Refused, resource, tool


def test_a_request_shows_the_exact_call_and_where_it_came_from(host):
    [request] = host.steps(*RELEASE).requests
    assert (request.kind, request.tool, request.arguments) == (
        "approval",
        "deploy",
        {"service": "api", "digest": "d-v1"},
    )
    assert request.sources == {"service": "the plan", "digest": "build.digest"}


def test_parallel_requests_each_obey_only_their_own_answer(host, kit):
    run = host.steps(*(step(name, "mail", to=name) for name in "abc"))
    a, b, c = (request.id for request in run.requests)
    host.reject(b, by="ann", comment="not him")
    assert states(host.resume(run.id)) == {"a": "waiting_human", "b": "failed", "c": "waiting_human"}
    host.approve(c, by="ann")
    host.resume(run.id)
    host.approve(a, by="bo")
    run = host.resume(run.id)
    assert (kit.of("mail"), run.reason, run.detail) == (["c", "a"], "rejected", 'Step "b": ann rejected it: not him.')


def test_an_approval_works_once_and_names_its_approver(host, kit):
    run = host.steps(step("a", "mail", to="x"), step("b", "mail", to="x", after="a"))
    first = run.requests[0].id
    run = host.approved(run)
    assert (kit.of("mail"), run.requests[0].step) == (["x"], "b")
    for answer in (host.approve, host.reject):
        with pytest.raises(Refused, match=r"already approved and used \(ann\)"):
            answer(first, by="bo")


def test_answers_of_the_wrong_kind_or_to_nothing_are_refused(host):
    run = host.steps(step("a", "mail", to="x"))
    with pytest.raises(Refused, match="Use approve or reject"):
        host.answer(run.requests[0].id, "yes")
    for id, by, expected in (
        (run.id, "a", "not the id of a request"),
        (f"{run.id}-9", "a", "has no request"),
        (run.requests[0].id, " ", "name"),
    ):
        with pytest.raises(InputError, match=expected):
            host.approve(id, by=by)


def test_a_rejection_sticks_to_the_content_under_any_id(kit):
    planner = Script(
        propose(step("a", "mail", to="x", optional=True)), propose(step("b", "mail", to="x", body="")), FINISH
    )
    host = Host(kit, planner=planner)
    run = host.run("Mail x")
    host.reject(run.requests[0].id, by="ann")
    run = host.resume(run.id)
    assert (run.reason, run.requests, host.resume(run.id).reason, kit.calls) == ("rejected", [], "rejected", [])


def test_an_edit_is_checked_again_and_the_planner_sees_it(kit):
    planner = Script(propose(step("r", "refund", amount=30)), FINISH)
    host = Host(
        kit, planner=planner, policy={"rules": [{"tool": "refund", "when": "arguments.amount > 500", "effect": "deny"}]}
    )
    run = host.run("Refund 30")
    for edits, expected in (
        ({"amount": "lots"}, "not of type"),
        ({"amount": "501"}, "denied: rule 1"),
        ({"amuont": 1}, "Did you mean"),
    ):
        with pytest.raises(Refused, match=expected):
            host.approve(run.requests[0].id, by="ann", edits=edits)
    assert host.approved(run, edits={"amount": "25"}).state == "succeeded"
    assert (kit.of("refund"), planner.contexts[-1].steps["r"].arguments) == ([25], {"amount": 25})


def test_a_critical_step_needs_two_others_who_both_saw_the_same_call(host, kit):
    run = host.run(plan=plan(step("d", "drop", table="a")), principal="rae")
    first = run.requests[0].id
    with pytest.raises(Refused, match="started this run"):
        host.approve(first, by=" Rae")
    host.approve(first, by="ann")
    with pytest.raises(Refused, match="already approved"):
        host.approve(first, by="ANN")
    run = host.approved(run, by="bo", edits={"table": "b"})
    [second] = run.requests
    assert (second.id != first, second.approved_by, second.changes, kit.calls) == (True, ["bo"], ['table was "a"'], [])
    host.approved(run, by="ann")
    assert kit.calls == [("drop", "b")]


def test_every_role_that_a_rule_names_must_approve(kit):
    rules = [{"tool": "note", "effect": "require_approval", "role": role} for role in ("ops", "legal")]
    host = Host(kit, policy={"rules": rules, "people": {"ann": {"roles": ["ops"]}}})
    run = host.steps(step("a", "note", text="x"))
    with pytest.raises(Refused, match="bo lacks the role ops or legal"):
        host.approve(run.requests[0].id, by="bo")
    assert host.approved(run, by="ann").state == "waiting_human"
    assert host.approved(run, by=Principal("cy", roles=["legal"])).state == "succeeded"


@pytest.mark.parametrize("approved_in_time", [False, True])
def test_requests_and_approvals_expire(kit, monkeypatch, approved_in_time):
    host = Host(kit, policy={"approval_ttl": 100})
    run = host.steps(step("a", "mail", to="x"))
    old = run.requests[0].id
    if approved_in_time:
        host.approve(old, by="ann")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 101)
    with pytest.raises(Refused):
        host.approve(old, by="ann")
    run = host.resume(run.id)
    assert (kit.calls, run.requests[0].changes) == (
        [],
        [f"the call is the same; request {old} is void: it has expired"],
    )
    assert host.approved(run).state == "succeeded"


def test_a_new_tool_version_or_a_tighter_policy_voids_an_approval(host, kit):
    run = host.steps(step("a", "mail", to="x"))
    host.approve(run.requests[0].id, by="ann")
    kit.change("mail", version="2")
    run = host.resume(run.id)
    assert run.requests[0].changes == ["the tool was mail version 1"]
    host.approve(run.requests[0].id, by="ann")
    assert (Host(kit, policy={"max_risk": "low"}).resume(run.id).reason, kit.calls) == ("denied", [])


def test_a_change_after_approval_redoes_the_work_and_says_what_changed(host, kit):
    run = host.steps(*RELEASE, step("aside", "echo"))
    host.approve(run.requests[0].id, by="ann")
    Path("app.txt").write_text("v2")
    run = host.resume(run.id)
    assert run.requests[0].changes == ["file:app.txt changed", 'digest was "d-v1"']
    assert (run.facts, kit.of("run_tests"), len(kit.of("echo"))) == (["tested(d-v2)"], ["d-v1", "d-v2"], 1)
    assert (host.approved(run).state, kit.of("deploy")) == ("succeeded", ["d-v2"])


def test_a_change_voids_the_approval_even_if_the_arguments_stay(host, kit):
    run = host.steps(RELEASE[0], step("m", "mail", to="x", depends_on="build"))
    Path("app.txt").write_text("v2")
    assert (host.approved(run).requests[0].changes, kit.of("mail")) == (["file:app.txt changed"], [])


def test_saving_equal_bytes_and_the_runs_own_writes_are_not_changes(host, kit):
    run = host.steps(
        RELEASE[0], step("w", "write", path="app.txt", text="v2", after="build"), step("m", "mail", to="x", after="w")
    )
    Path("app.txt").write_text("v2")
    assert (host.approved(run).state, kit.names) == ("succeeded", ["build", "write", "mail"])


def test_a_folder_that_holds_the_store_is_not_changed_by_it_nor_by_own_writes_inside(kit):
    kit.add(tool(name="scan", risk="low", reads=["file:."])(lambda: kit.calls.append(("scan", None))))
    host = Host(kit)
    writes = step("w", "write", path="${item}", text="", for_each=["a", "b", "c"], after="scan")
    run = host.approved(host.steps(step("scan", "scan"), writes, step("m", "mail", to="x", after="w")))
    assert (run.state, kit.names.count("scan")) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("answer", "noted", "state"),
    [("keep", ["d-v1"], "succeeded"), ("redo", ["d-v1", "d-v2"], "succeeded"), (None, ["d-v1"], "failed")],
)
def test_a_stale_effect_goes_to_a_person(host, kit, answer, noted, state):
    run = host.steps(RELEASE[0], step("n", "note", text="${build.digest}"), step("m", "mail", to="x", depends_on="n"))
    Path("app.txt").write_text("v2")
    run = host.approved(run)
    [review] = run.requests
    assert (review.kind, review.step, kit.of("note")) == ("review", "n", ["d-v1"])
    host.answer(review.id, answer) if answer else host.reject(review.id, by="ann")
    run = host.resume(run.id)
    run = host.approved(run) if run.requests else run
    assert (run.state, kit.of("note")) == (state, noted)


def test_a_custom_resource_and_one_that_never_settles(kit):
    versions = iter([1, 2, 2])
    kit.add(tool(name="query", risk="low", reads=["table:t"])(lambda: kit.calls.append(("query", None))))
    steps = step("q", "query"), step("n", "note", text="x", after="q")
    assert Host([*kit, resource("table")(lambda name: next(versions, 2))]).steps(*steps).state == "succeeded"
    assert kit.names == ["query", "query", "note"]
    run = Host([*kit, resource("table")(lambda name: time.perf_counter_ns())]).steps(*steps)
    assert (run.reason, kit.names.count("note")) == ("loop_detected", 1)


def test_a_version_that_cannot_be_read_stops_the_call(kit):
    kit.change("note", reads=["table:t"])
    run = Host([*kit, resource("table")(lambda name: 1 / 0)]).steps(step("n", "note", text="x"))
    assert (kit.calls, "The version of table:t could not be had" in run.requests[0].message) == ([], True)


@pytest.mark.parametrize(
    ("name", "change", "stale"),
    [
        ("git:.", "edit", True),
        ("git:.", "untracked", True),
        ("git:.", "commit", True),
        ("git:.", None, False),
        ("git:.#HEAD", "edit", False),
        ("git:.#HEAD", "commit", True),
    ],
)
def test_git_versions(kit, name, change, stale):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], check=True, capture_output=True
        )

    git("init")
    git("add", "app.txt")
    git("commit", "-m", "one")
    kit.change("echo", reads=[name])
    host = Host(kit)
    run = host.steps(step("look", "echo"), step("m", "mail", to="x", after="look"))
    if change == "commit":
        git("commit", "--allow-empty", "-m", "two")
    elif change:
        Path("app.txt" if change == "edit" else "new.txt").write_text("v2")
    assert host.approved(run).state == ("waiting_human" if stale else "succeeded")


def test_a_plan_approval_comes_first_and_covers_only_the_calls_that_it_showed(kit):
    host = Host(kit, policy={"approve_plans": True})
    run = host.steps(*RELEASE, step("m", "mail", to="x"), step("d", "drop", table="t"))
    assert ([request.kind for request in run.requests], kit.calls) == (["plan_approval"], [])
    run = host.approved(run)
    assert (kit.of("mail"), {request.step for request in run.requests}) == (["x"], {"deploy", "d"})


def test_a_rejected_plan_runs_nothing(kit):
    host = Host(kit, policy={"approve_plans": True})
    run = host.steps(step("a", "echo"), step("b", "echo", after="a"))
    host.reject(run.requests[0].id, by="ann")
    assert (host.resume(run.id).reason, kit.calls) == ("rejected", [])


def test_a_revision_asks_again_only_if_it_adds_risk(kit):
    planner = Script(
        propose(step("a", "fail"), step("m", "mail", to="x", depends_on="a")),
        patch(step("a", "echo")),
        patch(step("n", "mail", to="y")),
        FINISH,
    )
    host = Host(kit, planner=planner, policy={"approve_plans": True})
    run = host.approved(host.run("Mail"))
    assert (kit.of("mail"), run.plan_version, run.requests[0].changes) == (["x"], 3, ['step "n" is new or changed'])
    assert (host.approved(run).state, kit.of("mail")) == ("succeeded", ["x", "y"])


def test_an_expired_plan_approval_is_asked_afresh(kit, monkeypatch):
    host = Host(kit, policy={"approve_plans": True})
    first = host.steps(step("a", "mail", to="ann"))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 90_000)
    run = host.resume(first.id)
    assert run.requests[0].id != first.requests[0].id
    assert host.approved(run).state == "succeeded"


def test_an_edit_that_breaks_a_precondition_leaves_the_request_open(host):
    run = host.steps(*RELEASE)
    with pytest.raises(Refused, match=r"needs tested\(typo\)"):
        host.approve(run.requests[0].id, by="ann", edits={"digest": "typo"})
    assert host.approved(run).state == "succeeded"


def test_a_planner_cannot_split_a_rejected_call_into_allowed_ones(kit):
    script = Script(propose(step("a", "refund", amount=39, optional=True)), call("refund", amount=20))
    rules = [{"tool": "refund", "when": "arguments.amount <= 20", "effect": "allow"}]
    host = Host(kit, planner=script, policy={"rules": rules})
    run = host.run("Refund")
    host.reject(run.requests[0].id, by="ann")
    assert ("rejected another call" in host.resume(run.id).requests[0].message, kit.calls) == (True, [])


def test_several_requests_are_answered_together_or_not_at_all(kit, host):
    run = host.steps(step("m", "mail", to="${item}", for_each=["a", "b", "c"]))
    first, second, third = (request.id for request in run.requests)
    host.reject(third, by="ann")
    with pytest.raises(Refused, match="rejected by ann"):
        host.approve([first, third], by="bo")
    with pytest.raises(InputError, match="cannot be answered together"):
        host.approve([first, second], by="bo", edits={"to": "x"})
    assert host.approve([first, second], by="bo").requests == []
    host.resume(run.id)
    assert sorted(kit.of("mail")) == ["a", "b"]


def test_the_requester_cannot_have_a_critical_call_made_again(kit):
    @kit.add
    @tool(risk="critical")
    def wire() -> None:
        kit.calls.append(("wire", None))
        raise ConnectionError

    host = Host(kit)
    run = host.approved(host.approved(host.run(plan=plan(step("w", "wire")), principal="zed")), by="bo")
    with pytest.raises(Refused, match="started this run"):
        host.resolve(run.requests[0].id, happened=False, by="Zed")
    assert kit.names == ["wire"]


def test_a_plan_approval_says_which_calls_will_ask_again(kit):
    steps = step("e", "echo", value=1), step("a", "refund", amount=1), step("b", "refund", amount="${e}")
    run = Host(kit, policy={"approve_plans": True}).steps(*steps, step("c", "drop", table="t"))
    assert {it["step"]: it["asks_again"] for it in run.requests[0].details["calls"]} == {
        "a": False,
        "b": True,
        "c": True,
    }


def test_a_value_that_a_planner_copied_is_traced_to_where_it_was_said(kit):
    script = Script({"decision": "clarify", "question": "Which body?"}, call("mail", to="2.2.2.2", body="hello"))
    host = Host(kit, planner=script)
    run = host.run("Tell them", inputs={"ip": "2.2.2.2"})
    host.answer(run.requests[0].id, "hello")
    assert host.resume(run.id).requests[0].sources == {"to": "the input ip", "body": "an answer"}
