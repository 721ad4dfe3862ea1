"""The reward and the measures take a plan in Python as they take the same plan in JSON."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import plan, step

from planrail import Plan, tool
from planrail.evaluation import Case
from planrail.evaluation.measures import measure
from planrail.evaluation.trial import Conditions, rehearse
from planrail.learning import reward, rewards, trial_thread
from planrail.learning.training import _problem


@tool(risk="low")
def orders() -> list[str]:
    return ["a", "b"]


@tool(risk="low", effects=["checked({item})"])
def check(item: str) -> bool:
    return True


@tool(risk="medium", preconditions=["checked({item})"], effects=["shipped({item})"])
def ship(item: str) -> bool:
    return True


TOOLS = [orders, check, ship]
UNROLLED = plan(
    step("ca", "check", item="a"),
    step("sa", "ship", item="a", depends_on=["ca"]),
    step("cb", "check", item="b", depends_on=["sa"]),
    step("sb", "ship", item="b", depends_on=["cb"]),
)
CASE = Case(
    "ship",
    "Ship a and b",
    lambda: TOOLS,
    lambda trial: {"shipped(a)", "shipped(b)"} <= set(trial.run.facts),
    reference=UNROLLED,
)
LOOP = """\
def plan():
    for item in ["a", "b"]:
        check(item=item)
        ship(item=item)
"""
OVER_ORDERS = """\
def plan():
    shipped = 0
    for item in orders():
        if check(item):
            ship(item)
            shipped += 1
    return shipped * 2
"""


@pytest.mark.parametrize("reference", [UNROLLED, Plan.from_python(LOOP, TOOLS)], ids=["json", "python"])
def test_every_form_of_a_right_plan_scores_the_same(reference):
    computing = LOOP.replace("ship(item=item)", "if len(item) == 1:\n            ship(item=item.lower())")
    replies = [UNROLLED, LOOP, f"Here:\n```python\n{LOOP}```", Plan.from_python(LOOP, TOOLS), computing]
    (scored,) = {reward(replace(CASE, reference=reference), reply) for reply in replies}
    assert (scored.outcome, scored.wasted_steps) == ("reached", 0)


def test_a_reference_may_be_a_python_file_whose_tests_and_sums_allow_no_waste():
    Path("right.py").write_text(OVER_ORDERS)
    case = replace(CASE, reference=Path("right.py").resolve())
    assert reward(case, OVER_ORDERS).wasted_steps == 0
    assert reward(case, OVER_ORDERS.replace("return", "check('c')\n    return")).wasted_steps == 1
    measured = measure(rehearse(case, "workflow", Conditions()))
    assert [measured[name] for name in ("completion", "completeness", "dependency_accuracy")] == [1, 1, 1]
    assert measure(rehearse(replace(case, reference=UNROLLED), "workflow", Conditions()))["dependency_accuracy"] == 1


@pytest.mark.parametrize(("right", "wrong"), [("ship", "shipp"), ("check", "unheard_of")])
def test_source_that_does_not_compile_scores_as_the_same_mistake_in_json(right, wrong):
    steps = [it | {"tool": wrong} if it["tool"] == right else it for it in UNROLLED["steps"]]
    scored = reward(CASE, LOOP.replace(f"{right}(", f"{wrong}("))
    assert scored.outcome == "refused" and scored == reward(CASE, plan(*steps))


def test_source_that_the_check_refuses_scores_as_its_compiled_plan():
    source = LOOP.replace("check(item=item)", "check(item='a')")
    scored = reward(CASE, source)
    assert scored.outcome == "refused" and scored == reward(CASE, Plan.from_python(source, TOOLS))


@pytest.mark.parametrize(
    "broken",
    [
        lambda source: source + "    x = = 1\n",
        lambda source: source.replace("plan():", "plan()"),
        lambda source: source.replace('"]:', '"]'),
        lambda source: f"```python\n{source[:-6]}",
        lambda source: source + "    print(open('x'))\n",
        lambda source: source.replace("    for", "    return\n    for") + "    import os\n",
    ],
)
def test_breaking_the_source_gains_nothing_and_is_still_a_plan(broken):
    miss = LOOP.replace("check(item=item)", "check(item='a')")
    scored = reward(CASE, broken(miss))
    assert scored.outcome == "refused"
    assert reward(CASE, "def plan():\n    unheard_of()").value < scored.value <= reward(CASE, miss).value


@pytest.mark.parametrize("reply", ["I would call ship(item='a').", "def plan():\n    return 'shipped'", "def plan(:"])
def test_text_or_code_with_no_call_is_no_plan(reply):
    assert reward(CASE, reply).outcome == "no_plan"


ENDLESS = {
    "endless calls": "while True:\n        check('a')",
    "a long sum": "check(str(sum(range(10**12))))",
    "a huge value": "check('a' * 10**12)",
    "recursion": "check('a')\n    plan()",
    "a wait for an event": "wait(event='never', timeout=50)\n    check('a')",
    "many lines": "check('a')\n    " * 20_000,
    "many bad lines": "check('a') check(\n    " * 2000,
    "deep nesting": "check(" * 5000 + ")" * 5000,
    "nested lists": "".join(f"for x{n} in {list(range(50))}:\n" + "    " * (n + 2) for n in range(9))
    + "pass\n    no()",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_or_huge_program_gets_a_score(name):
    assert reward(CASE, f"def plan():\n    {ENDLESS[name]}\n").value < 0


@pytest.mark.parametrize(
    "body",
    [
        "while True:\n  wait(seconds=10**6)",
        "for i in range(90_000):\n  if i < 0: check('a')",
        "for i in range(150):\n  for j in range(150):\n   for k in range(150):\n    if i + j < -k: check('a')",
    ],
)
def test_a_program_that_would_take_minutes_is_stopped_and_leaves_no_trace(body, monkeypatch):
    folder = Path.cwd()
    with monkeypatch.context() as patch:
        patch.setattr(rewards, "_BUDGET", rewards._BUDGET.model_copy(update={"max_seconds": 0.3}))
        patch.setattr(trial_thread, "MAX_PROCESSOR_SECONDS", 0.3)
        assert reward(CASE, f"def plan():\n {body}\n").value < -0.25
    assert Path.cwd() == folder and reward(CASE, LOOP).outcome == "reached"


def test_a_prompt_is_in_the_language_that_is_set():
    assert "def ship(" in _problem(CASE, None, "python")["prompt"][0]["content"]
    assert "def ship(" not in _problem(CASE, None)["prompt"][0]["content"]
