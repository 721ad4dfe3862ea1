"""compute, ask, bodies, repeat and sub-plans, as they run."""

from pathlib import Path

import pytest
from kit import RELEASE
from support import FINISH, Host, Script, patch, plan, propose, save, states, step

from planrail import InputError, Plan, ToolFailed, tool
from planrail.testing import ScriptedModel


def each(items, *steps, id="each", **fields):
    return {"id": id, "for_each": items, "steps": list(steps), **fields}


@pytest.fixture
def refusing(kit):
    """`put` fails for the values in this list."""
    refused = []

    def put(value: int) -> int:
        if value in refused:
            raise ToolFailed(f"{value} is locked")
        kit.calls.append(("put", value))
        return value

    kit.add(tool(put, risk="medium"))
    return refused


def test_a_body_sees_its_item_its_own_steps_and_those_outside(host):
    inner = each("${item.parts}", step("a", "echo", value="${outer.name}:${item}:${base}"), id="parts", output="${a}")
    run = host.steps(
        step("base", "echo", value=7),
        step("a", "echo", value="hidden"),
        each(
            [{"name": "x", "parts": [1, 2]}, {"name": "y", "parts": []}],
            {"id": "outer", "compute": "item"},
            inner,
            {"id": "big", "compute": "size(steps.parts)", "when": "item.name == 'x'"},
            output=["${parts}", "${big}"],
        ),
        output=["${each}", "${a}"],
    )
    assert run.output == [[[["x:1:7", "x:2:7"], 2], [[], None]], "hidden"]
    assert run.steps["each"].items[1].steps["big"].state == "skipped"


@pytest.mark.parametrize("in_a_body", [False, True])
@pytest.mark.parametrize(
    ("on_failure", "made", "result"),
    [("fail", [1, 3, 4], None), ("stop", [1], None), ("continue", [1, 3, 4], [1, 3, 4])],
)
def test_an_items_failure(host, kit, refusing, in_a_body, on_failure, made, result):
    refusing.append(2)
    fields = {"on_item_failure": on_failure, "max_parallel": 1}
    put = step("put", "put", value="${item}")
    listed = (
        each([1, 2, 3, 4], put, output="${put}", **fields)
        if in_a_body
        else put | {"id": "each", "for_each": [1, 2, 3, 4], **fields}
    )
    run = host.steps(listed, output="${each}")
    assert (kit.of("put"), run.output, run.reason) == (made, result, None if result else "step_failed")
    assert run.failed_items == ([f"each[1]: {'put: ' * in_a_body}2 is locked"] if result else [])


def test_items_that_are_gone_past_do_not_count_as_failures(host, kit, refusing):
    refusing += range(10)
    run = host.steps(
        each([*range(11)], step("put", "put", value="${item}"), on_item_failure="continue", max_parallel=1)
    )
    assert (run.state, kit.of("put"), len(run.failed_items)) == ("succeeded", [10], 10)


def test_a_denial_inside_stops_the_run_whatever_may_fail(kit, refusing):
    policy = {"rules": [{"tool": "put", "when": "arguments.value == 2", "effect": "deny"}]}
    listed = each("${list}", step("put", "put", value="${item}"), on_item_failure="continue", max_parallel=1)
    run = Host(kit, policy=policy).steps(step("list", "echo", value=[1, 2, 3]), listed)
    assert (run.reason, kit.of("put")) == ("denied", [1])


def test_a_failed_item_still_cleans_up(host, kit):
    body = [
        step("a", "fail"),
        step("b", "note", text="next", depends_on=["a"]),
        step("c", "note", text="clean", after=["b"]),
    ]
    run = host.steps(each([1], *body))
    assert (run.reason, kit.of("note")) == ("step_failed", ["clean"]) and "each[0]: a: no" in run.detail


def test_max_items_fails_the_step_before_any_item(host, kit):
    run = host.steps(
        step("list", "echo", value=[1, 2]), step("n", "note", text="${item}", for_each="${list}", max_items=1)
    )
    assert (run.reason, kit.of("note")) == ("step_failed", []) and "max_items is 1" in run.detail


