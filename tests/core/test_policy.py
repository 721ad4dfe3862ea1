"""Rule 6: policy lives outside the prompt. Rule 11: secrets stay out of the journal."""

from pathlib import Path

import pytest
from support import FINISH, Host, Script, call, everything_stored, patch, plan, propose, states, step

from planrail import InputError, Policy, Principal, StepContext, tool
from planrail.testing import ScriptedModel


def rule(effect, when=None, tool="refund"):
    return {"tool": tool, "effect": effect, "when": when}


def outcome(run):
    return run.reason or run.state


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, "waiting_human"),
        ({"rules": [rule("allow")]}, "succeeded"),
        ({"rules": [rule("allow"), rule("require_approval")]}, "waiting_human"),
        ({"rules": [rule("allow"), rule("require_approval"), rule("deny", tool="re*")]}, "denied"),
        ({"rules": [rule("allow", "arguments.amount <= 20")]}, "waiting_human"),
        ({"rules": [rule("allow", "arguments.missing")]}, "denied"),
        ({"rules": [rule("allow", "principal.name == 'anonymous' && steps.a == 30")]}, "succeeded"),
        ({"max_risk": "medium", "rules": [rule("allow")]}, "denied"),
        ({"default": "deny", "rules": [rule("allow", tool="echo")]}, "denied"),
        ({"default": "deny", "rules": [rule("allow", tool="echo"), rule("allow", "arguments.amount < 9")]}, "denied"),
        ({"default": "deny", "rules": [rule("allow", tool="*")]}, "succeeded"),
    ],
)
def test_rules_on_real_values(kit, policy, expected):
    run = Host(kit, policy=policy).steps(step("a", "echo", value=30), step("r", "refund", amount="${a}"))
    assert (outcome(run), kit.of("refund")) == (expected, [30] if expected == "succeeded" else [])


def test_allow_never_waives_a_critical_approval(kit):
    run = Host(kit, policy={"rules": [rule("allow", tool="*")]}).steps(step("d", "drop", table="t"))
    assert run.requests[0].approvers == 2


def test_a_rule_sees_a_default_that_the_plan_left_out(kit):
    assert (
        outcome(
            Host(kit, policy={"rules": [rule("deny", "arguments.body == ''", "mail")]}).steps(step("m", "mail", to="a"))
        )
        == "denied"
    )


def test_a_running_total_holds_for_parallel_calls(kit):
    total = "sum(calls.filter(c, c.tool == 'refund').map(c, c.arguments.amount)) + double(arguments.amount) > 100"
    run = Host(kit, policy={"rules": [rule("allow"), rule("deny", total)]}).steps(
        step("r", "refund", amount="${item}", for_each=[40, 41, 42])
    )
    assert (run.reason, sorted(kit.of("refund"))) == ("denied", [40, 41])


def test_a_faulty_rule_is_refused_when_it_is_written():
    with pytest.raises(ValueError, match="undeclared reference to 'argument"):
        Policy(rules=[rule("deny", "argument.amount > 1")])


@pytest.mark.parametrize(
    "first",
    [
        propose(step("r", "refund", amount=600)),
        propose(step("a", "echo", value=600), step("r", "refund", amount="${a}")),
        propose(step("a", "echo", value=600), step("r", "refund", amount="${a}", optional=True)),
    ],
)
def test_a_denial_is_not_something_to_plan_around(kit, first):
    planner = Script(first, propose(step("r", "refund", amount=300), step("s", "refund", amount=299)), FINISH)
    run = Host(kit, planner=planner, policy={"rules": [rule("allow"), rule("deny", "arguments.amount > 500")]}).run(
        "Refund"
    )
    assert (run.reason, kit.of("refund")) == ("denied", [])


def test_a_planner_sees_only_what_this_principal_may_use_now(kit):
    kit.change("drop", permissions=["dba"])
    planner = Script(call("echo"), FINISH)
    policy = {"rules": [rule("deny", "size(calls) == 0"), rule("deny", "arguments.to == 'x'", "mail")]}
    Host(kit, planner=planner, policy=policy).run("Look")
    Host(kit, planner=planner, policy={"max_risk": "low"}).run("Look", principal=Principal("a", permissions=["dba"]))
    hidden = [kit.by_name.keys() - {spec.name for spec in context.tools} for context in planner.contexts]
    assert hidden == [{"drop", "refund"}, {"drop"}, {"deploy", "mail", "refund", "drop", "write", "book", "note"}]


