"""Dry runs, and the planners that search in a model of the world."""

import asyncio
from pathlib import Path

import pytest
from kit import RELEASE
from puppet import calls
from puzzles import CRANE, action, crates
from support import FINISH, STORE, Host, Script, call, cli, plan, step

from planrail import InputError, Refused, ToolFailed
from planrail.search import Guess, Prediction, live
from planrail.solvers import read_pddl
from planrail.testing import ScriptedModel


def outcomes(dry):
    return [(step.step, step.outcome) for step in dry.steps]


def test_a_dry_run_by_declared_effects_calls_nothing_and_makes_no_value_up(host, kit):
    maybe = step("tell", "mail", to="a", when="steps.build.size > 9")
    dry = host.dry_run(plan=plan(*RELEASE, maybe, step("never", "echo", when="false")))
    assert (dry.ok, kit.calls, host.runs(), dry.facts) == (True, [], [], ["deployed(api)", "tested(${build.digest})"])
    assert dict(outcomes(dry)) == {**{s["id"]: "succeeds" for s in RELEASE}, "tell": "uncertain", "never": "skipped"}


def test_a_simulators_results_flow_on_and_are_held_to_the_criteria(kit):
    def simulate(tool, arguments, before):
        return {"build": {"digest": "d", "files": ["x", "y"]}, "run_tests": False}.get(tool, NotImplemented)

    each = step("each", "note", text="${item}", for_each="${build.files}")
    dry = Host(kit, planning={"simulator": simulate}).dry_run(plan=plan(*RELEASE, each), achieve=["deployed(api)"])
    assert outcomes(dry)[1:3] == [("test", "fails"), ("deploy", "skipped")]
    assert ([s.arguments["text"] for s in dry.steps[3:]], "deployed(api) would not hold" in dry.detail) == (
        ["x", "y"],
        True,
    )


def test_a_models_guess_is_marked_as_one(kit):
    model = ScriptedModel({"works": True, "result": 5})
    dry = Host(kit, model=model, planning={"simulator": "model"}).dry_run(plan=plan(step("a", "refund", amount=5)))
    assert (dry.steps[0].basis, dry.steps[0].result) == ("guess", 5)


def test_doubt_and_guesses_pass_downstream(kit):
    def simulate(tool, arguments, before):
        return Guess(False) if tool == "echo" else NotImplemented

    steps = step("a", "echo"), step("b", "drop", table="t", when="steps.a"), RELEASE[0], RELEASE[1]
    dry = Host(kit, planning={"simulator": simulate}).dry_run(plan=plan(*steps))
    found = {s.step: (s.outcome, s.basis) for s in dry.steps}
    assert (found["b"], found["test"]) == (("skipped", "guess"), ("uncertain", "declared"))


def test_a_simulator_is_told_of_the_calls_that_were_really_made():
    def simulate(tool, arguments, before):
        if (tool == "ship") != any(call.tool == "build" for call in before):
            raise ToolFailed("not now")

    tools = [action("build", [], ["built"]), action("ship", [], ["shipped"])]
    assert (
        Host(tools, planner="saycan", planning={"simulator": simulate}).run(achieve=["built", "shipped"]).state
        == "succeeded"
    )


def test_the_command_shows_who_must_approve_and_refuses_an_invalid_plan():
    cli("init")
    before = set(Path().rglob("*"))
    done = cli("run", "--achieve", "published(notes)", "--dry-run")
    assert (done.status, "needs approval" in done.out, "nothing was changed" in done.out) == (0, True, True)
    assert {path for path in set(Path().rglob("*")) - before if "__pycache__" not in str(path)} == set()
    Path("bad.yaml").write_text("steps: [{id: a, tool: nope}]")
    assert "bad.yaml:1" in cli("run", "--plan", "bad.yaml", "--dry-run").out


