from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import RELEASE
from support import codes, plan, step

from planrail import Budget, Policy, Principal, Tool, check, tool

BUILD = RELEASE[0]


def test_a_good_plan_has_a_preview_and_nothing_is_called(kit):
    report = check(plan(*RELEASE), kit, achieve=["deployed(api)"])
    assert (report.ok, report.diagnostics, kit.calls) == (True, [], [])
    assert [(c.step, c.approvers, c.reversible) for c in report.calls] == [
        ("build", 0, True),
        ("test", 0, True),
        ("deploy", 1, False),
    ]
    assert (report.calls[0].reads, report.calls[2].writes) == (["file:app.txt"], ["service:api"])


@pytest.mark.parametrize(
    ("code", "faulty", "remedy"),
    [
        ("unknown_tool", step("x", "biuld"), 'Did you mean "build"'),
        ("unknown_version", step("x", "echo", version=2), "update its version"),
        ("unknown_argument", step("x", "mail", to="a", bdy="b"), 'Did you mean "body"'),
        ("missing_argument", step("x", "mail"), "Add to (string)"),
        ("wrong_type", step("x", "refund", amount="5"), "fits the schema"),
        ("wrong_type", step("x", "mail", to="${build.size}"), "keeps its type"),
        ("wrong_type", step("x", "refund", amount="${build.size} euros"), "keeps its type"),
        ("wrong_type", step("x", "refund", amount="${item}", for_each="${build.files}"), "keeps its type"),
        ("wrong_type", step("x", "refund", amount="${item}", for_each=[1, "two"]), "fits the schema"),
        ("wrong_type", step("x", "echo", for_each="${build.size}"), "a_list"),
        ("unknown_field", step("x", "echo", value="${build.digets}"), 'Did you mean "digest"'),
        ("unknown_field", step("x", "echo", value="${build.files.name}"), "${build.files[0].name}"),
        ("unknown_field", step("x", "echo", when="steps.build.sise > 1"), 'Did you mean "size"'),
        ("unknown_field", step("x", "build", source="a", success_criteria=["result.ok"]), "Choose from"),
        ("unknown_field", {**step("x", "echo"), "afer": ["build"]}, 'Did you mean "after"'),
        ("unknown_reference", step("x", "echo", value="${biuld}"), 'Did you mean "build"'),
        ("unknown_reference", step("x", "echo", value="${inputs.n}"), "--input n="),
        ("unknown_reference", step("x", "echo", value="${item}"), "Add for_each"),
        ("unknown_reference", step("x", "echo", when="states.nope == 'failed'"), "add that step"),
        ("unknown_dependency", step("x", "echo", after=["nope"]), "add that step"),
        ("bad_expression", step("x", "echo", value="${build.size + 1}"), "never an expression"),
        ("bad_expression", step("x", "echo", when="1 + 1"), "Write CEL"),
        ("bad_expression", step("x", "echo", when="size(steps) > 1"), "Write CEL"),
        ("bad_field", step("x", "echo", optional="perhaps"), "Correct the value"),
        ("bad_poll", step("x", "note", text="a", poll={"every": 1, "for": 2}), "only looks"),
        ("bad_poll", step("x", "echo", poll={"every": 1, "for": 2}), "Add success_criteria"),
        ("cycle", step("x", "echo", value="${x}"), "Remove one"),
        ("unmet_precondition", step("x", "deploy", service="a", digest="d"), "calls run_tests first"),
    ],
)
def test_each_fault_has_a_code_a_place_and_a_remedy(kit, code, faulty, remedy):
    [found] = check(plan(BUILD, faulty), kit).errors
    assert (found.code, found.step, found.path[:2]) == (code, "x", ("steps", 1))
    assert remedy in found.hint


def test_all_faults_come_in_one_report_with_their_lines(kit):
    Path("p.yaml").write_text(
        "goal: g\nsteps:\n"
        "  - {id: a, tool: nope}\n"
        "  - {id: b, tool: echo, optinal: true}\n"
        "  - {id: b, tool: echo}\n"
        "  - id: c\n    tool: refund\n    arguments:\n      amount: many\n"
        "  - {id: d, tool: echo, depends_on: [e]}\n"
        "  - {id: e, tool: echo, after: [d]}\n"
    )
    errors = check("p.yaml", kit).errors
    assert [(d.code, d.location) for d in errors] == [
        ("unknown_tool", "p.yaml:3"),
        ("unknown_field", "p.yaml:4"),
        ("duplicate_id", "p.yaml:5"),
        ("wrong_type", "p.yaml:9"),
        ("cycle", "p.yaml:10"),
    ]
    assert "d -> e -> d" in errors[-1].message


