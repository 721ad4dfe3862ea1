"""Solving PDDL files: function costs, what only Fast Downward reads, and the time limit."""

import itertools
import subprocess
import sys
import time
from pathlib import Path

import pytest
from puzzles import CRANE, crates
from support import Host, cli

from planrail import InputError, PlanrailError
from planrail.solvers import read_pddl, solve, solve_pddl, write_pddl
from planrail.solvers.classical import downward, downward_task
from planrail.solvers.classical.task import StripsTask

ROADS = """(define (domain roads) (:requirements :action-costs) (:predicates (at ?p))
  (:functions (total-cost) - number (toll ?a ?b) - number)
  (:action drive :parameters (?a?b) :precondition (at?a)
    :effect (and (not (at ?a)) (at ?b) (increase (total-cost) (toll?a?b)))))"""
TRIP = """(define (problem trip) (:domain roads) (:objects x y z)
  (:init (at x) (= (total-cost) 0) (= (toll x z) 9) (= (toll x y) 2) (= (toll y z) 3))
  (:goal (at z)) (:metric minimize (total-cost)))"""
LAMPS = """(define (domain lamps) (:requirements :adl) (:predicates (wired ?l) (lit ?l))
  (:action wire :parameters (?l) :precondition (and) :effect (wired ?l))
  (:action switch :parameters () :precondition (and) :effect (forall (?l) (when (wired ?l) (lit ?l)))))"""
HALL = "(define (problem hall) (:domain lamps) (:objects a b) (:init) (:goal (and (lit a) (lit b))))"

engines = pytest.mark.parametrize("engine", ["built-in", "fast-downward"])


def solved(problem, **options):
    return solve(problem.tools, facts=problem.facts, achieve=problem.achieve, **options)


@engines
def test_a_function_gives_each_call_its_cost(engine):
    found = solve_pddl(ROADS, TRIP, optimal=True, engine=engine)
    assert (found.status, found.plan, found.cost) == ("optimal", ["(drive x y)", "(drive y z)"], 5)
    assert (found.engine, found.checked) == (engine, True)


def test_function_costs_reach_the_planner_and_an_export():
    problem = read_pddl(ROADS, TRIP)
    assert Host(problem.tools).run(facts=problem.facts, achieve=problem.achieve).usage["steps"] == 2
    assert solve_pddl(*write_pddl(problem.tools, facts=problem.facts, achieve=problem.achieve)).cost == 5


def test_a_call_whose_cost_has_no_value_cannot_be_made_and_with_no_metric_steps_count():
    assert solved(read_pddl(ROADS, TRIP.replace("(at x)", "(at y)").replace("(at z)", "(at x)"))).status == "unsolvable"
    assert solved(read_pddl(ROADS, TRIP.replace("(:metric minimize (total-cost))", ""))).cost == 1


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("(toll?a?b)", "(tol ?a ?b)", 'Did you mean "toll"?'),
        ("(toll?a?b)", "(toll ?a)", "toll takes 2 terms, not 1"),
        ("(toll?a?b)", "(* 2 (toll ?a ?b))", "This kind of cost is not supported"),
        ("(toll x z) 9", "(toll x z) -9", "must be a number, 0 or more"),
        ("(toll x z) 9", "(tol x z) 9", 'There is no function "tol"'),
        ("(toll x z) 9", "(toll x y) 9", "has another value"),
        ("(at x)", "(at 5 (at x))", "(at TIME …) is not supported"),
        ("(at?a)", "(not (and (at ?a) (at ?b)))", "(not (and …)) is not supported"),
        ("(at ?b)", "(scale-up (toll ?a ?b) 2)", "(scale-up …) is not supported"),
    ],
)
def test_what_the_reader_does_not_take_is_named(old, new, expected):
    with pytest.raises(InputError) as raised:
        read_pddl(ROADS.replace(old, new, 1), TRIP.replace(old, new, 1))
    assert expected in str(raised.value)


def test_fast_downward_solves_what_our_reader_refuses_and_the_plan_is_said_to_be_unchecked(monkeypatch):
    Path("d.pddl").write_text(LAMPS, encoding="utf-16")
    Path("p.pddl").write_text(HALL)
    found = cli("solve", "d.pddl", "p.pddl", "--optimal", "--json").json
    assert (found["status"], found["cost"], found["plan"][-1], found["checked"]) == ("optimal", 3, "(switch)", False)
    assert "could not check: d.pddl:3:62: (forall …)" in found["detail"]
    monkeypatch.setitem(sys.modules, "up_fast_downward", None)
    with pytest.raises(InputError, match=r"(?s)\(forall …\) is not supported.*extra fast-downward"):
        solve_pddl(LAMPS, HALL)


