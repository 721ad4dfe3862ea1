"""The whole-plan check, through expressions, bodies and sub-plans."""

import pytest
from pydantic import BaseModel
from support import cli_here, codes, plan, save, step

from planrail import Budget, check, tool


class Row(BaseModel):
    id: int
    price: float
    tags: list[str]


class Page(BaseModel):
    rows: list[Row]
    next: str | None


@tool(risk="low")
def page(cursor: str | None = None) -> Page: ...


@tool(risk="medium")
def close(id: int) -> None: ...


PAGES = step("pages", "page", cursor="${item}", repeat={"next": "result.next", "max": 4})
ROWS = "steps.pages.map(p, p.rows).flatten()"


def each(items, *steps, **fields):
    return {"id": "each", "for_each": items, "steps": list(steps), **fields}


@pytest.mark.parametrize(
    ("expression", "argument", "found"),
    [
        (f"{ROWS}.filter(r, r.price > 1).sortBy(r, r.id).slice(0, 3)", "${item.id}", []),
        (f"{ROWS}.map(r, {{'n': r.id * 2}})", "${item.n}", []),
        (f"{ROWS}.filter(r, has(r.extra) && r.extra)", "${item.id}", []),
        (f"{ROWS}.filter(r, r.prise > 1)", "${item.id}", ["unknown_field"]),
        (f"cel.bind(rs, {ROWS}, rs + rs)", "${item.di}", ["unknown_field"]),
        (f"{ROWS}.map(r, {{'n': r.id}})", "${item.id}", ["unknown_field"]),
        (f"{ROWS}.map(r, r.tags[0])", "${item}", ["wrong_type"]),
        (f"{ROWS}.map(r, r.tags[0] + r.id)", "${item}", ["wrong_type"]),
        (f"size({ROWS})", "${item}", ["wrong_type"]),
        ("steps.pages.map(p, p.next.map(c, c))", "${item[0]}", ["wrong_type"]),
        (f"{ROWS}.filter(r, now - duration('3d') > now)", "${item.id}", ["bad_expression"]),
        ("[1, 'two']", "${item}", ["wrong_type"]),
    ],
)
def test_types_follow_values_into_a_body(expression, argument, found):
    steps = [PAGES, {"id": "l", "compute": expression}, each("${l}", step("c", "close", id=argument))]
    assert codes(check(plan(*steps), [page, close])) == found


def test_types_follow_values_out_of_a_body_and_a_sub_plan():
    inner = {"id": "s", "plan": plan(step("p", "page"), output={"first": "${p.rows[0]}"})}
    steps = [each([1], inner, output="${s.first}"), {"id": "t", "compute": "steps.each.map(r, r.cost)"}]
    (found,) = check(plan(*steps), [page]).errors
    assert (found.step, found.code) == ("t", "unknown_field") and '"cost"' in found.message


def test_a_division_that_may_drop_its_remainder_is_pointed_out():
    def warnings(text):
        return [
            it.code for it in check(plan(PAGES, {"id": "c", "compute": f"{ROWS}.map(r, {text})"}), [page]).diagnostics
        ]

    assert (warnings("r.price / r.id"), warnings("double(r.price) / r.id"), warnings("r.id / 2")) == (
        ["whole_division"],
        [],
        [],
    )


