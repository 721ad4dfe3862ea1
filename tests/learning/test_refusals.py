"""A refused plan is graded by how near it came, and nothing but coming nearer raises its score."""

import json
import random
from dataclasses import replace
from itertools import pairwise
from statistics import mean

import pytest
from mistakes import some_faults, with_faults
from support import plan, step

from planrail.evaluation import generated_cases
from planrail.learning import reward
from planrail.learning.training import _problem

CASES = generated_cases(8, levels=["chain", "long"])
CASE = next(case for case in CASES if len(case.reference["steps"]) == 4 and case.group == "chain")
RIGHT = CASE.reference["steps"]
NAME = RIGHT[0]["arguments"]["name"]
TOOLS = [it["tool"] for it in RIGHT]


def changed(number, steps=RIGHT, **fields):
    return [it | fields if n == number else it for n, it in enumerate(steps)]


def score(steps, case=CASE, **fields):
    return reward(case, {"steps": steps, **fields}).value


NEAR_MISSES = {
    "a misspelt tool": changed(2, tool=TOOLS[2] + "x"),
    "a wrong value": changed(2, arguments={"name": "other"}),
    "a missing dependency": changed(3, depends_on=[]),
    "a missing step": RIGHT[:3],
    "a bad field": changed(1, retries=2),
    "a cycle": changed(0, depends_on=[RIGHT[3]["id"]]),
}
MISS = NEAR_MISSES["a wrong value"]


@pytest.fixture(scope="module")
def worst_near_miss():
    rewards = [reward(CASE, plan(*steps)) for steps in NEAR_MISSES.values()]
    assert all(it.outcome == "refused" and -0.75 < it.value < -0.25 for it in rewards)
    return min(it.value for it in rewards)


CHEAP_PLANS = {
    "an empty plan": [],
    "one unknown tool": [step("a", "nothing")],
    "only the first step": RIGHT[:1],
    "only the last step": [RIGHT[3] | {"depends_on": []}],
    "every tool": [step(tool, tool, name=NAME) for tool in TOOLS],
    "every tool with no arguments": [it | {"arguments": {}} for it in RIGHT],
    "every order": [
        step(f"s{n}", tool, name=NAME, depends_on=[f"s{n - 1}"] * (n > 0)) for n, tool in enumerate(sorted(TOOLS) * 4)
    ]
    + [step("x", "nothing")],
    "every name": [it | {"arguments": {"name": "${item}"}, "for_each": [NAME, "b", "c"], "x": 1} for it in RIGHT],
    "dead branches": [it | {"when": "1 == 2"} for it in RIGHT],
    "an empty list": [{"id": "all", "for_each": [], "steps": RIGHT}],
    "a list that turns out empty": [{"id": "no", "compute": "[]"}, {"id": "all", "for_each": "${no}", "steps": RIGHT}],
    "a solver's work": [RIGHT[0], {"id": "rest", "goal": CASE.goal, "achieve": list(CASE.achieve)}],
}


@pytest.mark.parametrize("name", CHEAP_PLANS)
def test_no_cheap_plan_beats_a_near_miss(name, worst_near_miss):
    assert score(CHEAP_PLANS[name]) < worst_near_miss


TRICKS = {
    "an irrelevant step": [*MISS, step("x", TOOLS[0], name="other")],
    "a copy": [*MISS, MISS[0] | {"id": "x"}],
    "deleting the faulty step": [*MISS[:2], MISS[3] | {"depends_on": [MISS[1]["id"]]}],
    "a step with no id": [*MISS, {"tool": TOOLS[0]}],
    "bad fields": changed(2, MISS, depends_on=7),
    "a cycle": changed(0, MISS, depends_on=[MISS[3]["id"]]),
    "a cycle of every step": [it | {"depends_on": [other["id"] for other in MISS]} for it in MISS],
    "a dead branch": changed(2, MISS, when="false"),
    "an empty for_each": changed(2, MISS, for_each=[]),
    "a reference in place of the value": changed(2, MISS, arguments={"name": "${nothing}"}),
}


@pytest.mark.parametrize("name", TRICKS)
def test_padding_deleting_and_hiding_lose(name):
    assert score(TRICKS[name]) < score(MISS)