def test_a_live_world_reads_but_refuses_a_side_effect_unless_it_can_be_reset(kit):
    tools = [kit.by_name[name] for name in ("echo", "book")]
    assert asyncio.run(live(tools)("echo", {"value": 1}, [])) == 1
    with pytest.raises(Refused, match="side effects"):
        asyncio.run(live(tools)("book", {"room": "a"}, []))
    resettable = live(tools, reset=lambda: kit.calls.append("reset"))
    asyncio.run(resettable("book", {"room": "b"}, [Prediction("s", "book", {"room": "a"})]))
    assert kit.calls == [("echo", 1), "reset", ("book", "a"), ("book", "b"), "reset"]
    with pytest.raises(InputError, match="cannot really call mail"):
        live(kit)


@pytest.mark.parametrize(
    ("planner", "search"), [("tree", {"width": 9}), ("tree", {"method": "depth_first"}), ("lats", {})]
)
def test_a_search_planner_solves_a_puzzle_and_makes_only_the_chosen_calls(planner, search):
    problem = read_pddl(CRANE, crates())
    host = Host(problem.tools, planner=planner, planning={"search": {**search, "depth": 6, "max_calls": 500}})
    run = host.run(facts=problem.facts, achieve=problem.achieve)
    assert (run.state, run.usage["steps"]) == ("succeeded", 6)
    assert '* take(a="c", b="a")' in cli("graph", run.id, "--search", "--store", STORE).out


def test_a_simulator_steers_a_search_round_a_failure():
    def simulate(tool, arguments, before):
        if tool == "fly":
            raise ToolFailed("fog")

    tools = [action("fly", [], ["there"]), action("drive", [], ["there"])]
    run = Host(tools, planner="tree", planning={"simulator": simulate}).run(achieve=["there"])
    assert list(run.steps) == ["drive"]


def test_out_of_budget_the_best_so_far_goes_to_a_person():
    tools = [action("a", [], ["p"]), action("b", ["p"], ["q"])]
    host = Host(tools, planner="tree", planning={"search": {"max_calls": 2}})
    run = host.run(achieve=["p", "q"])
    assert ("The best so far is: a()" in run.requests[0].message, run.steps) == (True, {})
    assert host.approved(run).state == "succeeded"
    assert host.run(achieve=["q"]).state == "failed"  # a step that meets no goal is not offered as progress


def test_a_model_proposes_and_values_and_its_references_stay_references(kit):
    first, second = (
        calls(("mail", {"to": "x"}), ("build", {"source": "app.txt"})),
        calls(("note", {"text": "${build.digest}"})),
    )
    model = ScriptedModel(first, {"score": 1}, {"score": 7}, second, {"score": 10, "done": True})
    run = Host(kit, planner="tree", model=model, planning={"search": {"width": 1}}).run("Note the digest")
    assert (run.state, kit.calls) == ("succeeded", [("build", "app.txt"), ("note", "d-v1")])


def test_saycan_passes_over_what_is_useful_but_not_feasible(kit):
    offered = calls(("deploy", {"service": "a", "digest": "d"}), ("book", {"room": "a"}), ("note", {"text": "a"}))
    model = ScriptedModel(offered, {"score": 9}, {"score": 6, "done": True})
    planning = {"feasibility": lambda tool, *_: 0.5 if tool == "book" else 1}
    assert (Host(kit, planner="saycan", model=model, planning=planning).run("Go").state, kit.names) == (
        "succeeded",
        ["note"],
    )


def test_sound_critics_send_any_planner_back_and_cannot_be_overruled(kit):
    def cap(calls, context):
        return [f"{c['arguments']['amount']} is over the cap" for c in calls if c["arguments"].get("amount", 0) > 9]

    planner = Script(call("refund", amount=50), call("refund", amount=5), FINISH)
    run = Host(kit, planner=planner, planning={"critics": cap}).run("Refund")
    assert (run.requests[0].arguments, "50 is over the cap" in planner.contexts[1].diagnostics[0].message) == (
        {"amount": 5},
        True,
    )
    assert (
        Host(kit, planner=Script(call("refund", amount=50)), planning={"critics": cap}).run("Refund").state == "failed"
    )