DEPLOY = step("d", "deploy", service="api", digest="x")
TEST = step("t", "run_tests", digest="x")
SUB = plan(step("n", "refund", amount="${inputs.amount}"), inputs={"amount": {"type": "number"}})


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        ([each([1], DEPLOY)], [("each/d", "unmet_precondition")]),
        ([TEST, each([1], DEPLOY)], [("each/d", "unmet_precondition")]),
        ([TEST, each([1], DEPLOY | {"depends_on": ["t"]})], []),
        ([each([1], TEST), DEPLOY | {"depends_on": ["each"]}], []),
        ([each([1], TEST, when="now > now"), DEPLOY | {"after": ["each"]}], [("d", "unmet_precondition")]),
        ([{"id": "s", "plan": plan(achieve=["tested(x)"])}], [("s", "goal_not_reached")]),
        ([each([1, 2], step("w", "write", path="a", text=""))], [("each", "write_conflict")]),
        ([step("l", "echo"), each("${l}", step("w", "write", path="a", text=""))], [("each", "write_conflict")]),
        ([each([1, 2], step("w", "write", path="a", text=""), max_parallel=1)], []),
        (
            [
                each(
                    ["a", "b"],
                    step("v", "write", path="${item}", text=""),
                    step("w", "write", path="${item}", text="${v}"),
                )
            ],
            [],
        ),
        (
            [each(["a"], step("v", "write", path="${item}", text=""), step("w", "write", path="${item}", text=""))],
            [("each/w", "write_conflict")],
        ),
        (
            [each(["a"], step("v", "write", path="${item}", text="")), step("w", "write", path="a", text="")],
            [("w", "write_conflict")],
        ),
        ([each([1], step("a", "echo", value="${b}"), step("b", "echo", value="${a}"))], [("each/a", "cycle")]),
        ([each([1], step("a", "echo", value="${each}"))], [("each", "cycle")]),
        ([each([1], step("a", "echo")), step("b", "echo", value="${a}")], [("b", "unknown_reference")]),
        ([each([1], step("a", "ecko"))], [("each/a", "unknown_tool")]),
        ([each([1], {"id": "a", "goal": "Think"})], [("each/a", "bad_field")]),
        ([each([1, 2], max_items=1)], [("each", "over_budget")]),
        ([each([*range(6)], step("a", "echo"), step("b", "echo"))], [(None, "over_budget")]),
        (
            [step("a", "echo"), {"id": "s", "plan": plan(step("b", "echo", value="${a}"))}],
            [("s/b", "unknown_reference")],
        ),
        ([{"id": "s", "plan": SUB}], [("s", "missing_argument")]),
        ([{"id": "s", "plan": SUB, "arguments": {"amount": 1, "amuont": 2}}], [("s", "unknown_argument")]),
        ([step("m", "mail", to="a"), {"id": "s", "plan": SUB, "arguments": {"amount": "${m}"}}], [("s", "wrong_type")]),
        ([{"id": "s", "plan": plan(on_failure="compensate")}], [("s", "bad_field")]),
        ([{"id": "s", "plan": plan({"id": "a", "tol": "echo"})}], [("s", "unknown_field")]),
        ([{"id": "c", "compute": "item"}], [("c", "unknown_reference")]),
        ([{"id": "c", "compute": "1 / 0"}], [("c", "bad_expression")]),
        ([{"id": "c", "compute": "1", "tool": "echo"}], [("c", "bad_field")]),
        ([{"id": "w", "wait": {"event": "x"}}], [("w", "bad_field")]),
        ([step("r", "echo", repeat={"next": "null"})], [("r", "missing_field")]),
        ([step("r", "mail", to="a", repeat={"next": "result.more", "max": 2})], [("r", "unknown_field")]),
    ],
)
def test_faults_inside(kit, steps, found):
    report = check(plan(*steps), kit.tools, budget=Budget(max_steps=10))
    assert [(it.step, it.code) for it in report.errors] == found


def test_the_preview_bounds_each_loop_and_knows_its_labels():
    steps = [PAGES, {"id": "l", "compute": ROWS}, each("${l}", step("c", "close", id="${item.id}"), max_items=200)]
    calls = check(plan(*steps), [page.with_options(untrusted=True), close]).calls
    assert [(call.step, call.repeats, call.approvers) for call in calls] == [
        ("pages", "once for each round, at most 4", 0),
        ("each/c", "once for each item, at most 200", 1),
    ]


def test_a_drawing_shows_bodies():
    save(plan(each([1], {"id": "a", "compute": "1"}, {"id": "b", "wait": {"seconds": 1}, "after": ["a"]})))
    assert cli_here("graph", "plan.json", "--json").json["groups"] == [["each/"], ["each/a"], ["each/b"], ["each"]]


def each(items, *steps, **fields):
    return {"id": "each", "for_each": items, "steps": list(steps), **fields}


def severities(report):
    return [(it.severity, it.code) for it in report.diagnostics]


OWNED = [{"owner": {"id": 1}}, {"owner": None}]


def test_a_step_is_not_checked_for_an_item_that_skips_it():
    guarded = step("c", "close", id="${item.owner.id}", when="item.owner != null")
    report = check(plan(each(OWNED, guarded, step("d", "close", id="${item.owner.id}", depends_on=["c"]))), [close])
    assert (codes(report), [call.arguments for call in report.calls]) == ([], [{"id": 1}] * 2)
    misspelt = step("c", "close", id="${item.owner.di}", when="item.owner != null")
    assert severities(check(plan(each(OWNED, misspelt)), [close])) == [("error", "unknown_field")]


