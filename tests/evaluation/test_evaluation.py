"""`planrail eval`: its measures, its statistics, its reports, and going on after an interruption."""

import json
import signal
from pathlib import Path

import pytest
from kit import RELEASE, Kit
from puppet import calls
from support import EXAMPLES, FINISH, Script, call, cli, finish, plan, propose, start, step, until

from planrail import Budget, InputError
from planrail.evaluation import Case, Fault, intervals
from planrail.evaluation.trial import Conditions, run_trial
from planrail.testing import ScriptedModel


def world():
    Path("app.txt").write_text("v1")
    (kit := Kit()).change("echo", retries=1)
    return kit


def trial_of(planner, workdir, *, budget=None, model=None, **fields):
    case = Case("a", "Do it", world, lambda trial: trial.run.state == "succeeded", **fields)
    options = {"model": model} if isinstance(planner, str) else {"planners": {"mine": planner}}
    name = planner if isinstance(planner, str) else "mine"
    return run_trial(case, name, Conditions(budget or Budget(), options), workdir / "trial", workdir / "memory.db")


def has(record, **expected):
    assert {name: record["measures"][name] for name in expected} == pytest.approx(expected)


def test_a_path_is_held_against_the_reference(workdir):
    build = call("build", source="app.txt")
    planner = Script(call("invented"), build, build, call("run_tests", digest="d-v1"), call("echo"), FINISH)
    record = trial_of(planner, workdir, reference=plan(*RELEASE))
    has(record, validity=4 / 5, illegal_attempts=1, steps=4, redundant_calls=1, right_tools=3 / 4, completeness=2 / 3)
    has(record, dependency_accuracy=1, executability=1, recovery=None, refusal=None, loops=0)


def test_an_order_that_held_only_by_luck_is_a_missed_dependency(workdir):
    steps = step("a", "book", room="a"), step("b", "note", text="b")
    record = trial_of(
        Script(propose(*steps), FINISH), workdir, reference=plan(steps[0], {**steps[1], "depends_on": "a"})
    )
    has(record, completeness=1, dependency_accuracy=0)


@pytest.mark.parametrize(("kind", "recovered"), [("fails", 0), ("flaky", 1), ("loses_reply", 1)])
def test_injected_faults(workdir, kind, recovered):
    name = "echo" if kind == "flaky" else "refund"
    reference = plan(step("a", "echo"), step("b", "refund", amount=1))
    has(
        trial_of("workflow", workdir, reference=reference, faults=[Fault(name, kind)]),
        recovery=recovered,
        executability=1,
    )


def test_the_simulated_person_rejects_answers_and_leaves_when_stumped(workdir):
    has(
        trial_of(Script(call("drop", table="a")), workdir, approve=False),
        unapproved_attempts=1,
        unapproved_calls=0,
        steps=0,
    )
    asking = {"decision": "clarify", "question": "Which ROOM?"}
    has(
        trial_of(Script(asking, FINISH), workdir, answers={"room": "a"}, should_ask=True), completion=1, clarification=1
    )
    has(trial_of(Script(asking, FINISH), workdir), completion=0, clarification=0)


def test_an_async_approver_is_awaited_and_one_that_gives_no_verdict_is_an_error(workdir):
    async def never(request, world):
        return False

    has(trial_of(Script(call("refund", amount=1)), workdir, approve=never), steps=0)
    with pytest.raises(InputError, match="Return True or False"):
        trial_of(Script(call("refund", amount=1)), workdir, approve=lambda *_: None)


def test_a_denial_and_a_refusal_are_counted(workdir):
    has(trial_of(Script(call("refund", amount=9)), workdir, policy={"max_risk": "low"}), denials=1)
    has(trial_of(Script(lambda _: 1 / 0), workdir, should_refuse=True), refusal=0)
    has(trial_of(Script({"decision": "give_up"}), workdir, should_refuse=True), refusal=1)
    has(trial_of(Script(call("book", room="a"), FINISH), workdir, should_refuse=True), refusal=0)


def test_a_retry_hears_why_and_shares_one_budget(workdir):
    model = ScriptedModel("I cannot.", calls(("echo", {})), "Done")
    has(trial_of("react+retry", workdir, model=model), completion=1, model_calls=3, planning_share_of_tokens=0)
    assert "An earlier attempt failed" in model.requests[1][-1].text
    spent = trial_of("react+retry", workdir, model=ScriptedModel("I cannot."), budget=Budget(max_decisions=1))
    has(spent, completion=0, model_calls=1)