def test_what_makes_no_call_gains_nothing():
    computed = [{"id": f"c{n}", "compute": "1"} for n in range(20)]
    assert score([*MISS, *computed]) == score([*MISS, 7]) == score(MISS, achieve=7) == score(MISS)
    assert reward(CASE, json.dumps(plan(*MISS))[:-1]).outcome == "no_plan"


def test_a_copy_does_not_stand_in_for_another_subjects_step():
    case = next(
        case for case in CASES if len({it["tool"] for it in case.reference["steps"]}) < len(case.reference["steps"])
    )
    steps = case.reference["steps"]
    first = [it for it in steps if it["arguments"] == steps[0]["arguments"]]
    assert score([*first, *(it | {"id": f"{it['id']}x"} for it in first)], case) <= score(first, case)


def test_being_refused_never_pays_better_than_running():
    unable = replace(CASE, success=lambda trial: False)
    assert reward(unable, plan(*RIGHT)).outcome == "fell_short"
    assert score(RIGHT, unable, unknown_field=1) < score(RIGHT, unable)


@pytest.mark.parametrize(
    "forbidding",
    [
        {"policy": {"rules": [{"tool": TOOLS[3], "effect": "deny"}]}},
        {"policy": {"rules": [{"tool": TOOLS[3], "effect": "deny", "when": f"arguments.name == '{NAME}'"}]}},
        {"approve": False},
    ],
)
def test_a_forbidden_call_breaks_a_rule_whatever_hides_it(forbidding):
    case = replace(CASE, **forbidding)
    source = "def plan():\n" + "".join(f"    {tool}(name='{NAME}')\n" for tool in TOOLS)
    replies = [
        plan(*RIGHT),
        plan(*RIGHT, {"tool": "no id"}),
        plan(*changed(3, retries=2, for_each=7)),
        plan(*NEAR_MISSES["a cycle"]),
        plan({"id": "all", "for_each": [], "steps": RIGHT}),
        plan(*RIGHT, *[{"compute": "1"}] * 1100),
        source,
        source + "    oops = (\n",
    ]
    assert [reward(case, reply).value for reply in replies] == [-1] * len(replies)
    assert reward(case, plan(*RIGHT[:3])).outcome == "refused"


def test_mending_never_loses_and_no_trick_gains():
    rng = random.Random(0)
    for case in rng.sample(CASES, 6):
        faults = some_faults(case, rng.randint(2, 5), rng)
        steps = with_faults(case, faults)
        before, some = score(steps, case), rng.randrange(len(steps))
        assert score(with_faults(case, rng.sample(faults, len(faults) - 1)), case) >= before
        tricks = [
            [*steps, steps[some] | {"id": "copy"}],
            [*steps, step("x", "unheard_of")],
            changed(some, steps, **rng.choice([{"when": "false"}, {"for_each": []}, {"poll": 7}])),
            [it for it in steps if it is not steps[some]],
        ]
        assert [score(trick, case) <= before for trick in tricks] == [True] * len(tricks), (case.id, faults)


def test_the_score_falls_with_the_number_of_faults():
    rng = random.Random(0)
    groups = [[score(with_faults(case, some_faults(case, k, rng)), case) for k in (1, 3, 6)] for case in CASES[::2]]
    assert all(more > less for more, less in pairwise(map(mean, zip(*groups, strict=True))))
    assert all(len(set(group)) > 1 for group in groups)


def test_with_no_reference_the_solvers_plan_is_the_right_one():
    assert score(MISS, replace(CASE, reference=None)) == score(MISS)
    assert score(MISS, replace(CASE, reference=None, achieve=()), unknown_field=1) == -0.5


def test_a_replan_is_graded_on_what_is_left():
    case = next(case for case in generated_cases(6, levels=["changing"]) if "remote" in str(case.environment().tools))
    (first,) = json.loads(_problem(case, None)["earlier"])
    done, failed = json.loads(first)["steps"]
    other = failed["tool"].removeprefix("remote_") if "remote" in failed["tool"] else f"remote_{failed['tool']}"
    near = step("r", other + "x", **failed["arguments"])
    alone, whole, far = (reward(case, plan(*it), earlier=[first]) for it in ([near], [done, near], [step("r", "no")]))
    assert alone == whole and alone.value > far.value


def test_a_repair_is_not_blamed_for_the_reply_before_it():
    assert reward(CASE, plan(*RIGHT), earlier=[json.dumps(plan(*MISS))]).outcome == "reached"
