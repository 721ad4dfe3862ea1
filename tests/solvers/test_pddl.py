"""PDDL, read and written, and the commands that take it."""

import random
from pathlib import Path

import pytest
from puzzles import CRANE, action, crates
from support import cli

from planrail import InputError
from planrail.solvers import read_pddl, solve, write_pddl


@pytest.fixture
def files():
    Path("d.pddl").write_bytes(CRANE.replace("\n", "\r\n").encode("utf-16"))
    Path("p.pddl").write_text(crates(), encoding="utf-8-sig")


def test_what_solve_prints_is_a_plan_that_check_takes(files):
    assert cli("solve", "d.pddl", "p.pddl", "--optimal", "--json").json["status"] == "optimal"
    Path("plan").write_text(text := cli("solve", "d.pddl", "p.pddl").out)
    assert cli("check", "d.pddl", "p.pddl", "plan").status == 0
    Path("plan").write_text(text.replace("(lower c)", "0: (LOWER B)"))
    done = cli("check", "d.pddl", "p.pddl", "plan")
    assert (done.status, "error[unmet_precondition] plan:2:4" in done.out) == (1, True)


def test_an_unsolvable_problem_exits_with_1_and_files_in_the_wrong_order_with_2(files):
    assert "Give the domain first" in cli("solve", "p.pddl", "d.pddl").err
    Path("p.pddl").write_text(crates("(on a a)"))
    done = cli("solve", "d.pddl", "p.pddl", "--json")
    assert (done.status, done.json["status"], done.json["plan"]) == (1, "unsolvable", [])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("(held ?a)\n", "(hold ?a)\n", 'domain:10:19: There is no predicate "hold".\nDid you mean "held"?'),
        ("(held ?a)\n", "(held ?a ?a)\n", "domain:10:19: held takes 1 term, not 2."),
        ("(held ?a)\n", "(held ?x)\n", 'domain:10:25: "?x" is not declared.'),
        ("(held ?a)\n", "(or (held ?a) (idle))\n", "(or …) is not supported here.\nWrite an action for each case."),
        ("(held ?a)\n", "(> (fuel) 1)\n", "Use facts in place of numbers."),
        ("(:action lower", "(:durative-action lower", "domain:9:3: (:durative-action …) is not supported"),
        (
            "(not (held ?a))))\n  (:action put",
            "(not (held ?a)))\n  (:action put",
            "domain:9:3: This ( is never closed.",
        ),
        ("(idle))\n  (:action lift", "(idle)))\n  (:action lift", "This ) closes nothing"),
        (":effect", ":effects", 'Did you mean ":effect"?'),
        ("(?a - crate)", "(?a - create)", 'There is no type "create"'),
        ("(domain crane)", "(domain hoist)", "problem:1:24: This problem is not for the domain"),
        ("(down b)", "(down d)", 'problem:3:34: "d" is not declared.'),
    ],
)
def test_a_fault_has_its_place_and_its_fix(old, new, expected):
    with pytest.raises(InputError) as raised:
        read_pddl(CRANE.replace(old, new, 1), crates().replace(old, new, 1))
    assert expected in str(raised.value)


def test_damaged_text_is_never_a_crash():
    chance, refused = random.Random(0), 0
    for _ in range(600):
        texts = [text.replace("(", " ( ").replace(")", " ) ").split(" ") for text in (CRANE, crates())]
        words = chance.choice(texts)
        words[chance.choice([n for n, word in enumerate(words) if word])] = chance.choice(
            ["", "()", "-", "not", "?", "=", "(either)", "{a}", "1"]
        )
        try:
            read_pddl(*("; \n" + " ".join(words) for words in texts))
        except InputError:
            refused += 1
    assert refused > 400


def test_subtypes_constants_and_costs():
    domain = """(define (domain d) (:types van bike - vehicle) (:constants depot) (:functions (total-cost) - number)
      (:predicates (at ?v ?p) (sent))
      (:action ride :parameters (?v - bike) :effect (and (at ?v depot) (increase (total-cost) 2)))
      (:action haul :parameters (?v - (either van bike)) :effect (and (at ?v depot) (increase (total-cost) 9)))
      (:action send :parameters (?v - vehicle) :precondition (at ?v depot) :effect (sent)))"""
    problem = read_pddl(
        domain,
        "(define (problem p) (:objects v - van b - bike) (:init (= (total-cost) 0))"
        "(:goal (sent)) (:metric minimize (total-cost)))",
    )
    assert solve(problem.tools, achieve=problem.achieve).calls == [("ride", {"v": "b"}), ("send", {"v": "b"})]


def test_an_export_with_awkward_names_means_the_same_to_us_and_parses_in_unified_planning():
    from unified_planning.io import PDDLReader

    tools = [
        action("git.Open", ["not open({门})", "Key({门})"], ["open({门})"], ["门"], cost=1.5),
        action("and", ["open(前门)", 'open("a (b)")'], ["key"], cost=10),
    ]
    situation = {"facts": ["Key(前门)", 'Key("a (b)")', "Key(后门)"], "achieve": ["key"]}
    texts = write_pddl(tools, **situation)
    again = read_pddl(*texts)
    assert solve(again.tools, facts=again.facts, achieve=again.achieve).cost == solve(tools, **situation).cost == 13
    assert len(PDDLReader().parse_problem_string(*texts).actions) == 2


def test_export_writes_files_that_solve_and_never_overwrites():
    cli("init")
    assert cli("export", "out", "--achieve", "published(notes)").status == 0
    assert cli("solve", "out/domain.pddl", "out/problem.pddl", "--json").json["status"] == "optimal"
    assert "exists already" in cli("export", "out").err
