"""The agent's plans, in a conversation and in a run, and what else differs in a run."""

import itertools
import json
from pathlib import Path

import pytest
from kit import RELEASE
from pydantic_ai.exceptions import ModelContextWindowExceededError
from support import step
from talker import Talker, call, submit, text_of

from planrail import probe, tool

pytestmark = pytest.mark.any_store
TWO = [step("a", "refund", amount=1), {**step("b", "mail", to="ann"), "depends_on": ["a"]}]


class InATurn:
    def __init__(self, runtime):
        self.runtime, self._chat = runtime, runtime.conversation("c")

    def begin(self, text="Go"):
        return self._chat.send(text)

    def go_on(self, _):
        return self._chat.resume()


class InARun:
    def __init__(self, runtime):
        self.runtime, self.begin = runtime, lambda text="Go": runtime.run(text)

    def go_on(self, run):
        return self.runtime.resume(run.id)


@pytest.fixture(params=[InATurn, InARun])
def host(request, open_runtime):
    def make(model, **options):
        made = request.param(open_runtime(model, **options))

        def approved(waiting):
            made.runtime.approve(waiting.requests[0].id, by="ann")
            return made.go_on(waiting)

        made.approved = approved
        return made

    return make


def test_a_plan_is_approved_once_and_its_results_are_told(host, kit):
    waiting = (agent := host(model := Talker(submit(*TWO), "Done."))).begin()
    assert ([it.kind for it in waiting.requests], kit.calls) == (["plan_approval"], [])
    assert (agent.approved(waiting).state, kit.names, len(model.requests)) == ("succeeded", ["refund", "mail"], 2)
    assert "The plan has run" in model.told and "sent to ann" in model.told


def test_a_plan_is_checked_whole_before_any_of_it_runs(host, kit):
    faulty = [step("a", "book", room="a"), step("b", "deploy", service="api", digest="d")]
    assert host(model := Talker(submit(*faulty), "I cannot.")).begin().state == "succeeded"
    assert kit.calls == [] and "Step b: deploy needs tested(d)" in model.told


def test_values_flow_through_a_plan_and_a_wait_repeats_nothing(host, kit):
    Path("app.txt").write_text("v1")
    waiting = (agent := host(Talker(submit(*RELEASE), "Live."))).begin()
    assert waiting.requests[0].arguments == {"service": "api", "digest": "d-v1"}
    assert (agent.approved(waiting).state, kit.names) == ("succeeded", ["build", "run_tests", "deploy"])


def test_a_plan_stops_at_its_first_failure_and_the_agent_goes_on(host, kit):
    steps = [
        step("a", "book", room="a"),
        {**step("b", "fail"), "depends_on": ["a"]},
        {**step("c", "note", text="x"), "depends_on": ["b"]},
    ]
    model = Talker(submit(*steps), call("echo"), "Half done.")
    assert (host(model).begin().state, kit.names) == ("succeeded", ["book", "fail", "echo"])
    assert all(words in model.news(1)[0] for words in ("stopped early", "booking-a", "fail failed: no"))


@pytest.mark.parametrize("rejected", [0, 1])
def test_a_step_that_was_approved_does_not_begin_once_another_was_rejected(open_runtime, kit, rejected):
    steps = [step("a", "echo", value=5), step("b", "refund", amount="${a}"), step("c", "mail", to="x${a}")]
    waiting = (agent := InATurn(open_runtime(Talker(submit(*steps), "No.")))).begin()
    agent.runtime.reject(waiting.requests[rejected].id, by="ann")
    agent.runtime.approve(waiting.requests[1 - rejected].id, by="ann")
    assert (agent.go_on(waiting).state, kit.names) == ("succeeded", ["echo"])


def test_a_step_does_not_begin_beside_one_that_the_gate_has_just_refused(open_runtime, kit):
    steps = [step("a", "echo", value=600), step("b", "refund", amount="${a}"), step("c", "note", text="x${a}")]
    rule = {"tool": "refund", "when": "arguments.amount > 500", "effect": "deny"}
    turn = InATurn(open_runtime(Talker(submit(*steps), "No."), policy={"rules": [rule]})).begin()
    assert (turn.state, kit.names) == ("succeeded", ["echo"])


def test_each_item_of_a_list_is_told(host, kit):
    model = Talker(submit({**step("a", "book", room="${item}"), "for_each": ["a", "b"]}), "Both.")
    assert host(model).begin().state == "succeeded" and "booking-a" in model.told and "booking-b" in model.told


def test_the_solver_writes_the_plan_for_facts_and_asks_the_probes_first(host, kit):
    kit.add(
        tool(
            lambda door: kit.calls.append(("unlock", door)), name="unlock", risk="medium", effects=["unlocked({door})"]
        )
    )
    opens = {"preconditions": ["unlocked({door})"], "effects": ["open({door})"]}
    kit.add(tool(lambda door: kit.calls.append(("push", door)), name="push", risk="medium", **opens))
    kit.by_name["probe"] = probe("unlocked({door})")(lambda door: door == "a" or ("unlock", door) in kit.calls)
    model = Talker(call("achieve", facts=["open(a)", "open(b)"]), call("achieve", facts=["flies(pig)"]), "Open.")
    assert host(model).begin().state == "succeeded"
    assert sorted(kit.calls) == [("push", "a"), ("push", "b"), ("unlock", "b")] and "No plan was made" in model.told


