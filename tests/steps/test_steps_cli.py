"""Bodies, events and retries on the command line."""

import asyncio
import shlex
from pathlib import Path

import pytest
from support import STORE, cli_here, plan, save, step

from planrail import Principal, Runtime

TOOLS = """
from pathlib import Path
from planrail import ToolFailed, tool

@tool(risk="low")
def look(name: str) -> str:
    if Path(f"locked-{name}").exists():
        raise ToolFailed(f"{name} is locked")
    return name.upper()

@tool(risk="medium", once="ticket:{name}", on_repeat="skip")
def ticket(name: str, text: str) -> str:
    return text

@tool(risk="high")
def pay(name: str) -> None:
    with open("ledger", "a") as file:
        file.write(name)
"""


@pytest.fixture(autouse=True)
def project():
    Path("step_tools.py").write_text(TOOLS)
    save({"tools": ["step_tools.py"], "store": STORE}, "planrail.yaml")
    inner = plan(step("look", "look", name="${inputs.name}"), inputs={"name": {"type": "string"}}, output="${look}")
    save(inner, "inner.json")
    body = [
        step("pay", "pay", name="${item}"),
        {"id": "tell", "plan": "inner.json", "arguments": {"name": "${item}"}, "depends_on": ["pay"]},
    ]
    save(plan({"id": "each", "for_each": ["a", "b", "c"], "steps": body, "output": "${tell}"}, output="${each}"))


@pytest.fixture
def failed():
    """Its second item has failed inside the sub-plan, and its third was rejected."""
    Path("locked-b").touch()
    run = cli_here("run", "--plan", "plan.json", "--json").json
    a, b, c = (request["id"] for request in run["requests"])
    cli_here("approve", a, b, "--as", "ann", "--no-resume")
    assert cli_here("reject", c, "--as", "ann").status == 1
    return run["id"]


def test_a_retry_takes_up_items_that_stopped_at_different_depths(failed):
    Path("locked-b").unlink()
    (request,) = cli_here("retry", failed, "--json").json["requests"]
    assert cli_here("approve", request["id"], "--as", "ann", "--json").json["output"] == ["A", "B", "C"]
    assert sorted(Path("ledger").read_text()) == ["a", "b", "c"] and cli_here("replay", f"{failed}r1").status == 0
    assert f"planrail log {failed} --step 'each[0]'" in cli_here("log", f"{failed}r1", "--step", "each[0]").out


def test_status_names_each_failure_inside_a_step(failed):
    rows = [line.split(maxsplit=2) for line in cli_here("status", failed).out.splitlines() if line.startswith("    ")]
    assert [row[:2] for row in rows] == [["each[1]/tell/look", "failed"], ["each[2]/pay", "failed"]]
    assert rows[0][2] == "b is locked"


def test_status_tells_of_a_call_that_an_earlier_night_made():
    for night in ("monday", "tuesday"):
        body = [step("t", "ticket", name="${item}", text=night)]
        save(plan({"id": "each", "for_each": ["a"], "steps": body, "output": "${t}"}, output="${each}"))
        run = cli_here("run", "--plan", "plan.json", "--key", night, "--json").json
    assert run["output"] == ["monday"] and "it was not made" in cli_here("status", run["id"]).out


def test_the_log_of_a_step_in_a_body(failed):
    assert cli_here("log", failed, "--step", "each[0]/tell/look").out.endswith("\nA\n")
    assert cli_here("log", failed, "--step", "each/tell/look").out.count("calling") == 2
    for given, meant in (("look", "each/tell/look"), ("each[1]/pya", "each[1]/pay"), ("each/tel", "each/tell")):
        assert meant in cli_here("log", failed, "--step", given).err


@pytest.mark.parametrize("words", [("check",), ("graph",), ("run", "--dry-run", "--plan")])
def test_a_look_at_a_plan_reaches_into_its_sub_plans(words):
    shown = cli_here(*words, "plan.json")
    assert shown.status == 0 and "look" in shown.out and not Path("ledger").exists()


def test_status_says_when_a_timer_ends():
    async def begin():
        async with Runtime(store=STORE) as runtime:
            return (await runtime.start(plan=plan({"id": "nap", "wait": {"seconds": 1000}}))).id

    assert 'Step "nap" waits until 2' in cli_here("status", asyncio.run(begin())).out


@pytest.mark.parametrize("tenant", ["default", "a shop"])
def test_the_printed_command_sends_the_event_to_the_runs_tenant(host, tenant):
    waits = plan({"id": "w", "wait": {"event": "ci done", "timeout": 600}}, output="${w}")
    run = host.run(plan=waits, principal=Principal("bo", tenant=tenant))
    command = cli_here("status", run.id).out.splitlines()[-1].replace("JSON", "5")
    assert "1 run waited" in cli_here(*shlex.split(command)[1:]).out
    assert host.resume(run.id).output == 5
    assert "is not JSON" in cli_here("signal", "ci", "--data", "green").err