def test_an_odd_item_is_only_a_warning_where_the_plan_goes_on_past_it():
    body = step("c", "close", id="${item.owner.id}")
    assert severities(check(plan(each(OWNED, body)), [close])) == [("error", "unknown_field")]
    lenient = each(OWNED, body, on_item_failure="continue")
    assert severities(check(plan(lenient), [close])) == [("warning", "unknown_field")]


def test_a_filter_may_guard_a_field_that_is_null_in_every_item():
    owned = {"id": "c", "compute": "inputs.rows.filter(r, r.owner != null && r.owner.id == 1)"}
    assert check(plan(owned), [], inputs={"rows": OWNED[1:]}).ok


def test_the_first_round_is_checked_with_its_item():
    rounds = step("c", "close", id="${item}", repeat={"start": "one", "next": "null", "max": 2})
    assert codes(check(plan(rounds), [close])) == ["wrong_type"]


def test_the_budget_counts_a_list_too_long_to_check_item_by_item_and_timers_in_turn():
    body = [step(f"c{n}", "close", id="${item}") for n in range(101)]
    report = check(plan(each(list(range(1000)), *body)), [close], budget=Budget(max_steps=500, max_parallel=10**6))
    assert (severities(report), report.estimate.calls) == ([("error", "over_budget")], 101_000)
    timers = {"id": "w", "for_each": [1, 2], "wait": {"seconds": 50}}
    assert check(plan(timers), [], budget=Budget(max_seconds=60)).ok
    assert not check(plan(timers | {"max_parallel": 1}), [], budget=Budget(max_seconds=60)).ok


@pytest.mark.parametrize(
    "text", ["[1]" + ".map(a, [a, a, a])" * 14, "lists.range(9000).all(x, " + "&&".join(["x+x>=0"] * 1000) + ")"]
)
def test_the_limit_on_operations_counts_small_lists_and_long_tests(text, monkeypatch):
    monkeypatch.setattr("planrail.plans.cel.functions.MAX_WORK", 20_000)
    (fault,) = check(plan({"id": "c", "compute": text}), []).diagnostics
    assert "operations" in fault.message


@pytest.mark.parametrize("lenient", [{"optional": True}, {"for_each": [1], "on_item_failure": "continue"}])
def test_a_sub_plan_that_undoes_itself_cannot_be_gone_past(lenient):
    saga = {"id": "s", "plan": plan(step("c", "close", id=1), on_failure="compensate")}
    assert check(plan(saga, on_failure="compensate"), [close]).ok
    assert codes(check(plan(saga | lenient, on_failure="compensate"), [close])) == ["bad_field"]


@tool(risk="medium", effects=["open({db})"])
def connect(db: object) -> None: ...


@tool(risk="medium", preconditions=["open({db})"], effects=["not open({db})"])
def use_up(db: object) -> None: ...


@pytest.mark.parametrize("items", [["a", "b"], "${rows.rows}"])
def test_one_item_may_not_take_away_a_fact_that_another_needs(items):
    def is_valid(*body, **fields):
        steps = [step("rows", "page"), each(items, *body, **fields)]
        return check(plan(*steps), [page, connect, use_up], facts=["open(main)"]).ok

    def again(db):
        return step("c", "connect", db=db), step("u", "use_up", db=db, depends_on=["c"])

    assert not is_valid(step("u", "use_up", db="main"), max_parallel=1)
    assert not is_valid(*again("main"))
    assert is_valid(*again("main"), max_parallel=1)
    assert is_valid(*again("${item}"))


def test_a_fact_from_an_item_that_may_be_gone_past_is_not_certain():
    def is_valid(later):
        first = each(["a"], step("c", "connect", db="${item}"), on_item_failure="continue", output="${item}")
        return check(plan(first, later), [connect, use_up]).ok

    assert not is_valid(step("u", "use_up", db="a", depends_on=["each"]))
    assert is_valid(step("u", "use_up", db="${item}", for_each="${each}"))


def test_a_fault_in_a_sub_plan_is_shown_in_its_own_file(workdir):
    (workdir / "inner.yaml").write_text("steps:\n  - {id: a, compute: '1'}\n  - {id: b, compute: steps.c}\n")
    shown = cli_here("check", save(plan({"id": "s", "plan": "inner.yaml"})))
    assert 'inner.yaml:3, step "s/b"' in shown.out + shown.err
    missing = cli_here("check", save(plan({"id": "s", "plan": "gone.yaml"})))
    assert 'In step "s" of plan.json' in missing.err and "gone.yaml" in missing.err
