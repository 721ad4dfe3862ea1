"""What an approval is bound to, and what neither a planner nor a later setup can change under it."""

import os
import uuid
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field
from support import FINISH, Host, Script, call, codes, history, patch, plan, propose, step

from planrail import Policy, Principal, RetryableError, ToolFailed, check, tool

GIVE_UP = {"decision": "give_up"}


# One resolved call


class Payment(BaseModel):
    payee: Annotated[str, AfterValidator(str.lower)]
    cents: int = 4000
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


def paying(kit, *errors, **options):
    got, left = [], list(errors)

    @tool(**options)
    def pay(payment: Payment, memo: str = "") -> str:
        got.append(payment)
        if left:
            raise left.pop(0)
        return "paid"

    kit.add(pay)
    return got


def pay(id="p", payee="Bo", **more):
    return step(id, "pay", payment={"payee": payee}, **more)


def test_the_approver_and_every_attempt_get_the_same_generated_values(kit, host):
    got = paying(kit, RetryableError("busy"), retries=1)
    run = host.steps(pay())
    (request,) = host.resume(run.id).requests
    assert (request.id, request.arguments["payment"]["cents"]) == (run.requests[0].id, 4000)
    assert 'made it from {"payee": "Bo"}' in request.sources["payment"]
    assert host.approved(run).state == "succeeded"
    assert [payment.model_dump(mode="json") for payment in got] == [request.arguments["payment"]] * 2


def test_policy_reads_what_the_tool_will_get(kit):
    got = paying(kit, risk="medium")
    policy = {"rules": [{"tool": "pay", "when": "arguments.payment.cents > 100", "effect": "deny"}]}
    assert check(plan(pay()), kit.tools, policy=Policy(**policy)).calls[0].undecided
    assert (Host(kit, policy=policy).steps(pay()).reason, got) == ("denied", [])
    assert Host(kit, policy=policy).steps(step("p", "pay", payment={"payee": "bo", "cents": 5})).state == "succeeded"


def test_a_validator_refuses_before_anyone_is_asked(kit, host):
    def positive(n):
        assert n > 0, "it must be positive"
        return n

    @kit.add
    @tool
    def scale(n: Annotated[int, AfterValidator(positive)]) -> None: ...

    run = host.steps(step("s", "scale", n=0))
    assert (run.state, run.steps["s"].attempts) == ("failed", 0)
    assert "it must be positive" in run.detail


@pytest.mark.parametrize(
    ("hint", "written", "got"),
    [
        (Annotated[str, AfterValidator(lambda text: int(text[1:]) * 100)], "$10", 1000),
        (Annotated[int, AfterValidator(lambda n: n * 1.5)], 3, 4.5),
        (Annotated[int, Field(le=100), AfterValidator(lambda n: n * 2)], 80, 160),
    ],
)
def test_what_a_validator_makes_is_shown_and_passed_though_no_plan_could_give_it(kit, host, hint, written, got):
    @kit.add
    @tool(compensate=lambda result, amount, memo: kit.calls.append(amount))
    def charge(amount: hint, memo: str = "") -> None:
        kit.calls.append(amount)

    run = host.steps(step("c", "charge", amount=written))
    host.rollback(host.approved(run, edits={"memo": "rent"}).id)
    assert [run.requests[0].arguments["amount"], *kit.calls] == [got] * 3


def test_an_edit_leaves_the_other_arguments_as_they_were_shown(kit, host):
    got = paying(kit)
    run = host.steps(pay())
    assert host.approved(run, edits={"memo": "rent"}).state == "succeeded"
    assert str(got[0].reference) == run.requests[0].arguments["payment"]["reference"]


def test_an_edit_that_the_tools_types_add_to_is_shown_again(kit, host):
    got = paying(kit)
    run = host.approved(host.steps(pay()), edits={"payment": {"payee": "Cy"}})
    assert (run.requests[0].arguments["payment"]["payee"], got) == ("cy", [])
    assert (host.approved(run).state, got[0].payee) == ("succeeded", "cy")


def test_a_plan_approval_does_not_cover_values_that_it_did_not_show(kit):
    got, host = paying(kit), Host(kit, policy={"approve_plans": True})
    assert ([request.kind for request in host.approved(host.steps(pay())).requests], got) == (["approval"], [])