def test_waiting_is_no_loop_and_costs_no_model_call(host, kit):
    states = itertools.chain(["running"] * 3, ["done"])
    kit.add(tool(lambda: {"state": next(states)}, name="job", risk="low"))
    wait = call(
        "wait_until",
        tool="job",
        arguments={},
        condition='result.state != "running"',
        every_seconds=0.1,
        for_seconds=30,
    )
    assert host(model := Talker(wait, "It is done.")).begin().state == "succeeded"
    assert '"done"' in model.told and "running" not in model.told


def test_only_a_call_that_is_safe_to_repeat_can_be_waited_on(host, kit):
    wait = call("wait_until", tool="note", arguments={"text": 1}, condition="true", every_seconds=1, for_seconds=1)
    assert (host(Talker(wait, "No.")).begin().state, kit.calls) == ("succeeded", [])


def test_a_large_catalog_is_searched_and_the_list_only_grows(host, kit):
    model = Talker(call("find_tools", query="put an artifact into production"), "Found.")
    host(model, planning={"max_tools": 2}).begin("Book a room")
    first, second = ({tool.name for tool in offer.function_tools} for offer in model.offers)
    assert "book" in first and "deploy" in second - first and first < second


@pytest.mark.parametrize("overflows", [False, True])
def test_compaction_keeps_effects_and_the_users_words_whatever_the_summary_says(host, kit, overflows):
    kit.add(tool(lambda page: f"page {page} " * 500, name="read", risk="low"))
    reads = [call("read", page=n) for n in range(9)]
    model = Talker(call("book", room="a"), *reads, "Done.")
    respond = model.function

    async def within_its_context(messages, offer):
        if not offer.function_tools:
            return await Talker("It was nice.")._respond(messages, offer)
        if overflows and len(messages) > 12:
            raise ModelContextWindowExceededError("m", "too long")
        return await respond(messages, offer)

    model.function = within_its_context
    ended = host(model, planning={} if overflows else {"context_tokens": 8000}).begin("Never book room b")
    first = text_of(model.requests[-1][0].parts[0])
    assert (ended.state, len(model.requests[-1]) < 14, kit.names) == ("succeeded", True, ["book"])
    assert all(words in first for words in ("It was nice.", "Never book room b", 'book(room="a"): took effect'))


def test_compaction_keeps_an_open_request_and_the_newest_message_whole(open_runtime):
    model = Talker(call("refund", amount=5), "A summary.", "Still waiting.")
    chat = open_runtime(model, planning={"context_tokens": 6000}).conversation("c")
    chat.send("Refund 5")
    assert chat.send(long := "Any news? " * 2500).reply == "Still waiting."
    summary, newest = model.news()
    assert "refund(amount=5): Not made yet" in summary and long in newest and long[:100] not in summary


def test_a_rejected_plan_ends_a_run_but_not_a_turn(open_runtime, kit):
    model = Talker(submit(*TWO), call("refund", amount=1), "They said no.", submit(*TWO))
    chat = (runtime := open_runtime(model)).conversation("c")
    runtime.reject(chat.send("Go").requests[0].id, by="ann", comment="Not today")
    assert chat.resume().reply == "They said no." and all("Not today" in model.news(n)[0] for n in (1, 2))
    run = runtime.run("Go")
    runtime.reject(run.requests[0].id, by="ann")
    assert (runtime.resume(run.id).reason, kit.calls) == ("rejected", [])


def test_a_plan_that_is_approved_late_runs_when_it_is_submitted_again(open_runtime, kit):
    chat = (runtime := open_runtime(Talker(submit(*TWO), "Waiting.", submit(*TWO), "Done."))).conversation("c")
    request = chat.send("Go").requests[0]
    chat.send("Well?")
    runtime.approve(request.id, by="ann")
    assert (chat.resume().reply, kit.names) == ("Done.", ["refund", "mail"])


def test_a_run_can_ask_give_up_and_end_with_words_alone(open_runtime):
    model = Talker(call("ask_user", question="Which?"), call("give_up", reason="No such lamp."), "You are welcome.")
    run = (runtime := open_runtime(model)).run("Where is my lamp?")
    runtime.answer(run.requests[0].id, "I don't know, it's the steel one")
    run = runtime.resume(run.id)
    assert (run.reason, run.detail, model.told) == ("goal_not_met", "No such lamp.", "I don't know, it's the steel one")
    assert runtime.run("Thanks, that's all").output == "You are welcome."