@pytest.mark.parametrize(("most", "output"), [(3, [None, 1, 2]), (2, None)])
def test_rounds_go_on_until_next_is_null(host, most, output):
    rounds = {"next": "result == null ? 1 : result < 2 ? dyn(item + 1) : null", "max": most}
    run = host.steps(step("r", "echo", value="${item}", repeat=rounds), output="${r}")
    assert run.output == output and (output or "more than its max of 2 rounds" in run.detail)


def test_rounds_of_a_body_wait_for_approvals_and_go_on(host, kit):
    body = [step("pay", "refund", amount="${item}")]
    rounds = {"id": "r", "repeat": {"start": 1, "next": "result < 2 ? dyn(result + 1) : null", "max": 5}}
    run = host.steps(rounds | {"steps": body, "output": "${pay}"}, output="${r}")
    assert (run.requests[0].step, run.requests[0].sources) == ("r[0]/pay", {"amount": "round 0 of r"})
    assert host.approved(host.approved(run)).output == kit.of("refund") == [1, 2]


def test_now_is_recorded_and_is_in_conditions(host):
    run = host.steps({"id": "t", "compute": "now"}, step("a", "echo", when="now >= timestamp(steps.t)"), output="${t}")
    assert run.output.endswith("Z") and states(run)["a"] == "succeeded"


@pytest.mark.parametrize(
    "passing",
    [
        [{"id": "v", "compute": "steps.page + '!'"}],
        [{"id": "v", "ask": "Shorten ${page}"}],
        [each(["x"], step("e", "echo", value="${page}"), id="v", output="${e}")],
        [{"id": "l", "compute": "[steps.page]"}, each("${l}", id="v", output="${item}")],
        [{"id": "v", "plan": plan(inputs={"a": {}}, output="${inputs.a}"), "arguments": {"a": "${page}"}}],
        [
            step(
                "v",
                "echo",
                value="${item}",
                repeat={"start": "a", "next": "item == 'a' ? dyn(steps.page) : null", "max": 2},
            )
        ],
    ],
)
def test_labels_follow_data(kit, passing):
    kit.add(tool(lambda: "text", name="page", risk="low", untrusted=True))
    run = Host(kit, model=ScriptedModel("Short.")).steps(step("page", "page"), *passing, step("n", "note", text="${v}"))
    assert kit.of("note") == [] and 'untrusted data from "page"' in run.requests[0].message


def test_a_label_reaches_only_the_input_that_has_it(host, kit):
    kit.add(tool(lambda: "text", name="page", risk="low", untrusted=True))
    inner = plan(step("a", "note", text="${inputs.a}"), step("b", "note", text="${inputs.b}"))
    run = host.steps(step("page", "page"), {"id": "s", "plan": inner, "arguments": {"a": "${page}", "b": "mine"}})
    assert kit.of("note") == ["mine"] and run.requests[0].sources == {"text": "the input a of s, from page (untrusted)"}


def test_an_answer_must_fit_and_is_charged(kit):
    model = ScriptedModel('{"answer": "urgent"}', '{"answer": "bug"}', "[1]", "[1]")
    kind = {"id": "kind", "ask": "Which?", "returns": {"enum": ["bug", "idea"]}}
    run = Host(kit, model=model).steps(kind, {"id": "n", "ask": "${kind}", "returns": {"type": "integer"}})
    assert (run.steps["kind"].result, run.reason, run.usage["model_calls"]) == ("bug", "step_failed", 4)
    assert "does not fit" in run.steps["n"].error


def test_asks_stop_at_the_budget(kit):
    run = Host(kit, model=ScriptedModel(*["word " * 100] * 9), budget={"max_tokens": 700}).steps(
        {"id": "a", "ask": "Say ${item}", "for_each": [*range(9)]}
    )
    assert run.reason == "budget_exhausted" and 0 < run.usage["input_tokens"] + run.usage["output_tokens"] <= 700