@pytest.mark.parametrize(
    "document",
    [
        {},
        {"steps": 3},
        {"steps": [3]},
        {"steps": [{}]},
        {"steps": [{"id": "a b", "tool": "echo"}]},
        {"steps": [None]},
        [],
        None,
    ],
)
def test_a_document_that_is_no_plan_gets_a_report(kit, document):
    assert not check(document, kit).ok


def test_an_unordered_supplier_is_named(kit):
    [found] = check(plan(*RELEASE[:2], {**RELEASE[2], "depends_on": []}), kit).errors
    assert found.message == 'deploy needs tested(${build.digest}); "test" gives it, but may run later.'
    assert found.hint == "Add depends_on: [test]."


@pytest.mark.parametrize(
    ("test", "deploy", "ok"),
    [
        ({"when": "inputs.go"}, {"depends_on": ["test"]}, True),
        ({"when": "inputs.go"}, {"after": ["test"]}, False),
        ({"when": "inputs.go"}, {"after": ["test"], "when": "inputs.go"}, True),
        ({"optional": True}, {"after": ["test"]}, False),
        ({"optional": True}, {"depends_on": ["test"]}, True),
    ],
)
def test_a_step_that_may_be_skipped_supplies_only_those_skipped_with_it(kit, test, deploy, ok):
    steps = step("test", "run_tests", digest="d", **test), step("deploy", "deploy", service="a", digest="d", **deploy)
    assert check(plan(*steps), kit, inputs={"go": True}).ok is ok


def test_a_goal_needs_a_certain_step_unless_the_plan_is_partial(kit):
    maybe = step("a", "book", room="a", optional=True)
    assert codes(check(plan(maybe, achieve=["booked(a)"]), kit)) == ["goal_not_reached"]
    assert check(plan(maybe, partial=True), kit, achieve=["booked(a)"]).ok
    assert check(plan({"id": "a", "goal": "Get a room", "achieve": ["booked(a)"]}), kit, achieve=["booked(a)"]).ok


def test_what_depends_on_an_unknown_value_is_left_to_the_gate(kit):
    assert check(plan(BUILD, step("d", "deploy", service="a", digest="${build.digest}")), kit, facts=["tested(x)"]).ok


ATOMS = st.lists(st.sampled_from(["p", "q", "not p", "not q"]), max_size=2, unique=True)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(ATOMS, ATOMS, st.sets(st.integers(0, 4), max_size=3)), max_size=5),
    st.sets(st.sampled_from("pq")),
    ATOMS,
)
def test_the_check_agrees_with_trying_every_order(actions, start, goal):
    def holds(facts, state):
        return all((fact[-1] in state) != fact.startswith("not") for fact in facts)

    def works(order):
        state = set(start)
        for needs, effects, _ in (actions[n] for n in order):
            if not holds(needs, state):
                return False
            state = state - {e[-1] for e in effects if e.startswith("not")} | {e for e in effects if len(e) == 1}
        return holds(goal, state)

    before = [[m for m in sorted(action[2]) if m < n] for n, action in enumerate(actions)]
    orders = [
        o for o in permutations(range(len(actions))) if all(o.index(m) < o.index(n) for n in o for m in before[n])
    ]
    tools = [Tool.from_schema(print, {}, name=f"t{n}", preconditions=a[0], effects=a[1]) for n, a in enumerate(actions)]
    steps = [step(f"s{n}", f"t{n}", depends_on=[f"s{m}" for m in before[n]]) for n in range(len(actions))]
    assert check(plan(*steps), tools, facts=start, achieve=goal).ok == all(map(works, orders))


@pytest.mark.parametrize(
    ("second", "ok"),
    [
        (step("b", "write", path="./out/../out/x", text=""), False),
        (step("b", "write", path="out", text=""), False),
        (step("b", "build", source="out"), False),
        (step("b", "write", path="out/xy", text=""), True),
        (step("b", "write", path="out/x", text="", after="a"), True),
        (step("b", "write", path="y", text="${item}", for_each=["1", "2"]), False),
        (step("b", "write", path="y", text="${item}", for_each=["1", "2"], max_parallel=1), True),
        (step("b", "write", path="${item}", text="", for_each=["1", "2"]), True),
    ],
)
def test_write_conflicts(kit, second, ok):
    first = step("a", "write", path="out/x", text="")
    assert codes(check(plan(first, second), kit)) == ([] if ok else ["write_conflict"])
    kit.change("write", on_conflict="lock")
    assert check(plan(first, second), kit).ok


def test_an_unused_result_is_only_a_warning(kit):
    report = check(plan(BUILD, step("b", "echo"), output="${b}"), kit)
    assert (report.ok, [(d.code, d.step, d.severity) for d in report.diagnostics]) == (
        True,
        [("unused_result", "build", "warning")],
    )