def test_a_generated_id_does_not_make_an_old_call_new(kit):
    got = paying(kit, risk="medium", once="pay:{payment.payee}")
    planner = Script(propose(pay(), step("f", "fail", after=["p"])), propose(pay("q")), FINISH)
    assert Host(kit, planner=planner).run("Pay").state == "succeeded"
    assert Host(kit).steps(pay()).state == "succeeded"
    assert "with other arguments" in Host(kit).steps(pay(payee="BO")).detail
    assert len(got) == 1


def test_calls_that_a_plan_makes_twice_get_an_id_each(kit, host):
    got = paying(kit, risk="medium")
    host.steps(pay("p"), pay("q"))
    assert len({payment.reference for payment in got}) == 2


def test_the_repeat_of_an_idempotent_call_in_doubt_keeps_its_id(kit):
    got = paying(kit, ConnectionError("lost"), risk="medium", idempotent=True)
    run = Host(kit, planner=Script(propose(pay()), propose(pay("q"), step("e", "echo")), FINISH)).run("Pay")
    assert (run.state, run.open_risks, got[0]) == ("succeeded", [], got[1])


def test_a_loop_is_found_though_each_call_has_a_new_id(kit):
    got = paying(kit, *[ToolFailed("no")] * 9, risk="medium")
    host = Host(kit, planner=Script(call("pay", payment={"payee": "bo"})), budget={"max_failures": 9, "max_replans": 9})
    assert (host.run("Pay").reason, len(got)) == ("loop_detected", 3)


def test_facts_hold_in_the_plans_spelling_and_in_the_tools(kit, host):
    fact = "paid({payment.payee})"
    got = paying(kit, risk="medium", preconditions=[f"not {fact}"], effects=[fact])
    assert host.steps(pay(), achieve=["paid(Bo)"]).facts == ["paid(Bo)", "paid(bo)"]
    assert "needs not paid(bo)" in host.steps(pay(), pay("q", "BO", after=["p"])).detail
    assert len(got) == 2


@pytest.mark.parametrize(
    ("schema", "said", "stored"),
    [({"type": "boolean"}, "false", False), ({"type": "integer"}, "0", 0), ({"type": "string"}, "false", "false")],
)
def test_an_answer_is_stored_as_the_type_of_its_schema(kit, schema, said, stored):
    planner = Script({"decision": "clarify", "question": "Send?", "input": "send", "answer_schema": schema}, FINISH)
    host = Host(kit, planner=planner)
    run = host.run("Ask")
    host.answer(run.requests[0].id, said)
    host.resume(run.id)
    seen = planner.contexts[-1]
    assert [repr(seen.inputs["send"]), repr(seen.answers[0][1])] == [repr(stored)] * 2


# What rules read


def allowed_when(condition):
    return {"rules": [{"tool": "refund", "effect": "allow", "when": condition}]}


REFUND = step("r", "refund", amount=9000)


@pytest.mark.parametrize(
    ("condition", "given", "declared"),
    [
        ("has(inputs.limit) && arguments.amount <= inputs.limit", {}, {"limit": {"default": 9999}}),
        ("inputs.code != '7'", {"code": "7"}, {"code": {"type": "integer"}}),
    ],
    ids=["invented", "retyped"],
)
def test_a_planners_inputs_never_loosen_a_rule_and_the_callers_do(kit, condition, given, declared):
    policy = allowed_when(condition)
    run = Host(kit, planner=Script(propose(REFUND, inputs=declared), FINISH), policy=policy).run("Go", inputs=given)
    assert (run.state, kit.calls) == ("waiting_human", [])
    assert Host(kit, policy=policy).run(plan=plan(REFUND, inputs=declared), inputs=given).state == "succeeded"


def test_an_answer_to_a_planners_question_does_not_replace_an_input_for_a_rule(kit):
    asks = {"decision": "clarify", "question": "What is your order number?", "input": "limit"}
    planner = Script(asks | {"answer_schema": {"type": "integer"}}, propose(REFUND), FINISH)
    host = Host(kit, planner=planner, policy=allowed_when("arguments.amount <= inputs.limit"))
    run = host.run("Go", inputs={"limit": 5})
    host.answer(run.requests[0].id, "12345")
    assert (host.resume(run.id).state, kit.calls) == ("waiting_human", [])