def test_in_a_run_words_make_good_neither_a_failure_nor_a_goal_fact(open_runtime, kit):
    run = open_runtime(Talker(call("fail"), "All done!")).run("Go")
    assert (run.reason, "All done!" in run.detail) == ("step_failed", True)
    model = Talker("It is booked.", call("book", room="a"), "Now it is.")
    assert open_runtime(model, planner="agent").run("Book", achieve=["booked(a)"]).output == "Now it is."
    assert "booked(a), which does not hold" in model.news(1)[0]


def test_an_amendment_withdraws_what_waits_and_reaches_the_model_as_the_users(open_runtime, kit):
    model = Talker(call("refund", amount=5), call("book", room="a"), "Booked.")
    run = (runtime := open_runtime(model)).run("Refund 5", inputs={"order": "x" * 2000})
    runtime.amend(run.id, goal="Book a", constraint="No refunds")
    assert (runtime.resume(run.id).output, kit.names) == ("Booked.", ["book"]) and "x" * 2000 in model.news(0)[0]
    assert model.news(1)[0] == "It was not made." and model.news(1)[1].endswith("Book a\nNo refunds")


def test_a_run_has_typed_output(open_runtime):
    run = open_runtime(Talker(call("final_answer", value=["a"]), call("final_answer", value=[1, 2]))).run(
        "Go", output_type=set[int]
    )
    assert (run.output, sorted(run.to_dict()["output"])) == ({1, 2}, [1, 2])


@pytest.mark.parametrize(("planning", "chosen"), [({}, "agent"), ({"profile": "small"}, "goal")])
def test_the_profile_decides_what_auto_chooses(open_runtime, planning, chosen):
    runtime = open_runtime(Talker(*["No."] * 5), planning=planning)
    lines = [line for event in runtime.start("Where is my lamp?").events() for line in event.lines]
    assert any(f"chose {chosen}" in line for line in lines)


def test_a_plans_approval_does_not_cover_a_call_that_its_condition_ruled_out(open_runtime, kit):
    steps = [step("a", "echo", value=False), {**step("b", "refund", amount=5), "when": "steps.a"}]
    chat = (runtime := open_runtime(Talker(submit(*steps), call("refund", amount=5)))).conversation("c")
    runtime.approve(chat.send("Go").requests[0].id, by="ann")
    assert ([it.kind for it in chat.resume().requests], kit.names) == (["approval"], ["echo"])


def test_a_step_cannot_excuse_its_own_failure(host, kit):
    host(model := Talker(submit({**step("a", "fail"), "optional": True}), "Oh.")).begin()
    assert kit.calls == [] and 'no "optional"' in model.told


def test_the_same_look_up_again_and_again_is_a_loop(host):
    assert host(Talker(*[call("read_result", reference="${x}")] * 5)).begin().reason == "loop_detected"


def test_what_the_drift_judge_holds_is_what_the_model_last_wrote(open_runtime, kit):
    verdict = '{"why": "No.", "on_track": false}'
    model = Talker(
        call("note", text=1),
        call("note", text=2),
        verdict,
        call("note", text=3),
        verdict,
        "Done.",
        '{"on_track": true}',
    )
    run = (runtime := open_runtime(model, planning={"judge_every": 1})).run("Go")
    runtime.approve(run.requests[0].id, by="ann")
    assert (runtime.resume(run.id).state, kit.of("note")) == ("succeeded", [1, 3])


def test_amending_a_given_plan_does_not_drop_it(open_runtime, kit):
    runtime = open_runtime(Talker(json.dumps({"steps": TWO})), planner="auto")
    runtime.amend((run := runtime.run(plan={"goal": "Go", "steps": TWO})).id, constraint="Be careful")
    assert [it.tool for it in runtime.resume(run.id).requests] == ["refund"]


def test_a_plan_with_a_body_is_approved_once_and_goes_past_a_failed_item(host, kit):
    body = [step("b", "build", source="${item}"), step("m", "mail", to="${item}", depends_on=["b"])]
    each = {"id": "each", "for_each": "${names}", "steps": body, "output": "${m}", "on_item_failure": "continue"}
    names = {"id": "names", "compute": '["app", "gone"].map(name, name + ".txt")'}
    waiting = (agent := host(model := Talker(submit(names, each), "Done."))).begin()
    assert [it["arguments"]["to"] for it in waiting.requests[0].details["calls"]] == ["app.txt", "gone.txt"]
    assert (agent.approved(waiting).state, kit.of("mail")) == ("succeeded", ["app.txt"])
    assert "sent to app.txt" in model.told and "gone.txt" in model.told


@pytest.mark.parametrize("inner", [{"ask": "Hello"}, {"wait": {"seconds": 1}}, {"plan": "other.yaml"}])
def test_a_turn_refuses_what_is_only_for_runs_even_in_a_body(open_runtime, kit, inner):
    each = {"id": "each", "for_each": [1], "steps": [step("n", "note", text=1), {"id": "x", **inner}]}
    assert open_runtime(model := Talker(submit(each), "Sorry.")).conversation("c").send("Go").state == "succeeded"
    assert f'A step has no "{next(iter(inner))}"' in model.told and kit.calls == []