def test_permissions_and_policy_say_what_decided(kit):
    kit.change("refund", permissions=["money"])
    document = plan(step("r", "refund", amount=600))
    assert "ann lacks the permission money" in check(document, kit, principal="ann").errors[0].message
    assert "refund" not in check(plan(step("r", "refnud")), kit).errors[0].hint
    teller = Principal("ann", permissions=["money"])
    assert check(document, kit, principal=teller).ok
    policy = Policy(rules=[{"tool": "ref*", "when": "arguments.amount > 500", "effect": "deny"}])
    [found] = check(document, kit, principal=teller, policy=policy).errors
    assert (found.code, "rule 1 (deny ref* when arguments.amount > 500)" in found.message) == (
        "permission_denied",
        True,
    )


def test_the_preview_follows_sensitive_data_and_marks_invented_values(kit):
    kit.change("build", sensitive=True)
    steps = (
        BUILD,
        step("m", "mail", to="ann", body="${build.digest}"),
        step("r", "refund", amount=2),
        step("s", "refund", amount=1200),
    )
    calls = check({"goal": "Tell Ann, and refund 1,200.00", "steps": steps}, kit).calls
    assert [(c.sensitive, c.unsourced) for c in calls] == [(True, []), (True, []), (False, ["amount"]), (False, [])]


@pytest.mark.parametrize(
    ("limits", "severity"),
    [
        ({"max_steps": 2}, "error"),
        ({"max_steps": 3}, "warning"),
        ({"max_cost": 5}, "error"),
        ({"max_seconds": 19}, "error"),
        ({"max_parallel": 1}, "warning"),
    ],
)
def test_budgets(limits, severity):
    work = tool(name="work", risk="medium", cost=2, duration=10)(lambda: None)
    document = plan(
        step("a", "work"), step("b", "work", after="a"), step("c", "work"), step("d", "work", when="inputs.x")
    )
    report = check(document, [work], inputs={"x": True}, budget=Budget(**limits))
    assert [(d.code, d.severity) for d in report.diagnostics] == [("over_budget", severity)]
    assert (report.estimate.calls, report.estimate.cost, report.estimate.critical_path) == (4, 8, ["a", "b"])


def test_declared_inputs_are_typed_even_before_they_are_given(kit):
    document = plan(step("r", "refund", amount="${inputs.n}"), inputs={"n": {"type": "number", "minimum": 1}})
    assert check(document, kit).ok and check(document, kit, inputs={"n": "2.5"}).ok
    assert codes(check(document, kit, inputs={"n": "0"})) == ["wrong_type"]
    assert codes(check({**document, "inputs": {"n": {"type": "array"}}}, kit)) == ["wrong_type"]


def test_a_long_chain_needs_no_recursion(kit):
    steps = [step(f"s{n}", "book", room="a", depends_on=[f"s{n - 1}"] if n else []) for n in range(3000)]
    assert check(plan(*steps), kit, achieve=["booked(a)"]).ok


def test_a_step_that_repeats_an_id_has_its_own_faults_reported_too(kit):
    report = check(plan(step("a", "echo"), step("a", "ecco"), step("a", "refund", amont=5)), kit)
    assert sorted(set(codes(report))) == ["duplicate_id", "missing_argument", "unknown_argument", "unknown_tool"]
    assert [call.tool for call in report.calls] == ["echo"]


def test_a_bad_reference_is_placed_at_its_own_key(kit):
    document = plan(step("a", "echo", value={"x": [1, "${b}"]}), output={"fine": "${a}", "bad": "see ${c}"})
    assert [found.path for found in check(document, kit).errors] == [
        ("steps", 0, "arguments", "value", "x", 1),
        ("output", "bad"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message", "hint"),
    [
        ({"stars": 4}, '4 is not one of "1", "2", "3", "4", "five"', 'For text, put quotes round it: "4".'),
        ({"stars": "fiv"}, '"fiv" is not one of "1", "2", "3", "4", "five"', 'Did you mean "five"?'),
        ({"zip": 10115}, '10115 is not of type "string"', 'For text, put quotes round it: "10115".'),
    ],
)
def test_a_wrong_literal_is_told_its_choices_and_its_fix(arguments, message, hint):
    fields = {"stars": {"enum": ["1", "2", "3", "4", "five"]}, "zip": {"type": "string"}}
    rate = Tool.from_schema(print, {"type": "object", "properties": fields}, name="rate")
    (found,) = check(plan(step("a", "rate", **arguments)), [rate]).errors
    assert message in found.message
    assert found.hint == hint
