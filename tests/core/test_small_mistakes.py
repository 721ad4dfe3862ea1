"""Small mistakes that would otherwise change what a run does, or end it, without a word."""

import datetime
import inspect
from pathlib import Path

import pytest
from support import Host, cli, codes, plan, save, start, step

from planrail import BlockingRuntime, InputError, Policy, Refused, Runtime, check, tool


@pytest.mark.parametrize(("written", "meant"), [("refnud", "refund"), ("Refund", "refund"), ("rnu_*", "run_*")])
def test_a_rule_that_misspells_its_tool_is_refused(kit, written, meant):
    host = Host(kit, policy={"rules": [{"tool": written, "effect": "deny"}]})
    with pytest.raises(InputError) as raised:
        host.steps(step("a", "echo"))
    assert (f'"{meant}"' in raised.value.hint, kit.calls) == (True, [])


def test_a_rule_for_tools_that_are_not_loaded_is_a_warning(kit):
    report = check(plan(step("a", "echo")), kit, policy=Policy(rules=[{"tool": "git.*", "effect": "deny"}]))
    assert (report.ok, [found.code for found in report.diagnostics]) == (True, ["idle_rule"])


def test_a_misspelt_input_does_not_fall_back_on_the_default(kit):
    document = plan(step("a", "note", text="x", when="!inputs.dry"), inputs={"dry": {"default": False}})
    assert codes(check(document, kit, inputs={"dyr": True})) == ["unknown_input"]
    assert check(document, kit, inputs={"region": "eu"}).ok
    assert "unknown_field" in codes(check({**document, "inputs": {"dry": {"defualt": False}}}, kit))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("states.b == 'success'", ["bad_expression"]),
        ("'failure' != states['b']", ["bad_expression"]),
        ("states.b in ['failed', 'skiped']", ["bad_expression"]),
        ("steps.b.digest", ["wrong_type"]),
        ("steps.b.size > 0 && steps.b.size == '3'", ["wrong_type"]),
        ("states.b in ['failed', 'skipped'] || 'succeeded' == states.b", []),
        ("steps.b.size > 0.5 && size(steps.b.digest) == 3 && has(steps.b.files)", []),
        ("steps.b.digest == 'a' + 'b' || 'c' + steps.b.digest == 'cd' || string(steps.b.size) == '3'", []),
    ],
)
def test_a_condition_that_could_never_hold_is_refused(kit, condition, expected):
    assert codes(check(plan(step("b", "build", source="x"), step("c", "echo", when=condition)), kit)) == expected


def test_a_date_is_checked_before_anyone_approves():
    @tool
    def book(days: list[datetime.date], at: datetime.datetime | None = None) -> None: ...

    assert codes(check(plan(step("a", "book", days=["2025-01-31", "tomorrow"])), [book])) == ["wrong_type"]
    assert check(plan(step("a", "book", days=["2025-01-31"], at="2025-01-31 09:30")), [book]).ok


@pytest.mark.parametrize(
    ("faulty", "hint"),
    [
        ({"id": "b", "tool": "echo", "args": {}}, '"arguments"'),
        (step("b", "echo", value="${steps.a.size}"), "${a.size}"),
        (step("b", "echo", value="${input.x}"), "${inputs.x}"),
    ],
)
def test_another_formats_spelling_gets_ours_as_its_hint(kit, faulty, hint):
    assert hint in check(plan(step("a", "build", source="x"), faulty), kit).errors[0].hint


def test_an_answer_of_the_wrong_type_leaves_the_question_open():
    @tool(risk="low", effects=["scaled"])
    def scale(copies: int) -> int:
        return copies

    host = Host([scale])
    run = host.run(achieve=["scaled"])
    assert "integer" in run.requests[0].message
    with pytest.raises(Refused, match="does not fit"):
        host.answer(run.requests[0].id, "three")
    with pytest.raises(InputError, match="named by its id"):
        host.answer(run.requests[0], "3")
    host.answer(run.requests[0].id, "3")
    assert host.resume(run.id).output == 3
    assert 'did you mean "scaled"' in host.run(achieve=["scald"]).detail


def test_a_method_is_a_tool_of_its_object():
    class Shop:
        def __init__(self):
            self.held = []

        def release(self, result, item):
            self.held.remove(item)

        @tool(risk="medium", compensate=release)
        def hold(self, item: str) -> int:
            self.held.append(item)
            return len(self.held)

    shop = Shop()
    assert (Shop().hold("pot"), shop.hold is shop.hold) == (1, True)
    host = Host([shop.hold])
    run = host.steps(step("a", "hold", item="cup"))
    assert shop.held == ["cup"]
    host.rollback(run.id)
    assert shop.held == []


def test_tools_in_a_package_load_and_their_errors_can_be_traced():
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("shop/prices.py").write_text("PRICES = {}\n")
    Path("shop/agent.py").write_text(
        "from planrail import tool\nfrom . import prices\n\n"
        "@tool(risk='low')\ndef price(item: str) -> int:\n    return prices.PRICES[item]\n"
        "@tool(risk='low')\ndef lines() -> str:\n    return 'x' * 200 + '\\nlast line'\n"
    )
    document = save(plan(step("a", "price", item="cup"), step("b", "lines")))
    words = ["run", "--plan", document, "--tools", "shop/agent.py"]
    run = cli(*words, "--json").json
    assert run["steps"]["a"]["error"] == "KeyError: 'cup' (agent.py:6)"
    assert cli("log", run["id"], "--step", "b").out.endswith("\nlast line\n")
    traced = start(*words, "--debug").communicate()[1]
    assert "return prices.PRICES[item]" in traced


def test_planning_alone_reports_no_step_and_saves_over_no_program():
    cli("init")
    before, words = Path("tools.py").read_text(), ["plan", "--achieve", "published(notes)"]
    assert (cli(*words, "-o", "tools.py").status, Path("tools.py").read_text()) == (2, before)
    assert "cancelled" not in cli(*words, "-o", "p.yaml").out
    assert "run --plan p.yaml" in cli("run", "p.yaml").err
    assert cli("run", "Publish", "--model", "gpt-5").status == 2


def test_the_blocking_runtime_takes_the_same_arguments():
    assert inspect.signature(BlockingRuntime) == inspect.signature(Runtime)


@pytest.mark.parametrize(
    ("name", "text", "hint"),
    [
        ("p.yaml", "```yaml\nsteps: []\n```\n", "Remove the ``` lines"),
        ("p.json", '```json\n{"steps": []}\n```\n', "Remove the ``` lines"),
        ("p.yaml", "goal:\xa0Ship\nsteps: []\n", "no-break spaces"),
    ],
)
def test_text_pasted_from_a_page_is_told_what_came_with_it(name, text, hint):
    Path(name).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=hint):
        check(name, [])
