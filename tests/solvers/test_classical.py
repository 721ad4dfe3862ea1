"""Classical planning: both engines, the `solver` planner, and what each may claim."""

import os
import random
import sys

import pytest
from puzzles import CRANE, action, crates
from support import Host

from planrail import InputError, Tool, check, probe
from planrail.solvers import read_pddl, solve
from planrail.solvers.classical import downward, forward
from planrail.testing import ScriptedModel

engines = pytest.mark.parametrize("engine", ["built-in", "fast-downward"])


def solved(problem, **options):
    return solve(problem.tools, facts=problem.facts, achieve=problem.achieve, **options)


@engines
def test_an_engine_finds_the_best_plan_proves_that_there_is_none_and_leaves_no_file(engine):
    best = solved(read_pddl(CRANE, crates()), optimal=True, engine=engine)
    assert (best.status, best.cost, best.engine, best.calls[0]) == (
        "optimal",
        6,
        engine,
        ("take", {"a": "c", "b": "a"}),
    )
    assert solved(read_pddl(CRANE, crates("(and (on a b) (on b a))")), engine=engine).status == "unsolvable"
    assert os.listdir() == []


@engines
def test_costs_decide_what_is_best(engine):
    tools = [
        action("fly", [], ["there"], cost=2.5),
        action("walk", [], ["half"], cost=0.5),
        action("on", ["half"], ["there"], cost=1),
    ]
    found = solve(tools, achieve=["there"], optimal=True, engine=engine)
    assert (found.status, found.cost, [name for name, _ in found.calls]) == ("optimal", 1.5, ["walk", "on"])


def fewest_steps(tools, facts, goals):
    def holds(texts, state):
        return all((text.removeprefix("not ") in state) != text.startswith("not ") for text in texts)

    level, seen, steps = {frozenset(facts)}, set(), 0
    while level and not any(holds(goals, state) for state in level):
        seen |= level
        moves = [(state, t.spec.effects) for state in level for t in tools if holds(t.spec.preconditions, state)]
        level = {s - {e[4:] for e in made} | {e for e in made if e[:4] != "not "} for s, made in moves} - seen
        steps += 1
    return steps if level else None


def test_it_agrees_with_exhaustive_search_on_random_catalogs():
    chance, verdicts = random.Random(1), set()

    def some(most):
        return [chance.choice(["", "", "not "]) + name for name in chance.sample("pqrstu", chance.randint(1, most))]

    for _ in range(150):
        tools, facts, goals = [action(f"t{n}", some(2), some(3)) for n in range(7)], chance.sample("pqrstu", 2), some(3)
        found = solve(tools, facts=facts, achieve=goals, optimal=True)
        assert found.cost == fewest_steps(tools, facts, goals)
        assert (Host(tools).plan(facts=facts, achieve=goals).state == "succeeded") == (found.status == "optimal")
        verdicts.add(found.status)
    assert verdicts == {"optimal", "unsolvable"}


def test_running_out_proves_nothing_and_a_greedy_plan_is_not_called_best(monkeypatch):
    problem, search = read_pddl(CRANE, crates()), forward.search
    assert solved(problem, seconds=1e-9).status == "unknown"
    monkeypatch.setattr(
        forward, "search", lambda task, best, *rest: ("unknown", []) if best else search(task, best, *rest)
    )
    found = solved(problem, optimal=True, engine="built-in")
    plan = problem.plan(f"({name} {' '.join(given.values())})" for name, given in found.calls)
    assert (found.status, "before a plan was proved best" in found.detail) == ("feasible", True)
    assert check(plan, problem.tools, facts=problem.facts, achieve=problem.achieve).ok


def test_a_tool_that_it_cannot_use_spoils_the_proof():
    found = solve([action("make", [], ["made(file:{path})"], ["path"])], achieve=["made(file:a)"])
    assert (found.status, "cannot use make" in found.detail) == ("unknown", True)


def test_without_the_extra_it_still_solves_and_names_the_extra_when_asked_for_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "up_fast_downward", None)
    assert not downward.is_installed()
    assert solved(read_pddl(CRANE, crates())).status == "optimal"
    with pytest.raises(InputError, match=r"\[fast-downward\]"):
        solved(read_pddl(CRANE, crates()), engine="fast-downward")


def test_by_default_a_puzzle_goes_to_the_solver_and_runs():
    problem = read_pddl(CRANE, crates())
    run = Host(problem.tools).run(facts=problem.facts, achieve=problem.achieve)
    assert (run.state, run.usage["steps"], run.usage["replans"]) == ("succeeded", 6, 0)