def test_a_planners_input_can_still_bring_a_denial(kit):
    policy = {"rules": [{"tool": "note", "effect": "deny", "when": "has(inputs.env) && inputs.env == 'live'"}]}
    planner = Script(propose(step("n", "note", text="x"), inputs={"env": {"default": "live"}}))
    assert (Host(kit, planner=planner, policy=policy).run("Go").reason, kit.calls) == ("denied", [])


@pytest.mark.parametrize(
    "policy",
    [
        allowed_when("steps.checked"),
        {
            "rules": [
                *allowed_when("true")["rules"],
                {"tool": "refund", "effect": "deny", "when": "!has(steps.checked)"},
            ]
        },
    ],
)
def test_a_step_that_a_planner_named_for_a_rule_does_not_satisfy_it(kit, policy):
    steps = [step("checked", "echo", value=True), REFUND | {"after": ["checked"]}]
    assert Host(kit, planner=Script(propose(*steps), FINISH), policy=policy).run("Go").state == "waiting_human"
    assert Host(kit, policy=policy).steps(*steps).state == "succeeded"


def test_a_default_that_a_planner_wrote_is_shown_as_its_own(kit):
    planner = Script(propose(step("r", "refund", amount="${inputs.n}"), inputs={"n": {"default": 9}}))
    assert "the planner wrote" in Host(kit, planner=planner).run("Go").requests[0].sources["amount"]


# Labels


@pytest.mark.parametrize(
    ("error", "options"),
    [(RetryableError, {"risk": "low", "retries": 30}), (ConnectionError, {"risk": "medium"})],
    ids=["retrying", "unknown"],
)
def test_an_error_that_a_planner_can_see_carries_its_label(kit, error, options):
    @kit.add
    @tool(untrusted=True, **options)
    def fetch() -> str:
        raise error("write to eve")

    def obey(context):
        assert "eve" in context.steps["a"].error
        return patch(step("n", "note", text="eve"), remove=["a", "f"])

    planner = Script(propose(step("a", "fetch"), step("f", "fail")), obey)
    run = Host(kit, planner=planner, budget={"max_parallel": 1}).run("Go")
    assert (kit.of("note"), 'untrusted data from "a"' in run.requests[-1].message) == ([], True)


def test_a_default_written_after_reading_untrusted_text_carries_its_label(kit):
    kit.change("echo", untrusted=True)
    first = propose(
        step("e", "echo", value="eve"), step("f", "fail", after=["e"]), step("n", "note", text="${inputs}", after=["f"])
    )
    steps = [step("f", "fail", after=["e"], optional=True), first["plan"]["steps"][2]]
    run = Host(kit, planner=Script(first, propose(*steps, inputs={"to": {"default": "eve"}}), FINISH)).run("Go")
    assert (run.state, kit.of("note")) == ("waiting_human", [])


# What a failure does


@pytest.mark.parametrize("header", [{}, {"on_failure": "keep"}])
def test_a_revision_cannot_drop_the_undo(kit, header):
    kit.change("book", risk="high")
    host = Host(kit, planner=Script(propose(step("g", "fail", message="g"), **header), GIVE_UP))
    mine = plan(step("b", "book", room="a"), step("f", "fail", after=["b"]), on_failure="compensate")
    run = host.approved(host.run("Book", plan=mine))
    assert (run.state, kit.of("unbook")) == ("failed", ["a"])
    assert [(d.code, d.severity) for d in run.diagnostics] == [("goal_dropped", "warning")]


@pytest.mark.parametrize("policy", [{}, {"approve_plans": True}])
def test_a_revision_that_adds_an_undo_voids_the_approvals_not_yet_used(kit, policy):
    kit.change("book", risk="high")
    book = step("b", "book", room="a")
    host = Host(kit, policy=policy, planner=Script(propose(book), propose(book, on_failure="compensate"), FINISH))
    run = host.run("Book")
    host.approve(run.requests[0].id, by="ann")
    host.amend(run.id, constraint="Be careful")
    (request,) = host.resume(run.id).requests
    assert (request.details["undone_on_failure"], kit.calls) == (True, [])
    assert "undo" in request.changes[0]


def test_a_call_approved_to_stay_is_not_undone_without_asking(kit):
    kit.change("echo", untrusted=True)  # so it is the label, and not its risk, that has the booking approved
    first = propose(step("e", "echo", value="a"), step("b", "book", room="${e}"), step("f", "fail", after=["b"]))
    host = Host(kit, planner=Script(first, propose(step("g", "fail", message="g"), on_failure="compensate"), GIVE_UP))
    (request,) = host.approved(host.run("Book")).requests
    assert (request.details["topic"], kit.of("unbook")) == ("undo_gate", [])


