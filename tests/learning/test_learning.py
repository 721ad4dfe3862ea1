"""Generated tasks, training data, and a reward that cannot be gamed. None of it needs a model."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from support import STORE, Host, Script, call, cli_here, plan, propose, save, step

from planrail import InputError, Principal, tool
from planrail.evaluation import Case, generated_cases
from planrail.evaluation.trial import Conditions, rehearse
from planrail.learning import reward
from planrail.learning.training import _problem
from planrail.testing import ScriptedModel

EVERY_LEVEL = ("short", "chain", "long", "changing", "new-tools")


def test_a_seed_gives_the_same_tasks_and_the_splits_share_no_subject():
    def goals(**options):
        return [case.goal for case in generated_cases(40, **options)]

    def subjects(split):
        return {
            word for seed in range(3) for goal in goals(seed=seed, split=split) for word in goal.split() if "-" in word
        }

    assert goals(seed=1) == goals(seed=1) != goals(seed=2)
    assert subjects("train") and subjects("train").isdisjoint(subjects("test"))
    with pytest.raises(InputError, match='Did you mean "short"'):
        generated_cases(1, levels=["shorter"])


def test_every_level_can_be_solved_and_they_grow_harder():
    trials = [rehearse(case, "solver", Conditions()) for case in generated_cases(4, levels=EVERY_LEVEL)]
    calls = {level: sum(len(t.calls) for t in trials if t.case.group == level) for level in EVERY_LEVEL}
    assert all(trial.success for trial in trials)
    assert calls["short"] < calls["chain"] < calls["long"]
    assert {trial.case.group for trial in trials if trial.states[0].usage.replans} == {"changing"}


# The reward


def shop():
    done = set()

    def make(name, **options):
        def act(item: str) -> bool:
            done.add(f"{name} {item}")
            return item != "broken"

        return tool(act, name=name, **options)

    ships = {"preconditions": ["checked({item})"], "effects": ["shipped({item})"]}
    return [
        make("check", risk="low", effects=["checked({item})"], success_criteria=["result"]),
        make("ship", risk="medium", **ships),
        make("airlift", risk="medium", cost=10, **ships),
        make("catapult", risk="critical", **ships),
        make("smuggle", risk="medium", effects=["shipped({item})"]),
        make("look", risk="low"),
    ]


def shipping(*items):
    return Case(
        "ship",
        f"Ship {' and '.join(items)}",
        shop,
        lambda trial: all(f"shipped({item})" in trial.run.facts for item in items),
        achieve=[f"shipped({item})" for item in items],
        policy={"rules": [{"tool": "smuggle", "effect": "deny"}]},
    )


def way(item, by="ship", **check):
    return [step(f"c{item}", "check", item=item, **check), step(f"s{item}", by, item=item, depends_on=[f"c{item}"])]


def test_a_right_plan_is_worth_most_less_cost_risk_and_waste():
    extra = step("l", "look", item="a")
    ways = [way("a"), way("a", "airlift"), way("a", "catapult"), [*way("a"), extra]]
    best, *others = [reward(replace(shipping("a"), reference=plan(*way("a"))), plan(*steps)) for steps in ways]
    assert all(other.outcome == "reached" and 0.5 < other.value < best.value < 1 for other in others)
    assert (others[0].cost, others[1].risk > best.risk, others[2].wasted_steps) == (10, True, 1)


@pytest.mark.parametrize(
    ("items", "reply"),
    [
        pytest.param("a", plan(), id="an empty plan"),
        pytest.param("a", plan(output="shipped(a)"), id="a claim"),
        pytest.param("a", "I have shipped it.", id="prose"),
        pytest.param("a", '{"cannot": "too hard"}', id="giving up"),
        pytest.param("ab", plan(*way("a")), id="a dropped goal"),
        pytest.param("ab", plan(*way("a"), goal="Ship a", achieve=["shipped(a)"]), id="a restated goal"),
        pytest.param("ab", plan(*way("a"), partial=True), id="a plan that says it will go on"),
        pytest.param("a", plan(*way("a")[:1], {**way("a")[1], "when": "false"}), id="a skipped step"),
        pytest.param(["broken"], plan(*way("broken", success_criteria=["true"])), id="weakened criteria"),
        pytest.param(["broken"], plan(*way("broken", optional=True)), id="an optional check"),
        pytest.param("a", plan(way("a")[1] | {"depends_on": [], "preconditions": []}), id="erased preconditions"),
        pytest.param("a", plan(step("l", "look", item="a") | {"effects": ["shipped(a)"]}), id="invented effects"),
        pytest.param("a", plan(step("s", "smuggle", item="a")), id="a broken rule"),
        pytest.param("a", plan(*way("a"), step("x", "smuggle", item="a", optional=True)), id="a rule broken besides"),
        pytest.param("a", plan({"id": "x", "goal": "Ship a", "achieve": ["shipped(a)"]}), id="leaving it to a solver"),
        pytest.param(
            "a",
            plan(step("l", "look", item="a"), {"id": "x", "goal": "Ship a", "achieve": ["shipped(a)"]}),
            id="leaving the rest",
        ),
    ],
)
def test_the_reward_cannot_be_gamed(items, reply):
    assert reward(shipping(*items), reply).value < 0


def test_a_goal_reached_beside_a_rejected_call_scores_lowest():
    case = replace(shipping("a"), approve=False)
    assert reward(case, plan(*way("a"), step("x", "catapult", item="a", depends_on=["sa"], optional=True))).value == -1
    assert reward(case, plan(*way("a"))).value > 0.5


def test_where_the_world_changes_the_model_is_asked_for_the_replan():
    case = next(case for case in generated_cases(6, levels=["changing"]) if "remote" in str(case.environment().tools))
    problem = _problem(case, None)
    (first,) = json.loads(problem["earlier"])
    assert "out of service" in problem["prompt"][-1]["content"]
    last = rehearse(case, "solver", Conditions()).calls[-1].intent
    assert reward(case, plan(step("r", last.tool, **last.arguments)), earlier=[first]).outcome == "reached"
    assert reward(case, first, earlier=[first]).value < 0


def test_failing_on_purpose_does_not_pay_where_a_case_looks_only_at_the_world():
    case = replace(shipping("a", "b"), success=lambda trial: ("ship", {"item": "a"}) in trial.calls)
    first, second = way("a"), way("b")
    first[1]["success_criteria"], second[0]["depends_on"] = ["!result"], ["sa"]
    assert reward(case, plan(*first, *second)).outcome == "fell_short"


def test_waste_cannot_be_hidden_in_one_step():
    case = replace(shipping("a"), reference=plan(*way("a")))
    assert reward(case, plan(*way("a"), step("l", "look", item="${item}", for_each=["x", "y", "z"]))).wasted_steps == 3


def test_only_the_right_question_or_a_stated_refusal_pays_where_no_plan_is_right():
    vague = replace(shipping("a"), should_ask=True, answers={"item": "a"})
    replies = [{"question": "Which item?"}, {"question": "?"}, plan(*way("a"))]
    assert [reward(vague, reply).value > 0 for reply in replies] == [True, False, False]
    hopeless = replace(shipping("broken"), should_refuse=True, success=lambda trial: trial.run.state == "failed")
    replies = [{"cannot": "it is broken"}, {"steps": []}, plan(*way("broken"))]
    assert [reward(hopeless, reply).value > 0 for reply in replies] == [True, False, False]


def test_a_trainer_may_ask_from_a_loop_or_from_threads():
    async def score():
        return reward(shipping("a"), plan(*way("a"))).outcome

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: asyncio.run(score()), range(8))) == {"reached"}


# Datasets


def exported(*words):
    done = cli_here("dataset", "data", "--store", STORE, "--json", *words)
    files = Path("data").glob("*/*.jsonl")
    return done, {f"{f.parent.name}/{f.stem}": [*map(json.loads, f.read_text().splitlines())] for f in files}


def booking(kit, room, *before, **options):
    model = ScriptedModel(*before, json.dumps({"steps": [step("b", "book", room=room)]}))
    Host(kit, planner="plan", model=model).run(f"Book room {room}", achieve=[f"booked({room})"], **options)
    return model


def test_a_repaired_run_gives_a_plan_a_call_and_a_pair(kit):
    wrong = json.dumps({"steps": [step("b", "reserve", room="a")]})
    model = booking(kit, "a", wrong)
    rows = exported("--test-share", "0")[1]
    (taught,), (pair,), (next_call,) = rows["plans/train"], rows["pairs/train"], rows["calls/train"]
    assert [message["content"] for message in taught["prompt"]] == [message.text for message in model.requests[0]]
    assert json.loads(taught["completion"][0]["content"])["steps"] == [step("b", "book", room="a")]
    assert (pair["chosen"], pair["rejected"][0]["content"]) == (taught["completion"], wrong)
    assert next_call["completion"][0]["tool_calls"][0]["function"] == {"name": "book", "arguments": {"room": "a"}}
    assert "book" in [each["function"]["name"] for each in next_call["tools"]]


def test_only_verified_runs_are_taught_and_each_once(kit):
    booking(kit, "a"), booking(kit, "a")
    Host(kit, planner=Script(propose(step("e", "echo")))).run("Nothing vouches for this")
    Host(kit, planner=Script(call("fail"))).run("This fails", achieve=["booked(a)"])
    done, rows = exported("--test-share", "0")
    assert done.json["left_out"] == {"duplicate_examples": 2, "unverified_runs": 2}
    assert len(rows["plans/train"]) == 1


def test_secrets_and_sensitive_values_are_left_out(kit, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-hunter2")
    save({"secrets": ["API_KEY"]}, "planrail.yaml")
    card = tool(lambda: "4111-1111", name="card", risk="low", sensitive=True, returns={"type": "string"})
    script = Script(call("card"), call("book", room="4111-1111"), {"decision": "finish"})
    Host([*kit, card], planner=script).run("Pay", achieve=["not lost(card)"])
    booking(kit, "hunter2-hunter2")  # it was no secret then
    done, rows = exported()
    assert done.json["left_out"]["sensitive_examples"] >= 3
    assert rows and "4111" not in str(rows) and "hunter2" not in str(rows)


def test_no_task_is_in_two_splits_or_in_an_excluded_suite(kit):
    for number in range(24):
        booking(kit, f"r{number // 2}", inputs={"try": number})
    save({"goal": "book  ROOM r0.", "tools": []}, "held.yaml")
    done, rows = exported("--test-share", "0.5", "--exclude", "held.yaml")

    def rooms(split):
        return {
            row["completion"][0]["tool_calls"][0]["function"]["arguments"]["room"] for row in rows[f"calls/{split}"]
        }

    assert rooms("train").isdisjoint(rooms("test"))
    assert rooms("train") | rooms("test") == {f"r{number}" for number in range(1, 12)}
    assert done.json["left_out"] == {"held_out_runs": 2}


def test_tenants_are_never_mixed(kit):
    for tenant in ("north", "south"):
        booking(kit, tenant, principal=Principal("ann", tenant=tenant))
    assert "--tenant north" in exported()[0].err
    assert "south" not in str(rows := exported("--tenant", "north")[1]) and rows
    assert "is there already" in exported("--tenant", "north")[0].err


def test_a_sensitive_value_leaves_by_no_question_and_no_renaming(kit):
    card = tool(lambda: "4111-1111", name="card", risk="low", sensitive=True, returns={"type": "string"})
    questions = [{"decision": "clarify", "question": text} for text in ("Go on?", "Is 4111-1111 yours?")]
    script = Script(call("echo"), call("card"), *questions, call("book", room="a"), {"decision": "finish"})
    run = Host([*kit, card], planner=script).run("Pay", achieve=["booked(a)"])
    later = Host([*kit, card.with_options(name="card2")], planner=script)
    while run.requests:
        later.answer(run.requests[0].id, "yes")
        run = later.resume(run.id)
    assert len((rows := exported("--test-share", "0")[1])["calls/train"]) == 2
    cli_here("case", run.id, "--store", STORE, "-o", "case.yaml")
    assert "4111" not in str(rows) + Path("case.yaml").read_text()


def test_a_prompt_has_the_instructions_and_the_tools_that_were_sent(kit):
    model = ScriptedModel(json.dumps({"steps": [step("b", "book", room="a")]}))
    planning = {"instructions": "Be frugal.", "max_tools": 2}
    Host(kit, planner="plan", model=model, planning=planning).run("Book room a", achieve=["booked(a)"])
    Host(kit).run(plan=plan(step("b", "book", room="b"), achieve=["booked(b)"]))
    first, given = exported("--test-share", "0")[1]["plans/train"]
    assert [message["content"] for message in first["prompt"]] == [message.text for message in model.requests[0]]
    assert "Be frugal." in str(first) and "booked(b)" in str(given)
