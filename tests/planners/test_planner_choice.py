"""How a planner is chosen: by `auto`, by name, and from an installed package."""

import sys
from pathlib import Path

import pytest
from puppet import calls, puppet
from support import Host, cli, history, plan, step

from planrail import InputError
from planrail.core.events import Decided
from planrail.planners import registry
from planrail.testing import ScriptedModel


def reasons(run):
    events = [event for turn in history(run.id).turns for event in turn.events if isinstance(event, Decided)]
    return [said for event in events if (said := event.decision.get("reason_summary"))]


@pytest.mark.parametrize(
    ("tools", "goal", "chosen"),
    [
        ("echo book", "Echo a word", "direct"),
        ("echo book", "Echo a word and book a room", "plan"),
        ("echo book", "Do a. Do b. Do c. Do d. Do e. Do f.", "hierarchical"),
        ("echo", "Find out why it is slow", "react"),
        ("echo book", "如果有空房就订", "rolling"),
        ("echo build run_tests", "Test it", "goal"),
    ],
)
def test_auto_weighs_the_goal_and_records_why(kit, tools, goal, chosen):
    run = Host([kit.by_name[name] for name in tools.split()], model=puppet([("echo", {})])).run(goal)
    assert (run.state, reasons(run)[0].startswith(f"chose {chosen}: ")) == ("succeeded", True)


def plain(kit, *names):
    return [kit.by_name[name] for name in ("echo", "fail", *names)]


def test_auto_escalates_after_a_failure(kit):
    model = ScriptedModel(calls(("fail", {})), plan(step("a", "echo", value="mended")))
    run = Host(plain(kit), model=model).run("Try")
    assert (run.output, "direct gave up" in reasons(run)[1], "so on to plan" in reasons(run)[1]) == (
        "mended",
        True,
        True,
    )


def test_auto_does_not_escalate_a_decline(kit):
    run = Host(plain(kit), model=ScriptedModel("No function can fly.")).run("Fly")
    assert (run.reason, run.usage["model_calls"]) == ("goal_not_met", 1)


def test_auto_does_not_hand_an_act_that_went_wrong_to_a_freer_planner(kit):
    kit.change("note", success_criteria=["false"])
    run = Host(plain(kit, "note"), model=ScriptedModel(calls(("note", {"text": "a"})))).run("Note")
    assert (run.reason, kit.names) == ("step_failed", ["note"])


@pytest.fixture
def package(workdir, monkeypatch):
    Path("outside.py").write_text(
        "class Finisher:\n    def next_step(self, context): return {'decision': 'finish', 'output': 'outside'}\n"
    )
    Path("outside-1.dist-info").mkdir()
    Path("outside-1.dist-info/METADATA").write_text("Name: outside\nVersion: 1\n")
    points = "finisher = outside:Finisher\nbroken = outside:Gone\ngoal = outside:Finisher\n"
    Path("outside-1.dist-info/entry_points.txt").write_text(f"[planrail.planners]\n{points}")
    monkeypatch.syspath_prepend(workdir)
    registry.installed.cache_clear()
    yield
    registry.installed.cache_clear()
    sys.modules.pop("outside", None)


def test_a_package_registers_a_planner_but_cannot_replace_a_built_in_one(package, kit):
    assert Host(kit, planner="finisher").run("Go").output == "outside"
    assert Host(kit, planner="goal").run(achieve=["booked(a)"]).output == "booking-a"
    assert 'Cannot load the planner "broken"' in Host(kit, planner="broken").run("Go").detail


def test_a_project_names_its_own_planner(package):
    Path("tools.py").write_text("from planrail import tool\n@tool(risk='low')\ndef a() -> int: return 1\n")
    Path("planrail.yaml").write_text("tools: [tools.py]\nplanners: {mine: {use: 'outside:Finisher'}}\n")
    assert cli("run", "Go", "--planner", "mine", "--json").json["output"] == "outside"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"planner": "raect"}, 'Did you mean "react"'),
        ({"planners": {"a": {"tools": ["echo"]}}}, "exactly one of"),
        ({"planners": {"a": {"use": "nope"}}}, 'no planner "nope"'),
        ({"planner": "a", "planners": {"a": {"policy": print, "tools": ["eco"]}}}, 'Did you mean "echo"'),
        ({"planning": {"critiqe": True}}, 'Did you mean "critique"'),
        ({"planning": {"judge_every": 1}}, "needs a model"),
    ],
)
def test_a_wrong_setting_is_named_before_any_run(kit, options, expected):
    with pytest.raises(InputError, match=expected):
        Host(kit, **options).run("Go")