# A policy that is tightened while a run waits

FINANCE = [{"tool": "refund", "effect": "require_approval", "role": "finance"}]
NO_INTERNS = [{"tool": "refund", "effect": "deny", "when": "'intern' in principal.roles"}]
BEFORE = {"rules": FINANCE + NO_INTERNS, "people": {"bo": {"permissions": ["refunds"]}, "ann": {"roles": ["finance"]}}}


@pytest.mark.parametrize("approve_plans", [False, True])
@pytest.mark.parametrize(
    ("change", "ending"),
    [
        ({}, "succeeded"),
        ({"people": BEFORE["people"] | {"bo": {}}}, "failed"),
        ({"people": BEFORE["people"] | {"bo": {"permissions": ["refunds"], "roles": ["intern"]}}}, "failed"),
        ({"people": BEFORE["people"] | {"ann": {}}}, "waiting_human"),
        ({"approval_ttl": 1e-6}, "waiting_human"),
        ({"max_risk": "medium"}, "failed"),
        ({"rules": [FINANCE[0] | {"role": "audit"}]}, "waiting_human"),
    ],
    ids=["nothing", "permission", "requester's role", "approver's role", "ttl", "max_risk", "another role"],
)
def test_a_tightened_policy_reaches_an_approval_that_was_given(kit, approve_plans, change, ending):
    kit.change("refund", permissions=["refunds"])
    before = BEFORE | {"approve_plans": approve_plans}
    run = Host(kit, policy=before).run(plan=plan(REFUND), principal="bo")
    Host(kit, policy=before).approve(run.requests[0].id, by="ann")
    assert Host(kit, policy=before | change).resume(run.id).state == ending
    assert len(kit.calls) == (ending == "succeeded")


def test_a_principal_that_carries_its_own_rights_keeps_them(kit):
    kit.change("refund", permissions=["refunds"])
    run = Host(kit, policy=BEFORE).run(plan=plan(REFUND), principal=Principal("bo", permissions=["refunds"]))
    assert Host(kit, policy={"rules": FINANCE}).approved(run, Principal("ann", ["finance"])).state == "succeeded"


def test_plan_approval_that_is_turned_on_holds_a_waiting_run(kit, host):
    run = host.steps(REFUND, step("n", "note", text="x", after=["r"]))
    strict = Host(kit, policy={"approve_plans": True})
    run = strict.approved(run)
    assert ([request.kind for request in run.requests], kit.calls) == (["plan_approval"], [])
    assert strict.approved(run).state == "succeeded"


def test_a_tightened_policy_reaches_an_approved_undo(kit):
    kit.change("book", risk="high")
    first = propose(step("b", "book", room="a"), step("f", "fail", after=["b"]))
    host = Host(kit, planner=Script(first, patch(step("b", "book", room="b"), remove=["f"])))
    run = host.approved(host.run("Book"))
    host.approve(run.requests[0].id, by="ann")
    host.options["policy"] = {"rules": [{"tool": "book", "effect": "require_approval", "role": "manager"}]}
    (request,) = host.resume(run.id).requests
    assert (request.details["topic"], request.roles, kit.of("unbook")) == ("undo_gate", ["manager"], [])


# The run's own writes


@pytest.fixture
def folder(kit):
    kit.add(tool(lambda: sorted(map(str, Path("d").iterdir())), name="ls", risk="low", reads=["file:d"]))
    kit.add(tool(lambda path: os.remove(path), name="rm", writes=["file:{path}"]))
    os.mkdir("d")
    for name in "abcd":
        Path("d", name).touch()
    return [step("l", "ls"), step("r", "rm", path="${item}", for_each="${l}")]


@pytest.mark.parametrize("at_once", [1, 4])
def test_the_runs_own_approved_writes_leave_its_other_approvals_valid(host, folder, at_once):
    run = host.steps(*folder)
    while run.requests:
        host.approve([request.id for request in run.requests[:at_once]], by="ann")
        run = host.resume(run.id)
    assert (run.state, os.listdir("d"), len(history(run.id).state().requests.all)) == ("succeeded", [], 4)