DRIVE = {
    "needs": ["at({van}, {a})", "road({a}, {b})"],
    "gives": ["not at({van}, {a})", "at({van}, {b})"],
    "parameters": ["van", "a", "b"],
}
ROADS = ["road(x, y)", "road(y, z)", "road(x, 桥)", "road(桥, w)", "road(w, z)"]


def test_independent_steps_are_left_unordered():
    run = Host([action("drive", **DRIVE)]).plan(
        facts=["at(1, x)", "at(2, x)", *ROADS], achieve=["at(1, z)", "at(2, z)"]
    )
    van = {step["id"]: step["arguments"]["van"] for step in run.plan["steps"]}
    edges = [(van[step["id"]], van[other]) for step in run.plan["steps"] for other in step.get("depends_on", ())]
    assert sorted(edges) == [("1", "1"), ("2", "2")]


def test_after_a_failure_it_avoids_that_call_but_not_the_tool():
    tools = [action("drive", **DRIVE, fails=lambda b, **_: b == "y")]
    run = Host(tools).run(facts=["at(1, x)", *ROADS], achieve=["at(1, z)"])
    assert [step.arguments["b"] for step in run.steps.values()] == ["桥", "w", "z"]


def test_it_looks_at_the_world_again_when_that_has_changed():
    roads = set(ROADS)

    def closes_the_road(b, **_):
        roads.difference_update({"road(y, z)"})
        roads.add("road(y, w)")

    tools = [
        action("drive", **DRIVE, fails=closes_the_road),
        probe("road({a}, {b})")(lambda a, b: f"road({a}, {b})" in roads),
    ]
    run = Host(tools).run(facts=["at(1, x)", "road(y, w)", *ROADS], achieve=["at(1, z)"])
    assert (run.state, run.usage["replans"], [s.arguments["b"] for s in run.steps.values()]) == (
        "succeeded",
        1,
        ["y", "w", "z"],
    )


def test_look_ups_fill_what_the_facts_leave_open(kit):
    run = Host(kit, planner="solver").run(
        achieve=["deployed(api)"], inputs={"source": "app.txt"}, facts=["tested(old)"]
    )
    assert run.requests[0].arguments == {"service": "api", "digest": "d-v1"}


def test_a_look_up_or_an_input_does_not_cost_the_solver_its_plan_and_a_narrowed_search_claims_no_proof(kit):
    last_trip = Tool.from_schema(dict, {}, name="last", risk="low", returns={"properties": {"b": {"type": "string"}}})
    found = solve(
        [action("drive", **DRIVE), last_trip], facts=["at(1, x)", *ROADS], achieve=["at(1, z)"], inputs={"a": "x"}
    )
    assert (found.status, found.cost) == ("optimal", 2)
    assert solve(kit, facts=["tested(old)"], achieve=["deployed(api)"], optimal=True).status == "feasible"


def reading(goal, *replies, risk="medium"):
    problem = read_pddl(CRANE, crates())
    host = Host(problem.tools, model=ScriptedModel(*replies), tool_options={"*": {"risk": risk}})
    return host, host.run(goal, facts=problem.facts)


def test_a_model_names_the_goal_facts_is_corrected_and_explains():
    _, run = reading("Put b on c", {"facts": ["on(b, crate_c)"]}, {"facts": ["on(b, c)"]}, "b is on c now.")
    assert (run.output, run.usage["steps"]) == ({"reached": ["on(b, c)"], "explanation": "b is on c now."}, 2)


@pytest.mark.parametrize(
    ("goal", "fact", "risk", "said"),
    [
        ("Put b on c", "on(b, c)", "high", "read the goal as: on(b, c)."),
        ("Put b on c within 2 hours", "on(b, c)", "medium", "does not use 2 hours"),
        ("Put b on c", "on(c, a)", "medium", "true already"),
    ],
)
def test_a_person_confirms_a_risky_or_doubtful_reading_before_any_step(goal, fact, risk, said):
    host, run = reading(goal, {"facts": [fact]}, "Done.", risk=risk)
    assert (said in run.requests[0].message, run.steps) == (True, {})
    assert [request.kind for request in host.approved(run).requests] == ["approval"] * (risk == "high")


def test_after_a_proof_auto_asks_no_freer_planner():
    _, run = reading("Put a on b and b on a", {"facts": ["on(a, b)", "on(b, a)"]})
    assert (run.reason, "is unsolvable" in run.detail) == ("goal_not_met", True)


def test_an_amendment_withdraws_a_confirmation_and_is_not_taken_for_one():
    host, run = reading("Put b on c", {"facts": ["on(b, c)"]}, {"facts": ["down(c)"]}, risk="high")
    host.amend(run.id, goal="Put c down")
    run = host.resume(run.id)
    assert (["down(c)" in request.message for request in run.requests], run.steps) == ([True], {})
