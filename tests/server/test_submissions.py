"""Checking a plan by line, running one with no planner, and reading submitted text off the event loop."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hosting import in_a_thread, refusal
from support import FINISH, ROOT, STORE, Script, cli, patch, plan, save, step, until

from planrail.compiler import loading

STEPS = "goal: g\nsteps:\n  - id: a\n    tool: echo\n"


def lines_of(site, text, **more):
    found = site.admin.ok("POST", "checks", {"plan_text": text, **more})
    return [(it["line"], it["message"]) for it in found["faults"] if it["severity"] == "error"]


def test_each_fault_has_its_line_and_no_run_is_made(site):
    for text, line, said in [
        (STEPS + "    tool: fail\n", 5, "tool"),
        (STEPS + "\targuments: {}\n", 5, "This is not valid YAML"),
        (STEPS + "    description: \x07\n", 5, "not valid YAML"),
        (STEPS + "    arguments: {value: [\n\n", 5, "not valid YAML"),
        (STEPS.replace("\n", "\r\n") + "    colour: red\r\n", 5, "colour"),
        (STEPS + "  - id: b\n    plan: other.yaml\n", 6, "no saved plan"),
        ('{"steps": [],\n "steps": []}', 2, "steps"),
        ('{"goal": "\\ud83d\\ude00",\n\t"steps": [\n\t\t{"id": "a", "tool": "eco"}]}', 3, '"eco"'),
        ("# A plan\ndef greet:\n    echo(1)", 2, "This is not valid Python"),
        ("def greet():\n    import os\n    os.remove('a')", 2, ""),
        ("def greet():\n    for x in [1]:\n        deploy('api', 'd')", 3, "tested"),
        ("just words", None, "does not hold a plan"),
    ]:
        ((found_at, message),) = lines_of(site, text)
        assert (found_at, said in message) == (line, True), (text, message)
    assert lines_of(site, STEPS) == []
    assert site.admin.read("runs")["items"] == []


def test_a_check_gives_the_inputs_and_needs_a_plan_and_the_right_to_start(site):
    text = "def pay(amount: float, to: str = 'ann'):\n    mail(to, str(amount))"
    found = site.admin.ok("POST", "checks", {"plan_text": text})
    assert [(it["name"], it["required"]) for it in found["inputs"]] == [("amount", True), ("to", False)]
    assert [(it["code"], it["hint"]) for it in found["faults"]] == [("missing_input", "Give it a value.")]
    assert lines_of(site, text, inputs={"amount": 2.0}) == []
    assert refusal(site.admin.post("checks", json={"goal": "Pay"})) == (422, "invalid")
    reader = site.person("bob", "runs:read")
    for route in ("checks", "previews", "runs", "dry-runs"):
        assert refusal(reader.post(route, json={"plan_text": "def ("})) == (403, "forbidden")


def test_with_replan_false_no_planner_is_asked_even_after_a_restart_or_a_retry(kit):
    planner = Script(patch(step("other", "note", text="new"), remove=["try"]), FINISH)
    steps = [step("send", "mail", to="ann"), step("try", "fail", depends_on=["send"])]
    with in_a_thread(kit, planner=planner) as site:
        run = site.admin.run(*steps, replan=False)
    with in_a_thread(kit, planner=planner) as site:
        assert site.admin.respond(run).is_success
        site.admin.settled(run, "failed")
        site.admin.settled(site.admin.ok("POST", f"runs/{run['id']}/retry"), "failed")
        assert (planner.contexts, kit.names) == ([], ["mail", "fail", "fail"])

        assert site.admin.run(step("try", "fail"))["state"] == "succeeded"
        assert kit.of("note") == ["new"]


def test_with_replan_false_a_pinned_bundles_planner_is_not_asked(kit, workdir):
    (workdir / "mender.py").write_text(
        "class Mender:\n    def next_step(self, context):\n"
        f"        return {FINISH} if context.trigger == 'idle' else {patch(step('b', 'note', text=1), remove=['a'])}"
    )
    shutil.copy(ROOT / "tests/versioned/desk.py", workdir)
    save({"tools": ["desk.py"], "store": STORE, "planners": {"mender": {"use": "mender:Mender"}}}, "planrail.yaml")
    assert cli("bundle", "create", "v1", "--planner", "mender", "--suite", "desk.py").status == 0
    sys.path.append(str(workdir))
    with in_a_thread(kit, bundle="v1") as site:
        runs = [site.admin.run(step("a", "fail"), replan=replan) for replan in (False, True)]
    assert [(run["bundle"], run["state"]) for run in runs] == [("v1", "failed"), ("v1", "succeeded")]


def test_replan_false_refuses_what_needs_a_planner(site):
    for body, said in [
        ({"goal": "Do it"}, "needs"),
        ({"plan": plan(step("a", "echo"), partial=True)}, "partial"),
        ({"plan": plan({"id": "rest", "goal": "More", "planner": "goal"})}, '"rest" is left to a planner'),
    ]:
        reply = site.admin.post("runs", json=body | {"replan": False})
        assert (reply.status_code, said in reply.json()["error"]["message"]) == (422, True)
    assert site.admin.read("runs")["items"] == []


@pytest.mark.parametrize("route", ["runs", "checks", "previews", "dry-runs"])
def test_other_callers_are_served_while_a_slow_source_compiles(site, monkeypatch, route):
    compile_text, entered, release = loading.compile_text, [], threading.Event()

    def held(text, tools):
        if "slow" in text:
            entered.append(text)
            assert release.wait(30)
        return compile_text(text, tools)

    monkeypatch.setattr(loading, "compile_text", held)
    bob = site.person("bob", "runs:start")
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(site.admin.post, route, json={"plan_text": "def slow():\n echo(1)"}) for _ in range(2)]
        try:
            until(lambda: entered)
            assert bob.run(plan_text="def quick():\n echo(1)")["state"] == "succeeded"
            assert len(entered) == 1
        finally:
            release.set()
        assert [it.result().is_success for it in slow] == [True, True]