def test_a_fault_is_told_by_the_reader_that_got_as_far_as_it():
    with pytest.raises(InputError, match=r"(?s)Fast Downward.*lot"):
        solve_pddl(LAMPS, HALL.replace("(lit b)", "(lot b)"))
    with pytest.raises(InputError, match='domain:10:19: There is no predicate "hold"'):
        solve_pddl(CRANE.replace("(held ?a)\n", "(hold ?a)\n"), crates())


def test_costs_that_fast_downward_refuses_or_miscounts_are_still_told_truly():
    assert solve_pddl(ROADS, TRIP.replace("y) 2", "y) 2.5"), optimal=True, engine="fast-downward").cost == 5.5
    twice = ROADS.replace("(at ?b)", "(at ?b) (increase (total-cost) 10)")
    assert solve_pddl(twice, TRIP).cost == 19
    found = solve_pddl(twice, TRIP, optimal=True, engine="fast-downward")
    assert (found.status, found.cost) == ("feasible", 25)


def test_a_parameter_that_no_fact_mentions_takes_an_object_of_its_type():
    domain = (
        "(define (domain d) (:types bell) (:predicates (rung)) (:action ring :parameters (?b - bell) :effect (rung)))"
    )
    assert solve_pddl(domain, "(define (problem p) (:objects b - bell) (:goal (rung)))").plan == ["(ring b)"]
    assert solve_pddl(domain, "(define (problem p) (:goal (rung)))").status == "unsolvable"


@pytest.mark.parametrize(("plan", "expected"), [(["(drive y z)"], "step 1"), (["(drive x y)"], "does not reach")])
def test_a_wrong_plan_is_never_given(monkeypatch, plan, expected):
    monkeypatch.setattr(downward.Downward, "search", lambda *_: downward.Found("feasible", plan, 2))
    with pytest.raises(PlanrailError, match=expected):
        solve_pddl(ROADS, TRIP, engine="fast-downward")


def test_pattern_databases_take_over_from_landmarks(monkeypatch):
    search = downward.Downward.search
    monkeypatch.setattr(downward, "share", lambda deadline, config: 0 if config == downward.LANDMARKS else deadline)
    used = []
    monkeypatch.setattr(downward.Downward, "search", lambda *given: used.append(given[1]) or search(*given))
    found = solved(read_pddl(CRANE, crates()), optimal=True, engine="fast-downward")
    assert (found.status, found.cost, used[-1]) == ("optimal", 6, downward.PATTERNS)


def test_wherever_time_runs_out_the_answer_is_unknown_or_a_whole_plan(monkeypatch):
    """The clock moves by one each time that it is read."""
    details = set()
    for seconds in range(1, 2500, 25):
        monkeypatch.setattr(time, "monotonic", (clock := itertools.count()).__next__)
        found = solve_pddl(CRANE, crates(), seconds=seconds, engine="built-in")
        assert next(clock) <= seconds + 8
        assert (found.status, found.cost) in [("unknown", None), ("optimal", 6)]
        details.add(found.detail)
    for stage in ("files were read", "calls were listed", "before the search began", "Allow more seconds"):
        assert any(stage in detail for detail in details)
    assert "" in details


def test_no_process_is_started_once_time_is_up(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert downward_task.search(StripsTask([], (), [], 0), False, deadline=0) == ("unknown", [])
    assert solve_pddl(LAMPS, HALL, seconds=1e-9).status == "unknown"


def test_at_the_limit_fast_downward_is_ended_and_its_files_removed(monkeypatch):
    started, popen = [], subprocess.Popen

    def record(*given, **options):
        started.append((popen(*given, **options), options["cwd"]))
        return started[-1][0]

    monkeypatch.setattr(subprocess, "Popen", record)
    domain = """(define (domain d) (:predicates (p ?a ?b ?c ?d ?e ?f))
      (:action a :parameters (?a ?b ?c ?d ?e ?f) :precondition (and) :effect (p ?a ?b ?c ?d ?e ?f)))"""
    objects = " ".join(f"o{n}" for n in range(40))
    problem = f"(define (problem p) (:domain d) (:objects {objects}) (:init) (:goal (p o1 o2 o3 o4 o5 o6)))"
    assert solve_pddl(domain, problem, seconds=0.5, engine="fast-downward").status == "unknown"
    [(process, folder)] = started
    assert process.returncode not in (None, 0)
    assert not folder.exists()


def test_a_task_too_large_to_translate_goes_straight_to_the_search(monkeypatch):
    monkeypatch.setattr(downward_task, "_WORTH_TRANSLATING", 0)
    monkeypatch.delattr(downward.Downward, "translate")
    assert solved(read_pddl(ROADS, TRIP), optimal=True, engine="fast-downward").cost == 5
    assert solved(read_pddl(CRANE, crates()), optimal=True, engine="fast-downward").cost == 6
    assert solved(read_pddl(CRANE, crates("(and (on a b) (on b a))")), engine="fast-downward").status == "unsolvable"
