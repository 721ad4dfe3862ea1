"""Constraint problems: the solver, its conflicts, and its uses as a tool, a planner and a scheduler of plans."""

import itertools
import random
import sys

import pytest
from support import Host, cli, plan, save, step

from planrail import InputError
from planrail.planners.llm.quantities import unused_quantities
from planrail.plans.graph import Graph
from planrail.solvers import constraint_tool, schedule_plan, solve_constraints, violations
from planrail.solvers.constraints.format import read_problem
from planrail.solvers.constraints.solving import _KINDS
from planrail.testing import ScriptedModel

MEETING = {
    "kind": "schedule",
    "tasks": [{"id": "talk", "duration": 60, "windows": [["9:00", "12:00"]], "uses": ["ann", "bo"]}],
    "resources": {"ann": {"busy": [["9:00", "9:30"], ["15:00", "16:00"]]}, "bo": {"busy": [["10:00", "10:45"]]}},
}


def random_problem(kind, chance):
    def span():
        return sorted([chance.randint(0, 6), chance.randint(0, 6)])

    def maybe(**fields):
        return {name: value for name, value in fields.items() if chance.random() < 0.4}

    entries = [{"id": id, **maybe(optional=True, value=2)} for id in "abc"]
    if kind == "assignment":
        items = [{**e, "costs": {"x": chance.randint(0, 5), "y": 2}, **maybe(size=2, allowed=["y"])} for e in entries]
        slots = {name: {"capacity": chance.randint(1, 4), **maybe(at_least=1)} for name in "xy"}
        return {"kind": kind, "items": items, "slots": slots, **maybe(apart=[["a", "b"]], together=[["b", "c"]])}
    timed = [{**e, "duration": chance.randint(1, 2), **maybe(windows=[span(), span()])} for e in entries]
    timed[2] |= maybe(after="a")
    if kind == "schedule":
        resources = {"r": {"capacity": chance.randint(1, 3), **maybe(busy=[span()])}}
        tasks = [{**e, "uses": {"r": chance.randint(0, 2)}} for e in timed]
        return {"kind": kind, "tasks": tasks, "resources": resources, "deadline": 7}
    travel = {a: {b: chance.randint(0, 2) for b in "sabc" if chance.random() < 0.8} for a in "sabc"}
    timed[0] |= maybe(covers=[[3, 4]])
    return {"kind": kind, "stops": timed, "travel": travel, "deadline": 7, **maybe(start="s", end="s", may_wait=False)}


@pytest.mark.parametrize("kind", ["schedule", "assignment", "routing"])
def test_the_solver_agrees_with_trying_every_answer(kind):
    chance, verdicts = random.Random(0), set()
    for _ in range(30):
        problem = read_problem(random_problem(kind, chance))

        def merit(answer, problem=problem):
            return sum(e.value for e in problem.entries if e.id not in answer), _KINDS[kind].cost(problem, answer)

        choices = itertools.product([None, *("xy" if kind == "assignment" else range(7))], repeat=3)
        answers = [{id: c for id, c in zip("abc", chosen, strict=True) if c is not None} for chosen in choices]
        best = min((merit(answer) for answer in answers if not violations(problem, answer)), default=None)
        found = solve_constraints(problem)
        assert (merit(found.answer) if found.status == "optimal" else None) == best, problem
        assert bool(found.conflict) == (best is None)
        verdicts.add(found.status)
    assert verdicts == {"optimal", "unsolvable"}


def test_stops_that_take_no_time_keep_their_order():
    stops = [{"id": "wipe", "place": "x", "after": "backup"}, {"id": "backup", "place": "x"}]
    problem = {"kind": "routing", "stops": stops, "travel": {}}
    assert list(solve_constraints(problem).answer) == ["backup", "wipe"]
    assert violations(problem, {"wipe": 0, "backup": 0}) == ["wipe comes after backup"]


def test_a_problem_in_the_inputs_needs_no_goal_and_no_tools():
    assert cli("run", "--inputs", save({"problem": MEETING}), "--json").json["output"]["answer"] == {"talk": 645}
    assert 'Did you mean "schedule"' in cli("run", "--inputs", save({"problem": {**MEETING, "kind": "shedule"}})).out


def test_a_conflict_names_only_the_rules_that_take_part():
    done = cli("solve", save({**MEETING, "deadline": "11:30"}), "--json")
    assert (done.status, done.json["conflict"]) == (
        1,
        [
            "talk cannot be left out",
            "talk, which takes 60, lies within 540 to 720",
            "ann is busy from 540 to 570",
            "bo is busy from 600 to 645",
            "everything ends by 690",
        ],
    )
    assert "talk: 645 to 705" in cli("solve", save(MEETING)).out


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ({"uses": ["anne"]}, 'no resource "anne". Did you mean "ann"'),
        ({"after": "x"}, 'no task "x"'),
        ({"duration": 1.5}, "duration must be"),
        ({"windows": [["9am", "5pm"]]}, '"9am" is not a time'),
        ({"windows": [[5, 1]]}, "ends before it begins"),
        ({"lenght": 1}, "Unknown field"),
    ],
)
def test_a_wrong_problem_is_named(task, expected):
    with pytest.raises(InputError, match=expected):
        solve_constraints({**MEETING, "tasks": [{**MEETING["tasks"][0], **task}]})