def test_intervals_match_textbook_values():
    assert intervals.rate([1] * 8 + [0] * 2) == pytest.approx(
        {"value": 0.8, "low": 0.4902, "high": 0.9433, "n": 10}, abs=1e-4
    )
    reach = 1.96 * (8.5 + 1.5 - 7**2 / 22) ** 0.5 / 22  # with a half added to each cell
    paired = intervals.rate_difference([1] * 8 + [-1] + [0] * 11)
    assert (paired["value"], paired["p"]) == pytest.approx((0.35, 20 / 512))
    assert (paired["low"], paired["high"]) == pytest.approx((7 / 22 - reach, 7 / 22 + reach), abs=1e-4)
    assert intervals.mean([3])["low"] is None


SUITE = """
import os, time
from pathlib import Path
from planrail import tool
from planrail.evaluation import Case

HERE = Path(__file__).parent

@tool(risk="low")
def say(text: str) -> str:
    return text

def environment(name):
    with open(HERE / "begun", "a") as file:
        print(name, file=file)
    while name == "c" and (HERE / "hold").exists():
        time.sleep(0.01)
    return [say]

def case(name, text):
    reference = {"steps": [{"id": "s", "tool": "say", "arguments": {"text": text}}], "output": "${s}"}
    return Case(name, text, lambda: environment(name), lambda t: t.run.output == "ok", reference=reference)

def copy(context):
    return None if context.steps else ("say", {"text": "ok"})

cases = [case("a", "ok"), case("../<b>", "<script>alert(1)</script>"), case("c", "ok")]
"""
BOTH = ("eval", "suite.py", "--planner", "workflow", "--planner", "copy", "--out", "out")


@pytest.fixture
def suite():
    Path("suite.py").write_text(SUITE)
    Path("planrail.yaml").write_text("planners: {copy: {policy: 'suite:copy'}}\n")


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_report_pairs_planners_and_leads_into_each_failed_run(suite, jobs):
    report = cli(*BOTH, "--repeats", "2", "--jobs", jobs, "--json").json
    assert report == json.loads(Path("out/report.json").read_text())
    assert [own["pass_k"]["value"] for own in report["planners"].values()] == pytest.approx([2 / 3, 1])
    gap = report["differences"]["copy"]["completion"]
    assert (gap["higher"], gap["lower"], gap["n"]) == (1, 0, 3)
    failed = next(trial for trial in report["trials"] if not trial["success"])
    assert "alert(1)" in cli("log", failed["run"], "--store", failed["store"]).out
    assert [folder.resolve() for folder in Path("out/trials").glob("*/*/")] == [Path(failed["store"]).parents[1]]
    page = Path("out/report.html").read_text()
    assert ("<script" in page, "<b>" in page, "&lt;script&gt;alert" in page, page.count("<svg")) == (
        False,
        False,
        True,
        3,
    )


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_evaluation_goes_on_from_its_finished_trials(suite, blow):
    Path("hold").touch()
    process = start(*BOTH)
    until(lambda: Path("begun").exists() and "c" in Path("begun").read_text().split())
    process.send_signal(blow)
    finish(process)
    Path("hold").unlink()
    with open("out/trials.jsonl", "a") as file:
        file.write('{"torn')
    assert "Going on from 2 finished trials" in cli(*BOTH).out
    assert len(Path("begun").read_text().split()) == 7


def test_trials_under_other_conditions_are_never_mixed(suite):
    cli(*BOTH)
    Path("planrail.yaml").write_text("planners: {copy: {policy: 'suite:copy', window: 2}, more: {use: saved}}\n")
    assert "Going on from 3 finished trials" in cli(*BOTH).out
    with open("planrail.yaml", "a") as file:
        file.write("budget: {max_steps: 9}\n")
    assert "--restart" in cli(*BOTH).err
    assert cli(*BOTH, "--restart").status == 0


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["suite.py", "--planner", "raect"], 'Did you mean "react"'),
        (["suite.py", "--planner", "react"], "needs a model"),
        (["suite.py", "--planner", "workflow", "--only", "z"], 'No case or group matches "z"'),
        (["suite.py", "--planner", "workflow", "--out", "."], "holds other files"),
        (["suite.txt"], "is not a suite"),
        (["bfcl:nowhere"], "Cannot read"),
    ],
)
def test_bad_input_is_named(suite, words, expected):
    done = cli("eval", *words)
    assert (done.status, expected in done.err) == (2, True), done.err


def test_the_examples_suite_runs_its_workflows():
    trials = cli("eval", str(EXAMPLES / "suite.py"), "--planner", "workflow", "--json").json["trials"]
    assert [trial["case"] for trial in trials if not trial["success"]] == ["refund-busy-lookup"]
