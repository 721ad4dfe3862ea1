"""The goal and plan planners. Scripted replies test mechanics only; test_examples.py has a real model's."""

from typing import NewType

import pytest
from kit import RELEASE
from pydantic import BaseModel
from support import Host, plan, step

from planrail import InputError, Tool, ToolFailed, tool
from planrail.models.base import Reply
from planrail.testing import ScriptedModel


def outline(run):
    return [(s["tool"], s.get("arguments", {}), s.get("depends_on", [])) for s in run.plan["steps"]]


def action(name, needs=(), gives=(), fails=False, **options):
    def act():
        if fails:
            raise ToolFailed("broken")

    return Tool.from_schema(act, {}, name=name, risk="medium", preconditions=needs, effects=gives, **options)


def test_goal_facts_become_a_plan_with_no_model_and_nothing_runs(host, kit):
    run = host.plan(achieve=["deployed(api)"], inputs={"source": "app.txt"})
    assert outline(run) == [
        ("build", {"source": "${inputs.source}"}, []),
        ("run_tests", {"digest": "${build.digest}"}, []),
        ("deploy", {"service": "api", "digest": "${build.digest}"}, ["run_tests"]),
    ]
    assert (kit.calls, host.runs()) == ([], [])


def test_shared_work_is_planned_once_and_independent_goals_stay_parallel(host):
    run = host.plan(achieve=["deployed(api)", "deployed(web)"], inputs={"source": "app.txt"})
    assert [(tool, after) for tool, _, after in outline(run)] == [
        ("build", []),
        ("run_tests", []),
        ("deploy", ["run_tests"]),
        ("deploy", ["run_tests"]),
    ]


def test_an_input_beats_a_look_up_and_a_known_fact_needs_no_step(host):
    run = host.plan(achieve=["deployed(api)"], inputs={"digest": "d"}, facts=["tested(d)"])
    assert outline(run) == [("deploy", {"service": "api", "digest": "${inputs.digest}"}, [])]
    assert host.run(achieve=["ready"], facts=["ready"]).state == "succeeded"


def test_a_missing_parameter_is_asked_for(host):
    run = host.run(achieve=["deployed(api)"])
    assert (run.requests[0].kind, run.requests[0].message) == ("clarification", 'What should build get for "source"?')
    host.answer(run.requests[0].id, "app.txt")
    assert host.approved(host.resume(run.id)).output == "https://api.example"


def test_with_several_sources_it_asks_and_never_guesses(host, kit):
    kit.add(kit.by_name["build"].with_options(name="fetch"))
    run = host.run(achieve=["deployed(api)"], inputs={"source": "app.txt"})
    assert ("build or fetch" in run.requests[0].message, kit.calls) == (True, [])
    host.answer(run.requests[0].id, "fetch")
    assert list(host.resume(run.id).steps) == ["fetch", "run_tests", "deploy"]


class Order(BaseModel):
    total: int


Token = NewType("Token", str)


def test_named_types_typed_terms_and_defaults():
    @tool(risk="low")
    def find(number: int) -> Order:
        return Order(total=number)

    @tool(risk="low")
    def log_in() -> Token:
        return Token("t")

    @tool(risk="medium", effects=["shipped({number})"])
    def ship(number: int, parcel: Order, key: Token, fast: bool = False) -> str:
        return f"{parcel.total} {key} {fast}"

    assert Host([find, log_in, ship]).run(achieve=["shipped(7)"]).output == "7 t False"


def test_it_orders_steps_that_undo_each_other_and_backs_out_of_dead_ends():
    tools = [
        action("shortcut", ["magic"], ["painted"]),
        action("paint", ["open"], ["painted"]),
        action("open", ["not open"], ["open"]),
        action("close", [], ["not open"]),
    ]
    run = Host(tools).run(achieve=["not open", "painted"])
    assert (run.facts, outline(run)) == (
        ["painted"],
        [("open", {}, []), ("paint", {}, ["open"]), ("close", {}, ["paint"])],
    )


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ([action("a", [], ["other"])], "No tool fits: no tool has the effect done."),
        ([action("a", ["x"], ["done"]), action("b", ["done"], ["x"])], "in order to get"),
    ],
)
def test_it_says_when_no_tool_fits(tools, expected):
    run = Host(tools).run(achieve=["done"])
    assert (run.reason, expected in run.detail) == ("goal_not_met", True)


def test_after_a_failure_it_takes_another_route_and_keeps_finished_work():
    tools = [
        action("pack", [], ["packed"]),
        action("fly", ["packed"], ["there"], fails=True),
        action("drive", ["packed"], ["there"], cost=1),
    ]
    run = Host(tools).run(achieve=["there"])
    assert (run.state, {id: s.attempts for id, s in run.steps.items()}) == ("succeeded", {"pack": 1, "drive": 1})
    assert Host(tools[:2]).run(achieve=["there"]).reason == "step_failed"


def test_a_failed_look_up_fails_the_run_rather_than_asking_for_its_value(host):
    run = host.run(achieve=["deployed(api)"], inputs={"source": "missing"})
    assert (run.reason, "only build can give digest" in run.detail) == ("step_failed", True)


def test_a_new_goal_keeps_the_finished_work(host, kit):
    run = host.run(achieve=["deployed(api)"], inputs={"source": "app.txt"})
    host.amend(run.id, achieve=["deployed(web)"])
    assert host.approved(host.resume(run.id)).output == "https://web.example"
    assert kit.names == ["build", "run_tests", "deploy"]


