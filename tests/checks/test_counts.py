"""The counts in a preview, against what the run then does."""

from pathlib import Path

import pytest
from support import cli_here, plan, step

from planrail import Plan, Policy, check
from planrail.checks.counts import CallCounts
from planrail.plans.graph import Graph

LIST = step("list", "echo", value=["a", "b", "c"])
NOTE = step("keep", "note", text="${item}")
NEVER = "size(steps.list) > 5"
CHANGES = {
    "a known list": (plan(NOTE | {"for_each": [1, 2]}), "2"),
    "an empty list": (plan(NOTE | {"for_each": []}), "0"),
    "a reference": (plan(LIST, NOTE | {"for_each": "${list}"}), "an unknown number"),
    "known lists, nested": (
        plan({"id": "each", "for_each": [[1, 2], [3]], "steps": [NOTE | {"for_each": "${item}"}]}),
        "3",
    ),
    "rounds": (
        plan(NOTE | {"repeat": {"start": 1, "next": "item < 3 ? item + 1 : null", "max": 9}}),
        "an unknown number",
    ),
    "a condition": (plan(LIST, step("keep", "note", text=1, when=NEVER)), "up to 1"),
    "after a condition": (plan(LIST, step("a", "echo", when=NEVER), step("keep", "note", text="${a}")), "up to 1"),
    "a body's condition": (
        plan(LIST, {"id": "all", "when": NEVER, "steps": [step("keep", "note", text=1)]}),
        "up to 1",
    ),
    "after an optional step": (plan(step("a", "fail", optional=True), step("keep", "note", text="${a}")), "up to 1"),
    "an optional body": (plan({"id": "all", "optional": True, "steps": [step("keep", "note", text=1)]}), "1"),
    "for": ("def f():\n note(0)\n for x in echo([1, 2]):\n  note(x)", "at least 1"),
    "while": ("def f():\n n = 0\n while echo(n) < 2:\n  note(n)\n  n += 1", "an unknown number"),
    "break": ("def f():\n for x in [1, 2, 3]:\n  if echo(x) > 1:\n   break\n  note(x)", None),
    "break last": ("def f():\n for x in [1, 2, 3]:\n  note(x)\n  if echo(x) > 1:\n   break", None),
    "continue": ("def f():\n for x in [1, 2, 3]:\n  if echo(x) > 1:\n   continue\n  note(x)", None),
    "return": ("def f():\n if echo(1):\n  return\n note(1)", "up to 1"),
    "return in a loop": ("def f():\n for x in [1, 2]:\n  note(x)\n  if echo(x):\n   return\n note(9)", None),
    "else": ("def f():\n if echo(1):\n  note(1)\n else:\n  note(2)\n note(3)", "1 to 3"),
    "except": ("def f():\n try:\n  fail()\n  note(1)\n except Exception:\n  note(2)", None),
    "a comprehension": ("def f():\n return [note(x) for x in [1, 2, 3] if echo(x) > 2]", None),
    "and": ("def f():\n return echo(0) and note(1)", "up to 1"),
}


def counts_of(given, kit, **options):
    report = check(given, kit, **options)
    assert report.ok, report
    return CallCounts(Graph(given), report.calls)


@pytest.mark.parametrize("name", CHANGES)
def test_the_run_makes_as_many_calls_as_the_preview_allowed_for(name, kit, host):
    given, said = CHANGES[name]
    given = Plan.from_python(given, kit) if isinstance(given, str) else Plan.model_validate(given)
    counts = counts_of(given, kit)
    assert host.run(plan=given).state == "succeeded"
    for count, made in ((counts.changes, len(kit.of("note"))), (counts.calls, len(kit.calls))):
        assert count.least <= made <= (made if count.most is None else count.most)
    assert said in (None, str(counts.changes))


def test_an_approval_that_a_rule_decides_on_real_values_is_not_counted_as_certain(kit):
    given = Plan.model_validate(plan(step("a", "echo", value=5), step("pay", "refund", amount="${a}")))
    for risk, effect, said in [
        ("high", "allow", "up to 1"),
        ("high", "deny", "1"),
        ("medium", "require_approval", "up to 1"),
        ("medium", "deny", "0"),
    ]:
        kit.change("refund", risk=risk)
        policy = Policy(rules=[{"tool": "refund", "when": "arguments.amount < 10", "effect": effect}])
        assert str(counts_of(given, kit, policy=policy).approvals) == said


def test_the_command_line_states_no_count_that_only_the_run_can_tell():
    Path("tools.py").write_text("from kit import reused_kit\nglobals().update(reused_kit().by_name)")
    Plan.model_validate(plan(LIST, step("send", "mail", to="${item}", for_each="${list}"))).save("plan.yaml")
    shown = cli_here("check", "plan.yaml", "--tools", "tools.py").out
    assert "1 to read, an unknown number to change, an unknown number to approve." in shown