def test_an_ask_with_no_model_is_refused_before_anything_runs(host, kit):
    run = host.steps(step("n", "note", text=1), {"id": "a", "ask": "Hm"})
    assert ([it.code for it in run.diagnostics], kit.calls) == (["needs_model"], [])


def test_a_sub_plan_is_read_once_from_beside_the_file_that_names_it(host, kit):
    Path("plans").mkdir()
    Path("app.txt").write_text("v1")
    save(plan(*RELEASE, output="${deploy}", achieve=["deployed(api)"]), "plans/release.json")
    run = host.run(plan=save(plan({"id": "ship", "plan": "release.json"}, output="${ship}"), "plans/main.json"))
    Path("plans/release.json").write_text("{}")
    assert run.requests[0].step == "ship/deploy" and host.approved(run).output == "https://api.example"


def test_a_plan_cannot_include_itself():
    save(plan({"id": "b", "plan": "b.json"}), "a.json")
    save(plan(each([1], {"id": "a", "plan": "./a.json"})), "b.json")
    with pytest.raises(InputError, match=r"includes itself: a\.json -> b\.json -> \./a\.json"):
        Plan.load("a.json")


def test_a_planner_can_name_only_a_saved_plan(kit):
    save(plan(step("n", "note", text="saved")), "saved.json")
    save(plan(step("n", "note", text="other")), "other.json")
    planner = Script(*(propose({"id": "s", "plan": name}) for name in ("other.json", "saved.json")), FINISH)
    assert Host(kit, planner=planner, planning={"plans": ["saved.json"]}).run("Go").state == "succeeded"
    assert kit.of("note") == ["saved"] and planner.contexts[1].diagnostics[0].code == "unknown_plan"


def test_undo_reaches_inside(host, kit):
    run = host.steps(
        each(["a", "b"], step("b", "book", room="${item}")),
        step("f", "fail", depends_on=["each"]),
        on_failure="compensate",
    )
    assert (sorted(kit.of("unbook")), run.open_risks, run.facts, states(run)["each"]) == (
        ["a", "b"],
        [],
        [],
        "compensated",
    )


def test_a_repair_keeps_all_that_succeeded_inside(kit, refusing):
    refusing.append(2)
    kit.add(tool(lambda: refusing.clear(), name="unlock", risk="medium"))
    body = [
        {"id": "say", "ask": "Hello ${item}"},
        step("n", "note", text="${say}"),
        step("put", "put", value="${item}", depends_on=["n"]),
    ]
    listed = each([1, 2], *body, max_parallel=1)
    planner = Script(propose(listed), patch(step("unlock", "unlock"), listed | {"depends_on": ["unlock"]}), FINISH)
    assert Host(kit, planner=planner, model=ScriptedModel("one", "two")).run("Go").state == "succeeded"
    assert (kit.of("note"), kit.of("put")) == (["one", "two"], [1, 2])


def test_stale_work_is_redone_for_its_item_alone(host, kit):
    for name in "ab":
        Path(name).write_text("1")
    body = [step("build", "build", source="${item}"), step("mail", "mail", to="${build.digest}")]
    run = host.steps(each(["a", "b"], *body))
    Path("b").write_text("2")
    host.approve([request.id for request in run.requests], by="ann")
    run = host.resume(run.id)
    assert (sorted(kit.of("build")), kit.of("mail"), run.requests[0].arguments["to"]) == (
        ["a", "b", "b"],
        ["d-1"],
        "d-2",
    )


def test_a_reordered_list_repeats_nothing(host, kit):
    Path("list").write_text("x y")
    kit.add(tool(lambda: Path("list").read_text().split(), name="names", risk="low", reads=["file:list"]))
    body = [{"id": "t", "compute": "item + string(now)"}, step("n", "note", text="${t}")]
    run = host.steps(step("names", "names"), each("${names}", *body), step("mail", "mail", to="z", depends_on=["each"]))
    Path("list").write_text("new y x")
    run = host.approved(run)
    assert run.requests[0].details["topic"] == "stale" and len(run.requests[0].details["calls"]) == 2
    run = host.approved(host.approved(run))
    assert run.state == "succeeded" and [text[0] for text in sorted(kit.of("note"))] == ["n", "x", "y"]


