"""What any planner can take on: critique, the drift judge, memory, models by role, and a bounded prompt."""

import itertools

import pytest
from puppet import calls, puppet
from support import FINISH, STORE, Host, Script, call, cli, plan, propose, step

from planrail import InputError, Tool
from planrail.testing import ScriptedModel

BOOK = step("a", "book", room="a")


@pytest.mark.parametrize(
    ("goal", "steps", "kind"),
    [
        ("Book a and refund 25", [BOOK], "missing"),
        ("Book a", [BOOK, {**BOOK, "id": "b"}], "overlap"),
        ("Book a", [BOOK, {"id": "b", "goal": "book a"}], "too_coarse"),
        ("Book a", [BOOK, step("b", "echo")], "too_fine"),
        ("Book a", [{**BOOK, "tool": "book_dearly"}], "cheaper"),
    ],
)
def test_critique_by_rules_reaches_any_planner_before_anything_runs(kit, goal, steps, kind):
    kit.add(kit.by_name["book"].with_options(name="book_dearly", cost=5))
    planner = Script(propose(*steps), propose(step("z", "book", room="revised")), FINISH)
    Host(kit, planner=planner, planning={"critique": True}).run(goal)
    assert ([d.code for d in planner.contexts[1].diagnostics], kit.calls) == ([kind], [("book", "revised")])


def test_a_model_is_the_critic_where_the_rules_find_nothing_and_may_be_overruled(kit):
    planner, critic = (
        Script(propose(BOOK), propose(BOOK), FINISH),
        ScriptedModel({"faults": [{"kind": "missing", "why": "No mail."}]}),
    )
    run = Host(kit, planner=planner, model=critic, planning={"critique": True}).run("Book a, tell Ann")
    assert (run.state, planner.contexts[1].diagnostics[0].message) == ("succeeded", "No mail.")


def test_critique_does_not_pass_over_a_saved_plan(kit):
    plans = [{"goal": "Deliver v2", "steps": [step("a", "book", room=room)]} for room in "ab"]
    Host(kit, planning={"critique": True, "plans": plans}).run("Deliver v2")
    assert kit.of("book") == ["a"]


ON, OFF = {"on_track": True}, {"on_track": False, "why": "Nobody asked for a room."}


def judged(kit, planner, *verdicts):
    return Host(kit, planner=planner, model=ScriptedModel(*verdicts), planning={"judge_every": 1})


def test_a_drifting_planner_is_told_and_its_call_is_not_made(kit):
    planner = Script({**call("echo"), "notes": "mine"}, call("book", room="a"), FINISH)
    assert (judged(kit, planner, OFF, ON).run("Echo").state, kit.names) == ("succeeded", ["echo"])
    assert (planner.contexts[2].diagnostics[0].code, planner.contexts[2].notes) == ("drift", "mine")


@pytest.mark.parametrize("verdict", [OFF, "I cannot say."])
def test_a_planner_that_drifts_on_goes_to_a_person_whose_word_stands(kit, verdict):
    host = judged(
        kit, Script(call("echo"), call("book", room="a"), call("book", room="b"), FINISH), verdict, verdict, ON
    )
    run = host.run("Echo")
    assert ('Next: book(room="a")' in run.requests[0].message, kit.names) == (True, ["echo"])
    assert (host.approved(run).state, kit.of("book")) == ("succeeded", ["a"])


def test_the_rules_come_before_the_judge(kit):
    run = judged(kit, Script(FINISH)).run(achieve=["booked(a)"])
    assert (run.state, run.usage.get("model_calls", 0)) == ("failed", 0)


def remembering(kit, *replies, planner="plan"):
    model = ScriptedModel(*replies)
    return Host(kit, planner=planner, model=model, planning={"memory": True}), model.requests


FAILING = plan(step("a", "fail", message="The hall is shut"))
ADVICE, NO_WAY = {"lesson": "Try the annex."}, {"cannot": "no"}


