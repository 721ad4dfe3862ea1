"""Bundles, and their way from shadow through canary to live."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from hosting import in_a_thread
from support import POSTGRES, ROOT, STORE, Host, everything_stored, history, save, until
from support import cli as in_a_new_process
from support import cli_here as cli

from planrail import BlockingRuntime, InputError, Principal
from planrail.core.events import Decided
from planrail.journal.journal import Journal
from planrail.journal.rollouts import RolloutStore
from planrail.rollout.health import Limits, breach
from planrail.rollout.state import Canary
from planrail.tools.adapters.python import load_tools

KINDS = ("Good", "Twin", "Bad", "Lavish", "Looping", "Broken", "Stuck", "Asking", "Blocking")


@pytest.fixture(autouse=True)
def desk(workdir):
    """A host with no planner of its own, so it follows the rollout."""
    shutil.copy(ROOT / "tests/versioned/desk.py", workdir)
    configure()
    sys.path.append(str(workdir))
    yield Host(load_tools("desk.py"))
    sys.modules.pop("desk", None)


def configure(**more):
    planners = {kind.lower(): {"use": f"desk:{kind}"} for kind in KINDS}
    save({"tools": ["desk.py"], "store": STORE, "planner": "good", "planners": planners, **more}, "planrail.yaml")


def ok(*words):
    done = cli(*words, "--json")
    assert done.status == 0, done.err
    return done.json


def refused(*words):
    done = cli(*words)
    assert done.status in (1, 2)
    return done.err


def bundled(name, *, evaluated=False, live=False):
    ok("bundle", "create", name, "--planner", name, "--suite", "desk.py")
    if evaluated or live:
        ok("bundle", "evaluate", name)
    if live:
        ok("rollout", "promote", name)


def calls_made():
    return Path("calls.txt").read_text().split()


def test_a_bad_candidate_is_caught_in_shadow_and_rolled_back_as_a_canary(desk):
    bundled("good", live=True)
    bundled("bad")
    ok("rollout", "shadow", "bad")
    runs = [desk.run(f"Handle order{n}") for n in range(3)]
    assert [(run.state, run.bundle, run.usage["input_tokens"]) for run in runs] == [("succeeded", "good", 30)] * 3
    assert calls_made() == ["look", "apologise"] * 3

    report = cli("rollout", "report", "bad", "--json")
    assert (report.status, report.json["decisions"], report.json["same"]) == (1, 9, 0)
    assert report.json["concerns"] == ["refused by the check in 9 decisions, against 0 live"]
    assert "unknown_tool" in report.err

    assert ok("bundle", "evaluate", "bad")["rates"] == {"good": 1, "bad": 1}  # its suite does not show the fault
    ok("rollout", "canary", "bad", "--share", "100", "--max-loop-rate", "1")
    runs = [desk.run(f"Handle order{n}") for n in range(5)]
    assert [(run.bundle, run.state) for run in runs] == [("bad", "failed")] * 3 + [("good", "succeeded")] * 2
    status = ok("rollout", "status")
    assert (status["live"], status["canary"], status["by"]) == ("good", None, "planrail")
    assert (
        status["move"]
        == "the canary bad was rolled back: 3 of 3 runs chose a wrong tool, and max_wrong_tool_rate is 0.2"
    )
    assert "rolled back already" in refused("rollout", "rollback", "bad")
    assert "rolled back since it was evaluated" in refused("rollout", "promote", "bad")


@pytest.mark.parametrize(
    ("name", "limits", "why"),
    [("looping", [], "2 of 2 runs looped"), ("twin", ["--max-cost", "0.005"], "the mean cost of 2 runs came to 0.03")],
)
def test_loops_and_cost_roll_a_canary_back(desk, name, limits, why):
    bundled(name, evaluated=True)
    ok("rollout", "canary", name, "--share", "100", *limits)
    assert [cli("run", "Handle order1", "--json").json["bundle"] for _ in range(3)] == [name, name, None]
    assert why in ok("rollout", "status")["move"]


def test_a_few_failures_among_many_runs_are_no_breach():
    good = {"loops": False, "wrong_tools": False, "failures": False, "cost": 0, "tokens": 0}
    bad = {**good, "failures": True}
    mixes = [(3, 0), (4, 0), (4, 20), (30, 70), (31, 69)]
    assert [(n, m) for n, m in mixes if breach([bad] * n + [good] * m, Limits())] == [(4, 0), (31, 69)]


def test_a_canarys_share_is_stable_and_only_grows():
    def taken(share, by, people):
        return {who for who in people if Canary(bundle="v2", share=share, by=by, since=0).takes(who)}

    agents = [Principal(f"agent{n}") for n in range(1000)]
    assert 70 < len(taken(10, "agent", agents)) < 130
    assert taken(10, "agent", agents) < taken(50, "agent", agents) < taken(100, "agent", agents) == set(agents)
    assert len(taken(50, "tenant", agents)) in (0, 1000)


def test_a_run_keeps_its_bundle_through_promotion_and_rollback(desk):
    bundled("good", live=True)
    first = desk.run("Refund order1")
    bundled("twin", live=True)
    second = desk.run("Refund order2")
    assert ok("rollout", "rollback", "twin")["live"] == "good"
    assert "rolled back already" in refused("rollout", "rollback", "twin")
    assert "keeps its bundle" in refused("resume", second.id, "--planner", "good")
    assert [desk.approved(run).output for run in (first, second)] == ["Good", "Twin"]
    decisions = [e for turn in history(second.id).turns for e in turn.events if isinstance(e, Decided)]
    assert [(d.basis["bundle"], d.basis["kind"], d.basis["tools"]) for d in decisions] == [
        ("twin", "desk:Twin", ["look", "apologise", "refund"])
    ] * 3
    assert "with the bundle twin" in cli("log", second.id).out
    assert ok("rollout", "rollback", "good")["live"] is None


def test_what_is_named_outright_overrides_the_rollout(desk):
    bundled("twin", live=True)
    bundled("good")
    ways = [[], ["--planner", "good"], ["--bundle", "good"]]
    assert [ok("run", "Handle order1", *way)["bundle"] for way in ways] == ["twin", None, "good"]
    assert Host(desk.tools, bundle="good").run("Handle order1").output == "Good"
    assert Host(desk.tools, planning={"window": 1}).run(achieve=["x"]).bundle is None
    assert "brings its own planner" in refused("run", "Handle x", "--bundle", "good", "--planner", "twin")
    assert 'Did you mean "good"' in refused("plan", "Handle x", "--bundle", "goood")
    assert cli("plan", "Handle x", "--bundle", "good").status == 0


def test_promotion_needs_a_pass_against_the_bundle_that_is_live():
    bundled("lavish")
    assert "has not been evaluated" in refused("rollout", "canary", "lavish")
    assert cli("bundle", "evaluate", "lavish").status == 1
    assert "it completed 0% of its suite; the pass rate is 80%" in refused("rollout", "promote", "lavish")
    bundled("twin", evaluated=True)
    bundled("good", live=True)
    assert 'not been evaluated against "good"' in refused("rollout", "promote", "twin")
    assert [(b["name"], b["evaluation"]["passed"], b["roles"]) for b in ok("bundle", "list")] == [
        ("lavish", False, []), ("twin", True, []), ("good", True, ["live"]),
    ]  # fmt: skip


def test_a_bundle_never_changes(desk):
    save({"goal": "Greet", "steps": [{"id": "a", "tool": "look", "arguments": {"order": "first"}}]}, "greet.json")
    configure(planning={"plans": ["greet.json"]})
    made = ok("bundle", "create", "v1", "--planner", "saved", "--suite", "desk.py")
    assert ok("bundle", "create", "v1", "--planner", "saved", "--suite", "desk.py") == made
    Path("greet.json").write_text(Path("greet.json").read_text().replace("first", "second"))
    assert "none changes" in refused("bundle", "create", "v1", "--planner", "saved", "--suite", "desk.py")
    assert ok("run", "Greet", "--bundle", "v1")["steps"]["a"]["result"] == "first is late"

    Path("desk.py").write_text(Path("desk.py").read_text().replace("range(2)", "range(1)"))
    assert "desk.py has changed since" in in_a_new_process("bundle", "evaluate", "v1").err
    bundled("twin")
    Path("desk.py").write_text(Path("desk.py").read_text().replace("0.01", "0.025"))
    assert "desk:Twin has changed since" in in_a_new_process("run", "Greet", "--bundle", "twin").err
    assert in_a_new_process("run", "Greet", "--bundle", "v1").status == 0  # it holds none of that code


def test_a_bundle_holds_the_planners_that_its_own_can_reach():
    planners = {
        "chief": {"use": "desk:Good", "milestone_planner": "part"},
        "part": {"use": "goal"},
    }
    configure(
        planner="chief", planners=planners | {"aide": {"use": "goal", "description": "Helps"}, "other": {"use": "goal"}}
    )
    assert list(ok("bundle", "create", "v1", "--suite", "desk.py")["planners"]) == [*planners, "aide"]


@pytest.mark.parametrize(
    ("words", "config", "said"),
    [
        (["../v1"], {}, "cannot name a bundle"),
        (["v1", "--pass-rate", "80"], {}, "pass rate cannot be"),
        (["v1", "--planner", "react"], {}, "needs a model"),
        (["v1", "--planner", "gold"], {}, 'Did you mean "good"'),
        (["v1"], {"model": "openai:m", "model_settings": {"extra_headers": {"Authorization": "x"}}}, "would be stored"),
        (
            ["v1"],
            {"model": "openai:m", "model_settings": {"extra_headers": {"Ocp-Apim-Subscription-Key": "x"}}},
            "stored",
        ),
        (["v1"], {"model": "openai:m", "model_settings": {"extra_body": {"token": "x"}}}, "would be stored"),
    ],
)
def test_a_bundle_that_could_not_work_is_not_made(words, config, said):
    configure(**config)
    assert said in refused("bundle", "create", *words, "--suite", "desk.py")
    assert ok("bundle", "list") == []


@pytest.mark.parametrize(
    ("name", "limits", "concern"),
    [
        ("twin", [], None),
        ("lavish", [], "it chose tools with side effects that the runs never planned: refund"),
        ("broken", [], "failed in 3 decisions, against 0 live"),
        ("asking", [], "asked a person in 3 decisions, against 0 live"),
        ("stuck", ["--max-seconds", "0.05"], "out of budget in 1 decision, against 0 live"),
    ],
)
def test_whatever_a_shadow_does_the_run_is_the_same(name, limits, concern):
    bundled(name)
    assert "no decision in shadow" in refused("rollout", "report", name)
    ok("rollout", "shadow", name, *limits)
    run = ok("run", "Handle order1")
    assert (run["output"], run["usage"]["cost"], calls_made()) == ("Good", 0.03, ["look", "apologise"])
    assert cli("rollout", "report", name, "--json").json["concerns"] == ([concern] if concern else [])
    assert ok("rollout", "stop")["shadow"] is None


def test_a_shadow_follows_a_run_across_a_wait_and_is_asked_each_question_once(desk):
    bundled("good", live=True)
    bundled("twin")
    ok("rollout", "shadow", "twin")
    run = desk.run("Refund order1")
    assert ok("rollout", "report", "twin")["decisions"] == 2
    desk.approved(run)
    assert [ok("rollout", "report", "twin")[name] for name in ("decisions", "same")] == [3, 3]


def test_a_service_takes_up_a_rollout_without_a_restart(desk):
    bundled("good", live=True)
    bundled("twin", evaluated=True)
    with in_a_thread(desk.tools) as site:
        first = site.admin.run(goal="Handle order1")
        ok("rollout", "promote", "twin")
        ok("rollout", "shadow", "good")
        second = site.admin.run(goal="Handle order2")
        with contextlib.closing(Journal(STORE)) as journal:
            until(lambda: len(RolloutStore(journal).findings("good", "opinion")) == 3)
    assert [(run["bundle"], run["output"]) for run in (first, second)] == [("good", "Good"), ("twin", "Twin")]


def test_eval_compares_bundles_with_planners():
    bundled("lavish")
    report = ok("eval", "desk.py", "--planner", "good", "--bundle", "lavish", "--jobs", "2")
    rates = {name: own["measures"]["completion"]["value"] for name, own in report["planners"].items()}
    assert rates == {"good": 1, "bundle:lavish": 0}


def test_looking_at_a_rollout_makes_no_store(desk):
    assert ok("rollout", "status")["live"] is None
    assert cli("plan", "Handle order1").status == 0
    with (
        pytest.raises(InputError, match='no bundle "v1"'),
        BlockingRuntime(desk.tools, store=STORE, bundle="v1") as runtime,
    ):
        runtime.run("Handle order1")
    assert POSTGRES or not Path(STORE).exists()


def test_a_live_bundle_with_no_model_is_named_as_the_reason():
    Path("facts.py").write_text("from planrail.evaluation import generated_cases\ncases = generated_cases(1)\n")
    for words in ("bundle create v1 --planner solver --suite facts.py", "bundle evaluate v1", "rollout promote v1"):
        ok(*words.split())
    configure(model="openai:m")
    assert 'the bundle "v1" has none' in refused("run", "Handle order1")


def test_a_shadow_that_blocks_holds_up_no_run_and_leaves_nothing_of_a_pruned_one(desk):
    bundled("good", live=True)
    bundled("blocking")
    ok("rollout", "shadow", "blocking")
    with BlockingRuntime(desk.tools, store=STORE) as runtime:
        first = runtime.run("Handle private1")
        until(Path("blocked").exists)
        assert runtime.run("Handle order2").state == "succeeded"
        ok("prune", first.id)
        Path("freed").touch()
    assert ok("rollout", "report", "blocking")["runs"] == 1
    assert b"private1" not in everything_stored()


def test_pruning_keeps_a_canarys_record_and_the_archive_keeps_bundles_and_opinions(desk):
    bundled("good", evaluated=True)
    bundled("twin")
    ok("rollout", "canary", "good", "--share", "100")
    ok("rollout", "shadow", "twin")
    run = desk.run("Handle order1")
    ok("prune", run.id, "--archive", "old.db")
    assert ok("rollout", "status")["health"]["canary"]["runs"] == 1
    assert ok("rollout", "report", "twin", "--store", "old.db")["decisions"] == 3
    assert ok("replay", run.id, "--against", "good", "--store", "old.db")["identical"]


def test_no_evaluation_passes_on_anothers_trials_or_on_fewer_cases():
    Path("more.py").write_text("import os, desk\ncases = desk.cases[: int(os.environ.get('CASES', 2))]\n")
    ok("bundle", "create", "v1", "--suite", "more.py")
    ok("eval", "more.py", "--bundle", "v1", "--out", "o")
    assert "another purpose" in refused("bundle", "evaluate", "v1", "--out", "o")
    ok("bundle", "create", "v1", "--suite", "more.py", "--store", "other.db")
    for more in ([], [], ["--store", "other.db"]):
        assert "[1/2]" in cli("bundle", "evaluate", "v1", *more).out
    assert "has changed since" in in_a_new_process("bundle", "evaluate", "v1", env=os.environ | {"CASES": "1"}).err


def test_no_other_bundle_goes_live_past_a_canary():
    bundled("good", evaluated=True)
    bundled("twin", evaluated=True)
    ok("rollout", "canary", "good")
    assert '"good" is the canary' in refused("rollout", "promote", "twin")


def test_a_bundle_that_cannot_load_is_not_rolled_back_to_and_can_be_replaced():
    shutil.copy("desk.py", "suite.py")
    for name in ("twin", "good"):
        for words in (
            f"bundle create {name} --planner {name} --suite suite.py",
            f"bundle evaluate {name}",
            f"rollout promote {name}",
        ):
            ok(*words.split())
    Path("desk.py").write_text(Path("desk.py").read_text().replace("Does the same", "Differs"))
    assert "cannot be loaded" in in_a_new_process("rollout", "rollback", "good").err
    assert in_a_new_process("rollout", "rollback", "good", "--force").status == 0
    assert "cannot be loaded here: desk:Twin" in in_a_new_process("rollout", "status").out
    assert [in_a_new_process(*words, "good").status for words in (["bundle", "evaluate"], ["rollout", "promote"])] == [
        0,
        0,
    ]