def test_no_time_is_unknown_and_a_missing_extra_is_named(monkeypatch):
    assert solve_constraints(MEETING, seconds=1e-9).status == "unknown"
    monkeypatch.setitem(sys.modules, "ortools.sat.python.cp_model", None)
    with pytest.raises(InputError, match=r"\[cpsat\]"):
        solve_constraints(MEETING)


def test_as_a_tool_its_answer_feeds_a_later_step(kit):
    solving = step("s", "solve_constraints", problem=MEETING, success_criteria=["result.status == 'optimal'"])
    run = Host([*kit, constraint_tool()]).steps(solving, step("n", "note", text="${s.answer.talk}"))
    assert (run.state, kit.of("note")) == ("succeeded", [645])


def test_a_problem_in_the_inputs_becomes_calls_in_the_solved_order_with_no_model(kit):
    def stop(id, **more):
        return {
            "id": id,
            "call": {"tool": "note", "arguments": {"text": [f"{id} at {{start}} ${{x}}", "{end}"]}},
            **more,
        }

    travel = {"a": {"b": 9, "c": 9}, "b": {"c": 1}, "c": {"a": 1}}
    problem = {
        "kind": "routing",
        "stops": [stop("a", duration=2), stop("b"), {"id": "c"}],
        "travel": travel,
        "may_wait": False,
    }
    run = Host(kit).run("Do the round", inputs={"problem": problem})
    assert (kit.of("note"), run.output["status"]) == ([["b at 0 ${x}", 0], ["a at 2 ${x}", 4]], "optimal")
    assert run.plan["steps"][1]["depends_on"] == ["b"]


ASKED = (
    "Schedule 1 hour as early as possible from 9am to 12:00. "
    "Ann is busy 9:00 to 9:30 and 3 PM to 4 PM, Bo 10:00 to 10:45."
)


def test_a_model_writes_the_problem_down_is_corrected_and_explains(kit):
    model = ScriptedModel({**MEETING, "resources": {}}, MEETING, "Meet at 10:45.")
    output = Host(kit, model=model).run(ASKED).output
    assert (output["answer"], output["unused"], output["explanation"]) == ({"talk": 645}, [], "Meet at 10:45.")
    assert ('no resource "ann"' in model.requests[1][-1].text, "bo is busy from 600 to 645" in output["reading"]) == (
        True,
        True,
    )


def test_auto_does_not_hand_an_impossible_problem_to_a_freer_planner(kit):
    run = Host(kit, model=ScriptedModel({**MEETING, "deadline": "10:00"})).run(ASKED)
    assert (run.reason, "cannot all hold" in run.detail) == ("goal_not_met", True)


def test_an_approved_reading_does_not_outlive_an_amendment(kit):
    def written(amount):
        return {
            **MEETING,
            "tasks": [{**MEETING["tasks"][0], "call": {"tool": "refund", "arguments": {"amount": amount}}}],
        }

    host = Host(kit, model=ScriptedModel(written(1), written(2)))
    run = host.run(ASKED)
    host.approve(run.requests[0].id, by="ann")
    host.amend(run.id, constraint="Refund 2")
    assert "refund(amount=2)" in host.resume(run.id).requests[0].message


def test_a_reading_that_loses_a_number_is_confirmed_before_anything_changes(kit):
    task = {**MEETING["tasks"][0], "duration": 1, "call": {"tool": "note", "arguments": {"text": "{start}"}}}
    host = Host(kit, model=ScriptedModel({**MEETING, "tasks": [task]}), planning={"explain": False})
    run = host.run(ASKED)
    assert ("does not use 1 hour" in run.requests[0].message, kit.calls) == (True, [])
    assert (host.approved(run).state, kit.of("note")) == ("succeeded", [570])


@pytest.mark.parametrize(
    ("words", "formal", "unused"),
    [
        ("2 hours and 30 minutes, for 1,200 people", [120, 30, 1200], []),
        ("2 hours and 30 minutes or 45 min", [2, 30, 45], ["2 hours"]),
        ("at 4:15PM, or 12 am, in room B12", ["16:15", 0], []),
        ("at 4:15PM", ["4:15"], ["4:15PM"]),
        ("用3小时和20分钟", [180], ["20分"]),
    ],
)
def test_numbers_and_units_that_went_unused(words, formal, unused):
    assert unused_quantities(words, formal) == unused


def test_a_scheduled_plan_keeps_its_limit_in_every_order(kit):
    kit.change("echo", duration=10)
    steps = [*(step(id, "echo", value=id) for id in "abcde"), step("z", "note", text="${a}")]
    found = schedule_plan(plan(*steps), kit, limits={"ec*": 2}, deadline=30)
    graph = Graph(found.plan)
    for trio in itertools.combinations("abcde", 3):
        assert any(graph.precedes(graph.nodes[a], graph.nodes[b]) for a, b in itertools.permutations(trio, 2))
    assert (found.status, found.seconds, Host(kit).run(plan=found.plan).state) == ("optimal", 30, "succeeded")
    assert "everything ends by 29" in schedule_plan(plan(*steps), kit, limits={"echo": 2}, deadline=29).conflict


def test_the_schedule_command_saves_a_plan_that_passes_the_check():
    cli("init")
    cli("plan", "--achieve", "published(notes)", "-o", "plan.yaml")
    assert cli("schedule", "plan.yaml", "--limit", "*=1", "-o", "out.yaml").status == 0
    assert cli("check", "out.yaml").status == 0
    assert "unknown_tool" in cli("schedule", save(plan(step("a", "nope")))).out
    assert "no tool matches" in cli("schedule", "plan.yaml", "--limit", "nope=1").err