def test_a_lesson_is_stored_with_its_source_recalled_for_a_like_goal_and_can_be_deleted(kit):
    host, requests = remembering(kit, FAILING, ADVICE, *[NO_WAY] * 4)
    run = host.run("Reserve the hall")
    [lesson] = host.memories()
    assert (lesson.kind, lesson.run, lesson.step) == ("lesson", run.id, "a")
    assert "The hall is shut" in cli("memories", "--store", STORE).out
    host.run("Reserve the big hall")
    host.run("Water my plants")
    assert cli("forget", lesson.id, "--store", STORE).status == 0
    host.run("Reserve the hall")
    assert ["Try the annex." in request[-1].text for request in requests[2:]] == [True, True, False, False]
    with pytest.raises(InputError, match=lesson.id):
        host.forget(lesson.id)


def test_nothing_is_learnt_from_untrusted_text_or_with_memory_off(kit):
    Host(kit, planner="plan", model=ScriptedModel(FAILING, NO_WAY)).run("Reserve the hall")
    kit.change("fail", untrusted=True)
    host, _ = remembering(kit, FAILING, ADVICE, NO_WAY)
    assert (host.run("Reserve the hall").state, host.memories()) == ("failed", [])


def test_a_lesson_never_leads_to_a_retry_of_an_irreversible_act(kit):
    kit.change("note", success_criteria=["false"])
    host, _ = remembering(kit, plan(step("a", "note", text="a")), ADVICE, plan(step("b", "note", text="b")))
    assert ("cannot be undone" in host.run("Note it").detail, kit.of("note")) == (True, ["a"])


def test_a_verified_plan_is_an_example_and_is_reused_for_the_same_goal_with_its_approval_anew(kit):
    host, requests = remembering(kit, calls(("refund", {"amount": 5})), "No.", planner="auto")
    host.approved(host.run("Refund 5"))
    again = host.run("Refund 5")
    assert (again.requests[0].arguments, len(requests), kit.of("refund")) == ({"amount": 5}, 1, [5])
    host.run("Refund 6")
    assert 'This worked for "Refund 5"' in requests[1][-1].text


def test_a_plan_that_only_its_planner_vouches_for_is_not_kept(kit):
    host, _ = remembering(kit, plan(step("a", "echo")))
    assert (host.run("Echo").state, host.memories()) == ("succeeded", [])


def test_each_role_has_its_own_model_and_only_execution_is_outside_the_planning_cap(kit):
    models = {role: puppet([("echo", {})]) for role in ("planning", "execution", "judging")}
    planning = {"models": models, "critique": True, "milestone_planner": "react"}
    run = Host(kit, planner="hierarchical", planning=planning).run("Echo")
    assert ([len(model.requests) for model in models.values()], run.usage["planning_tokens"]) == ([1, 2, 1], 220)
    capped = {"model": models["execution"], "budget": {"max_planning_tokens": 10}}
    assert Host(kit, planner="react", **capped).run("Echo").state == "succeeded"
    assert "max_planning_tokens" in Host(kit, planner="plan", **capped).run("Echo").detail


def test_a_planner_of_ones_own_can_ask_the_model_within_the_budget(kit):
    class Asking:
        async def next_step(self, context):
            return {**FINISH, "output": await context.ask("Say hello")}

    run = Host(kit, planner=Asking(), model=ScriptedModel("hello")).run("Greet")
    assert (run.output, run.usage["model_calls"]) == ("hello", 1)


@pytest.fixture
def many(kit):
    names = [
        "_".join(words)
        for words in itertools.product(*[["red", "tan", "blue", "teal", "pink", "gray", "gold", "lime"]] * 3)
    ]
    return [*(Tool.from_schema(lambda: 1, {}, name=name, risk="low") for name in names), *kit]


def test_of_five_hundred_tools_a_prompt_shows_the_relevant_ones_with_those_that_they_rest_on(many):
    model = ScriptedModel(NO_WAY)
    Host(many, planner="plan", model=model, planning={"max_tools": 5}).run("Put the api into production")
    shown = [
        line[2:].partition("(")[0]
        for line in model.requests[0][0].text.partition("Tools:\n")[2].splitlines()
        if line[0] == "-"
    ]
    assert (len(shown), {"deploy", "run_tests", "build"} <= set(shown)) == (5, True)


def test_react_can_search_for_a_tool_that_was_left_out(many):
    model = ScriptedModel(calls(("find_functions", {"query": "book a room"})), calls(("book", {"room": "a"})), "Done")
    assert Host(many, planner="react", model=model).run("Reserve a suite").state == "succeeded"
    assert ['"name": "book"' in request[0].text for request in model.requests] == [False, True, True]
