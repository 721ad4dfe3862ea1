"""The planner `plan`, given a reply in Python, and saved plans in Python."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from planrail import BlockingRuntime, InputError, ToolFailed, tool
from planrail.planners.saved_plans import SavedPlans
from planrail.testing import ScriptedModel
from planrail.tools.catalog import Catalog

PYTHON = {"plan_language": "python"}
SOURCE = """def plan():
    order = find(number=7)
    charge(amount=order.total * 2)
    return f"charged {order.total * 2}"
"""


class Order(BaseModel):
    total: int


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = []

    @tool(risk="low")
    def find(number: int) -> Order:
        """Find an order."""
        calls.append(("find", number))
        return Order(total=number)

    @tool(risk="medium")
    def charge(amount: int) -> str:
        calls.append(("charge", amount))
        return "paid"

    @tool(risk="medium")
    def mail(to: str) -> str:
        if to == "old":
            raise ToolFailed("no such address")
        calls.append(("mail", to))
        return "sent"

    def start(*replies, goal="Charge it", planner="plan", planning=PYTHON, **options):
        start.model = ScriptedModel(*replies)
        tools = [find, charge, mail]
        with BlockingRuntime(tools, store="runs.db", model=start.model, planner=planner, planning=planning) as runtime:
            result = runtime.run(goal, **options)
            assert runtime.replay(result.id)["identical"]
            return result

    start.calls = calls
    start.sent = lambda number: "\n".join(message.text for message in start.model.requests[number])
    return start


@pytest.mark.parametrize("planning", [PYTHON, {}])
@pytest.mark.parametrize(
    "form", ["{}", "Here it is:\n```python\n{}```\nDone.", "<think>\ndef plan():\n    mail(to='x')\n</think>\n{}"]
)
def test_a_reply_in_python_is_taken_whatever_the_setting(run, planning, form):
    assert run(form.format(SOURCE), planning=planning).output == "charged 14"
    assert run.calls == [("find", 7), ("charge", 14)]
    assert ("def find(number: int) -> Order:" in run.sent(0)) == bool(planning)


def test_a_dict_in_the_source_is_not_taken_for_the_reply(run):
    assert run('def plan():\n    asked = {"question": "x"}\n    return mail(to=asked["question"])').output == "sent"


def test_parameters_are_the_runs_inputs_or_their_defaults(run):
    wrong = "def plan(who: str):\n    return charge(amount=1)"
    right = "def plan(number: int, times: int = 3):\n    return charge(amount=number * times)"
    assert run(wrong, right, inputs={"number": 2, "unused": 1}).state == "succeeded"
    assert run.calls == [("charge", 6)] and '"who" is not an input' in run.sent(1)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("input(order)", ["line 3: ", "| input(order)", "Take it as a parameter"]),
        ("mail(to=order.totl)", ["line 3: ", "| mail(to=order.totl)", '"total"']),
    ],
)
def test_a_refusal_goes_back_with_its_line(run, fault, told):
    draft = SOURCE.replace("    charge", f"    {fault}\n    charge")
    assert run(draft, SOURCE.replace("    return", "    mail(to='a')\n    return")).state == "succeeded"
    assert [text for text in told if text not in run.sent(1).partition("That was refused")[2]] == []
    assert run.calls == [("find", 7), ("charge", 14), ("mail", "a")]


@pytest.mark.parametrize("fault", ["input(1)", "charge(amount='x')"])
def test_a_repair_may_not_drop_an_action(run, fault):
    run(f"{SOURCE.replace('    return', f'    {fault}; return')}", "def plan():\n    return find(number=7)", SOURCE)
    assert "The repair drops charge" in run.sent(2) and run.calls == [("find", 7), ("charge", 14)]


def test_a_revision_sees_its_source_and_repeats_nothing(run):
    first = "def plan():\n    charge(amount=1)\n    charge(amount=2)\n    return mail(to='old')\n"
    second = first.replace("old", "new").replace("    charge(amount=2)", "    # paid\n    charge(amount=2)")
    assert run(first, "def plan(:", second).output == "sent"
    assert run.calls == [("charge", 1), ("charge", 2), ("mail", "new")]
    assert all(first in run.sent(n) and "mail is at line 4" in run.sent(n) for n in (1, 2))


def test_it_can_still_ask_or_decline(run):
    assert run('{"question": "Which order?"}').requests[0].message == "Which order?"
    assert "no refunds" in run('{"cannot": "no refunds"}').detail


@pytest.mark.parametrize(
    "source", ["from helper import go\ndef plan():\n    go()", "def plan():\n    run_plan('helper.py')"]
)
def test_a_models_source_reaches_no_file(run, source):
    Path("helper.py").write_text("def go():\n    charge(amount=5)\n")
    assert run(source, '{"cannot": "no"}').state == "failed"
    assert run.calls == [] and "That was refused" in run.sent(1)


def test_a_saved_plan_in_python_fits_a_goal_and_can_be_named(run):
    Path("twice.py").write_text(
        'def twice(number: int):\n    """Charge {number} twice over"""\n    return charge(find(number).total * 2)'
    )
    planning = PYTHON | {"plans": ["twice.py"]}
    assert run(goal="Charge 4 twice over", planner="saved", planning=planning).output == "paid"
    assert run('def plan():\n    return run_plan("twice.py", number=5)', planning=planning).output == "paid"
    assert [amount for name, amount in run.calls if name == "charge"] == [8, 10]
    assert "twice.py(number): Charge {number} twice over" in run.sent(0)


def test_a_saved_plan_that_does_not_compile_is_refused_at_the_start(run):
    Path("bad.py").write_text("def bad():\n    chrage(amount=1)")
    with pytest.raises(InputError, match=r"bad\.py:2"):
        run(planning={"plans": ["bad.py"]})


def test_a_saved_plan_waits_for_tools_that_are_not_there_yet(tmp_path):
    (path := tmp_path / "one.py").write_text("def one():\n    return later()")
    catalogs = []

    def catalog():
        if not catalogs:
            raise InputError("The MCP servers are not running.")
        return catalogs[0]

    saved = SavedPlans([path], catalog)
    catalogs.append(Catalog([tool(lambda: 1, name="later")]))
    assert [it.plan.steps[0].tool for it in saved] == ["later"]