@pytest.mark.parametrize("in_a_body", [False, True])
def test_items_that_go_one_at_a_time_are_asked_about_together(host, kit, in_a_body):
    kit.change("refund", writes=["ledger:main"])
    pay, fields = step("pay", "refund", amount="${item}"), {"max_parallel": 1, "on_item_failure": "continue"}
    run = host.steps(each([1, 2, 3, 4], pay, **fields) if in_a_body else pay | {"for_each": [1, 2, 3, 4], **fields})
    ids = {request.arguments["amount"]: request.id for request in run.requests}
    host.approve([ids[4], ids[3]], by="ann")
    host.reject(ids[2], by="ann")
    assert (len(host.resume(run.id).requests), kit.of("refund")) == (1, [])
    host.approve(ids[1], by="ann")
    assert (host.resume(run.id).state, kit.of("refund")) == ("succeeded", [1, 3, 4])


def test_a_plans_approval_covers_known_calls_inside_and_no_unknown_number_of_them(kit):
    approving = Host(kit, policy={"approve_plans": True})
    known, unknown = (
        each([1, 2], step("pay", "refund", amount="${item}")),
        each("${l}", step("pay", "refund", amount=9), id="u"),
    )
    run = approving.approved(approving.steps(known, step("l", "echo", value=[1]), unknown))
    assert (sorted(kit.of("refund")), [request.step for request in run.requests]) == ([1, 2], ["u[0]/pay"])


@pytest.mark.parametrize(("on_repeat", "state"), [("fail", "failed"), ("skip", "succeeded")])
def test_once_can_skip_a_repeat_with_other_arguments(host, kit, on_repeat, state):
    kit.change("mail", risk="medium", once="mail:{to}", on_repeat=on_repeat, effects=["mailed({to})", "said({body})"])
    host.steps(step("m", "mail", to="ann", body="one"))
    run = host.steps(step("m", "mail", to="ann", body="two"))
    assert (run.state, kit.of("mail")) == (state, ["ann"])
    assert state == "failed" or (run.facts == ["mailed(ann)"] and "with other arguments" in run.steps["m"].note)


def test_a_dry_run_goes_into_bodies(host):
    inner = plan(step("b", "book", room="${inputs.room}"))
    steps = [
        {"id": "l", "compute": "['a', 'b']"},
        each("${l}", {"id": "s", "plan": inner, "arguments": {"room": "${item}"}}),
    ]
    predicted = host.dry_run(plan=plan(*steps, achieve=["booked(b)"]))
    assert predicted.ok and predicted.facts == ["booked(a)", "booked(b)"]


def test_calls_at_different_depths_can_be_ready_together(host, kit):
    inner = each([1, 2], step("deep", "note", text="${item}"), id="inner")
    run = host.steps(each(["a"], step("shallow", "note", text="${item}"), inner))
    assert (run.state, sorted(map(str, kit.of("note")))) == ("succeeded", ["1", "2", "a"])


def test_an_item_that_leaves_the_list_and_comes_back_keeps_its_call(host, kit):
    kit.add(tool(lambda: Path("list").read_text().split(), name="names", risk="low", reads=["file:list"]))
    body = [{"id": "t", "compute": "item + string(size(steps.names))"}, step("n", "note", text="${t}")]
    Path("list").write_text("x")
    run = host.steps(step("names", "names"), each("${names}", *body), step("mail", "mail", to="z", depends_on=["each"]))
    for listed in ("y", "y x"):
        Path("list").write_text(listed)
        run = host.approved(host.approved(run))
    assert (host.approved(run).state, kit.of("note")) == ("succeeded", ["x1", "y1"])
