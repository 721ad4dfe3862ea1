"""What each decision rested on, and the same questions put to another planner."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from kit import RELEASE
from support import FINISH, ROOT, STORE, Host, Script, call, cli, history, plan, propose, save, step

from planrail import BlockingRuntime
from planrail.core.planner_api import Meter
from planrail.core.planning.decision_log import recorded_decisions
from planrail.runtime.shadow import replay_against
from planrail.testing import ScriptedModel

ECHO = '{"steps": [{"id": "a", "tool": "echo", "arguments": {"value": 1}}]}'


def against(run, tools=None, **options):
    with BlockingRuntime(store=STORE, **options) as runtime:
        return asyncio.run(replay_against(history(run.id).turns, runtime._coordinator.bundles.configured, tools))


def test_the_journal_gives_back_just_what_the_planner_was_given(kit):
    script = Script(
        call("nothing"),
        {"decision": "clarify", "question": "Which?", "notes": {"n": 1}},
        propose(step("a", "book", room="a"), step("b", "fail", depends_on=["a"])),
        propose(step("a", "book", room="a"), step("c", "echo")),
        FINISH,
    )
    host = Host(kit, planner=script)
    run = host.run("Book", inputs={"n": 1}, facts=["open(hotel)"])
    host.answer(run.requests[0].id, "a")
    assert host.resume(run.id).state == "succeeded"

    def bare(context):
        left = {name: value for name, value in context.remaining.items() if name != "max_seconds"}
        return replace(context, meter=Meter(), relevant_tools=(), ask=None, remaining=left)

    assert len(script.contexts) >= 4
    assert [bare(question.context) for question in recorded_decisions(history(run.id).turns)] == [
        *map(bare, script.contexts)
    ]


def test_other_ids_order_and_remarks_are_the_same_decision(kit):
    run = Host(kit, planner=Script(propose(step("a", "echo", value=1), step("b", "note", text="x")))).run("Go")
    other = {**propose(step("n", "note", text="x"), step("e", "echo", value=1)), "reason_summary": "Why not"}
    assert against(run, planner=Script(other))["identical"]
    assert not against(run, planner=Script(propose(step("a", "echo", value=2), step("b", "note", text="x"))))[
        "identical"
    ]
    assert sorted(kit.names) == ["echo", "note"]


class OtherModel(ScriptedModel):
    name = "other"


@pytest.mark.parametrize(
    ("model", "planning", "changed"),
    [
        (ScriptedModel, None, []),
        (OtherModel, None, ["model"]),
        (ScriptedModel, {"instructions": "Be brief."}, ["prompt"]),
        (ScriptedModel, {"max_tools": 2}, ["tools", "prompt"]),
        (ScriptedModel, {"window": 9}, ["settings"]),
    ],
)
def test_it_says_what_changed(kit, model, planning, changed):
    run = Host(kit, planner="plan", model=ScriptedModel(ECHO)).run("Echo 1")
    found = against(run, planner="plan", model=model(ECHO), planning=planning)
    assert (found["identical"], [name for name, is_so in found["changed"].items() if is_so]) == (True, changed)


def test_a_plan_that_the_present_tools_refuse_differs(kit):
    script = Script({"decision": "plan", "plan": plan(*RELEASE)})
    run = Host(kit, planner=script).run("Release")
    kit.change("deploy", preconditions=["signed({digest})"])
    found = against(run, [made.spec.to_dict() for made in kit], planner=script)
    assert (found["differs_at"], found["changed"]["tools"], found["candidate"]["verdict"]) == (1, True, "refused")
    assert "unmet_precondition" in found["candidate"]["why"]


def test_the_command_shows_the_first_decision_that_differs_and_calls_no_tool():
    shutil.copy(ROOT / "tests/versioned/desk.py", ".")
    planners = {"good": {"use": "desk:Good"}, "lavish": {"use": "desk:Lavish"}}
    save({"tools": ["desk.py"], "planner": "good", "planners": planners}, "planrail.yaml")
    id = cli("run", "Handle order1", "--json").json["id"]
    cli("bundle", "create", "v2", "--planner", "lavish", "--suite", "desk.py")
    Path("calls.txt").unlink()

    assert [cli("replay", id, *more).status for more in ([], ["--against"], ["--planner", "good"])] == [0, 0, 2]
    done = cli("replay", id, "--against", "v2")
    assert (done.status, done.out.split("\n")[:4]) == (
        1,
        [
            "Decision 2 is the first to differ.  (idle)",
            '  recorded: tool_call: apologise(order="order1")',
            '  v2: tool_call: refund(order="order1")',
            "Changed: planner  Unchanged: model, tools, prompt, settings",
        ],
    )
    record = cli("replay", id, "--decision", "2", "--json").json
    assert [step["result"] for step in record["observed"]["steps"].values()] == ["order1 is late"]
    assert [(tool["name"], tool.get("risk")) for tool in record["tools"]][:2] == [
        ("look", "low"),
        ("apologise", "medium"),
    ]
    assert "It has: 1, 2, 3." in cli("replay", id, "--decision", "9").err
    assert not Path("calls.txt").exists()