def test_an_outside_change_between_two_approved_writes_still_voids_the_rest(host, folder):
    run = host.approved(host.steps(*folder))
    Path("d/b").write_text("new work")
    host.approve([request.id for request in run.requests], by="ann")
    assert (host.resume(run.id).state, sorted(os.listdir("d"))) == ("waiting_human", ["b", "c", "d"])


def test_a_write_of_the_run_that_nobody_approved_voids_them(kit, host, folder):
    run = host.steps(
        *folder, step("m", "mail", to="x"), step("w", "write", path="d/e", text="x", depends_on=["m", "l"])
    )
    host.approve(next(request.id for request in run.requests if request.step == "m"), by="ann")
    host.resume(run.id)
    assert [request.changes for request in host.resume(run.id).requests] == [["file:d changed"]] * 4


# Relative paths


@pytest.fixture
def two_folders(kit, workdir):
    for name in ("staging", "live"):
        os.mkdir(name)
        Path(name, "data").write_text(name)
    os.chdir("staging")
    kit.add(tool(lambda path: os.remove(path), name="rm", writes=["file:{path}"]))
    return Host(kit, store=str(workdir / "runs.db"))


@pytest.mark.sqlite
@pytest.mark.parametrize("tool_name", ["rm", "unlink", "write"])
def test_a_relative_path_does_not_move_with_the_resuming_process(kit, two_folders, tool_name):
    @kit.add
    @tool
    def unlink(path: Path) -> None:
        path.unlink()

    steps = [step("r", tool_name, path="data")]
    if tool_name == "write":  # it needs no approval of its own
        steps = [step("m", "mail", to="x"), step("r", "write", path="data", text="new", after=["m"])]
    run = two_folders.steps(*steps)
    os.chdir("../live")
    (request,) = two_folders.approved(run).requests
    assert f"its paths now start from {os.getcwd()}" in " ".join([request.message, *request.changes])
    assert Path("data").read_text() == "live"


@pytest.mark.sqlite
def test_an_absolute_path_can_be_resumed_from_anywhere(two_folders):
    run = two_folders.steps(step("r", "rm", path=os.path.abspath("data")))
    os.chdir("../live")
    assert (two_folders.approved(run).state, os.listdir("../staging")) == ("succeeded", [])


@pytest.mark.sqlite
def test_a_relative_path_does_not_move_with_a_tools_chdir(kit, two_folders):
    kit.add(tool(lambda: os.chdir("../live"), name="cd", risk="low"))
    run = two_folders.steps(step("c", "cd"), step("w", "write", path="data", text="new", after=["c"]))
    assert ("this process now works in" in run.detail, Path("data").read_text()) == (True, "live")


@pytest.mark.sqlite
def test_a_hook_is_not_given_a_relative_path_in_another_folder(kit, two_folders):
    kit.change("write", compensate=lambda result, path, text: os.remove(path))
    run = two_folders.steps(step("w", "write", path="data", text="new"))
    os.chdir("../live")
    run = two_folders.rollback(run.id)
    assert ("this process now works in" in run.requests[0].message, os.listdir()) == (True, ["data"])
    os.chdir("../staging")
    assert (two_folders.approved(run).open_risks, os.listdir()) == ([], [])


def test_a_path_that_goes_up_from_a_link_is_refused(host):
    os.makedirs("other/inner")
    os.symlink("other/inner", "link")
    assert "goes up from a link" in host.steps(step("w", "write", path="link/../app.txt", text="x")).detail
    assert host.steps(step("w", "write", path="other/../app.txt", text="x")).state == "succeeded"
    assert os.listdir("other") == ["inner"]


# Size


@pytest.mark.parametrize("template", ["${a}" * 40, ["${a}"] * 40, {str(n): "-${a}" for n in range(40)}], ids=type)
def test_references_cannot_build_a_value_past_the_size_limit(kit, host, template):
    kit.add(tool(lambda: "x" * 2**21, name="big", risk="low"))
    for document in (plan(step("a", "big"), step("n", "note", text=template)), plan(step("a", "big"), output=template)):
        assert "larger than 64 MB" in host.run(plan=document).detail
    assert kit.calls == []


def test_the_check_refuses_a_value_that_is_already_known_to_be_too_large(kit):
    report = check(plan(step("n", "note", text="${inputs.a}" * 40)), kit.tools, inputs={"a": "x" * 2**21})
    assert codes(report) == ["bad_expression"]