def test_a_goal_in_words_with_no_model_says_how_to_set_one(host):
    with pytest.raises(InputError, match='model="PROVIDER:NAME"'):
        host.run("Deploy the api")


def named(*calls):
    return {"calls": [{"tool": name, "arguments": arguments} for name, arguments in calls]}


def test_a_model_names_the_final_call_and_code_derives_the_rest(kit):
    model = ScriptedModel(
        named(("deploy", {"service": "api", "source": "app.txt", "digest": "made-up"}), ("mail", {"to": "ann"}))
    )
    run = Host(kit, model=model).plan("Deploy app.txt as api, then tell Ann")
    assert outline(run)[2:] == [
        ("deploy", {"service": "api", "digest": "${build.digest}"}, ["run_tests"]),
        ("mail", {"to": "ann"}, ["deploy"]),
    ]
    offered = '{"service": {"type": "string"}, "source": {"type": "string"}, "digest": {"type": "string"}}'
    assert offered in model.requests[0][0].text
    assert (run.usage["model_calls"], run.usage["input_tokens"] > 0) == (1, True)


def test_the_actions_in_a_goal_are_counted_for_the_model(kit):
    model = ScriptedModel(named(), named())
    for goal in ("Book a room and mail Ann. Thanks!", "Book a room. Thanks!"):
        Host(kit, planner="goal", model=model).run(goal)
    assert model.requests[0][-1].text.endswith("2 parts. Cover each:\n1. Book a room\n2. mail Ann")
    assert model.requests[1][-1].text == "Book a room. Thanks!"


def test_a_look_ups_argument_is_not_also_taken_for_its_result(kit):
    model = ScriptedModel(named(("deploy", {"service": "api", "source": "app.txt", "digest": "app.txt"})))
    assert outline(Host(kit, model=model).plan("Deploy app.txt as api"))[-1][1]["digest"] == "${build.digest}"


def test_an_amount_that_the_user_never_said_is_asked_for(kit):
    host = Host(kit, model=ScriptedModel(named(("refund", {"amount": 10.99}))))
    run = host.run("Refund me")
    host.answer(run.requests[0].id, "25")
    assert host.resume(run.id).requests[0].arguments == {"amount": 25}


def test_text_from_a_model_is_never_read_as_a_reference(kit):
    run = Host(kit, model=ScriptedModel(named(("echo", {"value": "${inputs.key}"})))).run("Echo", inputs={"key": "k"})
    assert run.output == "${inputs.key}"


def test_the_goal_planner_gets_a_second_try_and_can_decline(kit):
    model = ScriptedModel("<tool_call>[{", named(("mial", {})), named())
    run = Host(kit, planner="goal", model=model).run("Fly me to the moon")
    assert ('Did you mean "mail"' in model.requests[2][-1].text, run.detail) == (True, "No tool fits the goal.")


def planning(kit, *replies, **options):
    model = ScriptedModel(*replies)
    return Host(kit, planner="plan", model=model, **options).run("Release the api"), model.requests


def test_the_plan_planner_repairs_from_diagnostics_with_a_stable_prefix(kit):
    run, requests = planning(kit, plan(*RELEASE[:2], {**RELEASE[2], "depends_on": []}), plan(*RELEASE))
    assert (run.state, run.usage["replans"], requests[1][:2]) == ("waiting_human", 1, requests[0])
    assert "Add depends_on: [test]." in requests[1][-1].text


@pytest.mark.parametrize("faulty", [step("d", "deploy", service="api", digest="d"), step("d", "invented")])
def test_a_repair_may_not_drop_the_goal(kit, faulty):
    run, requests = planning(kit, plan(RELEASE[0], faulty), plan(RELEASE[0]), plan(*RELEASE))
    assert (f"The repair drops {faulty['tool']}" in requests[2][-1].text, run.requests[0].step) == (True, "deploy")


def test_a_repair_keeps_what_the_first_draft_promised(kit):
    run, _ = planning(kit, plan(step("a", "echo"), achieve=["booked(a)"]), plan(step("b", "echo")), {"cannot": "no"})
    assert (run.reason, kit.calls) == ("invalid_plan", [])


def test_a_cut_off_reply_is_never_used(kit):
    run, requests = planning(
        kit, Reply('{"steps": [{"id": "a", "tool": "echo"}]}', cut_off=True), {"cannot": "it is too long"}
    )
    assert ("cut off" in requests[1][-1].text, run.detail, kit.calls) == (True, "No tool fits: it is too long", [])


def test_a_reported_result_is_not_taken_for_a_real_one(kit):
    assert planning(kit, {"steps": [], "output": "Deployed!"})[0].reason == "goal_not_met"
    assert planning(kit, plan(step("a", "echo", value="real"), output="Deployed!"))[0].output == "real"


def test_the_plan_planner_asks_and_revises_after_a_failure(kit):
    model = ScriptedModel(
        {"question": "Which?"},
        plan(step("a", "book", room="a"), step("b", "fail", message="满了", after="a")),
        plan(step("b", "echo", value="${a}")),
    )
    host = Host(kit, planner="plan", model=model)
    run = host.run("订房间")
    host.answer(run.requests[0].id, "a")
    assert (host.resume(run.id).output, kit.of("book")) == ("booking-a", ["a"])
    assert all(
        text in model.requests[2][-1].text
        for text in ("订房间", "Answer: a", "failed: 满了", "Change only the failed step")
    )


def test_a_prompt_that_cannot_fit_the_token_budget_is_not_sent(kit):
    run, requests = planning(kit, plan(*RELEASE), budget={"max_tokens": 50})
    assert (run.reason, requests) == ("budget_exhausted", [])