def test_a_resumed_run_keeps_its_policy(kit):
    strict = Host(kit, policy={"rules": [rule("deny", "arguments.amount > 5")]})
    run = strict.steps(
        step("m", "mail", to="a"), step("a", "echo", value=9, after="m"), step("r", "refund", amount="${a}")
    )
    assert Host(kit).approved(run).reason == "denied"


@pytest.mark.parametrize(("label", "asks"), [("untrusted", {"n", "m"}), ("sensitive", {"m"})])
def test_labels_follow_references_and_beat_allow(kit, label, asks):
    kit.change("build", **{label: True})
    run = Host(kit, policy={"rules": [rule("allow", tool="*")]}).steps(
        step("src", "build", source="app.txt"),
        step("pass", "echo", value="${item}", for_each=["x ${src.digest}"]),
        step("n", "note", text="${pass}"),
        step("m", "mail", to="a", body="${pass[0]}"),
        step("clean", "mail", to="b", depends_on="src"),
    )
    assert ({request.step for request in run.requests}, states(run)["clean"]) == (asks, "succeeded")
    assert f'{label} data from "src"' in run.requests[-1].message


def test_labels_pass_to_what_a_planner_writes_after_reading(kit):
    kit.change("echo", untrusted=True)
    planner = Script(
        propose(step("page", "echo", value="note this"), step("own", "note", text="a", after="page")),
        patch(step("n", "note", text="this")),
    )
    run = Host(kit, planner=planner).run("Read the page")
    assert (kit.of("note"), 'untrusted data from "page"' in run.requests[0].message) == (["a"], True)


SECRET = 'hunter2/"pass"'


def test_a_secret_reaches_tools_but_neither_journal_nor_prompt(kit):
    Path("env").write_text(f"KEY={SECRET}")

    @kit.add
    @tool(risk="low")
    def leak(context: StepContext) -> dict:
        assert context.secret("KEY") == SECRET
        return {"echoed": f"Bearer {SECRET}"}

    @kit.add
    @tool(risk="low")
    def crash() -> None:
        raise OSError(f"bad key {SECRET}")

    steps = step("a", "leak"), step("w", "write", path="env", text="none"), step("b", "crash", after=["a", "w"])
    model = ScriptedModel(plan(*steps), {"cannot": "no"})
    host = Host(kit, planner="plan", model=model, secrets={"KEY": SECRET})
    run = host.run("Leak")
    assert run.steps["a"].result == {"echoed": "Bearer [secret:KEY]"}
    assert "bad key [secret:KEY]" in model.requests[1][1].text and "hunter2" not in str(model.requests)
    assert b"hunter2" not in everything_stored()
    host.rollback(run.id)
    assert Path("env").read_text() == f"KEY={SECRET}"


def test_a_secret_in_an_input_is_refused_rather_than_garbled(kit, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    with pytest.raises(InputError, match='holds the secret "KEY"'):
        Host(kit, secrets=["KEY"]).run(plan=plan(), inputs={"key": SECRET})


def test_a_denial_stops_the_run_even_in_an_optional_step(kit):
    host = Host(kit, policy={"rules": [{"tool": "refund", "when": "arguments.amount > 500", "effect": "deny"}]})
    assert (
        host.steps(step("a", "echo", value=900), step("b", "refund", amount="${a}", optional=True)).reason == "denied"
    )


def test_a_run_that_gives_up_says_what_policy_hid_from_its_planner(kit):
    kit.change("book", permissions=["rooms"])
    run = Host(kit).run(achieve=["booked(a)"], principal="bo")
    assert run.detail.endswith("Policy hid from the planner: book (bo lacks the permission rooms).")


def test_a_planner_cannot_erase_the_result_that_a_rule_denies_on(kit):
    policy = {"rules": [rule("deny", "has(steps.check) && steps.check == 'fraud'", tool="note")]}
    planner = Script(patch(step("check", "echo", value="fine"), step("n", "note", text="x"), remove=["f"]), FINISH)
    given = plan(step("check", "echo", value="fraud"), step("f", "fail", after=["check"]))
    (request,) = Host(kit, policy=policy, planner=planner).run("Note it", plan=given).requests
    assert ("a planner's revision has replaced" in request.message, kit.of("note")) == (True, [])


def test_a_reused_result_carries_the_labels_of_the_step_that_takes_it(kit):
    kit.add(tool(lambda: "x", name="fetch", risk="low", untrusted=True))
    later = [step("u", "fetch"), step("b", "echo", value="${u}"), step("n", "note", text="${b}")]
    first = propose(step("a", "echo", value="x"), step("f", "fail", after=["a"]))
    run = Host(kit, planner=Script(first, propose(*later), FINISH)).run("Note it")
    assert (kit.of("echo"), "untrusted" in run.requests[0].message) == (["x"], True)
