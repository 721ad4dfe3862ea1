"""Rule 1: planners propose. Rule 7: replanning is local, and accounts for what was done."""

import asyncio
import threading

import pytest
from support import FINISH, Host, Script, call, history, patch, plan, propose, states, step, until

from planrail import Decision, InputError, ModelError, Plan, Refused, ToolFailed, probe, tool
from planrail.core.events import PlanAccepted

GIVE_UP = {"decision": "give_up"}
ROOM = step("room", "book", room="a")


def run_with(kit, *decisions, achieve=(), **options):
    planner = Script(*decisions)
    return Host(kit, planner=planner, **options).run("A test goal", achieve=achieve), planner.contexts


def refused(context):
    return [diagnostic.code for diagnostic in context.diagnostics if diagnostic.severity == "error"]


def test_decisions_may_be_objects_and_planners_async(kit):
    class Planner:
        async def next_step(self, context):
            if context.plan:
                return Decision(decision="finish", output="${a}", confidence=0.9)
            return Decision(decision="plan", plan=Plan.model_validate(plan(step("a", "echo", value=1))))

    assert Host(kit, planner=Planner()).run("Echo").output == 1


def test_a_planner_cannot_change_the_run_through_its_context(kit):
    def meddle(context):
        context.steps["a"].result.append("forged")
        context.inputs["x"] = 1
        for spec in context.tools:
            object.__setattr__(spec, "risk", "low")
        return patch(step("m", "mail", to="${a[-1]}"))

    run, _ = run_with(kit, propose(step("a", "echo", value=["real"])), meddle)
    assert run.requests[0].arguments["to"] == "real"


@pytest.mark.parametrize(
    ("decision", "code"),
    [
        (None, "bad_decision"),
        ({"decision": "approve"}, "bad_decision"),
        ({"decision": "tool_call"}, "bad_decision"),
        (propose(facts=["tested(x)"]), "unknown_field"),
        ({"decision": "finish", "output": "${deploy.url}"}, "unknown_reference"),
        ({"decision": "handoff", "to": "nobody"}, "unknown_planner"),
        (propose(step("a", "echo"), step("z", "invented", after="a")), "unknown_tool"),
    ],
)
def test_a_bad_decision_comes_back_with_diagnostics(kit, decision, code):
    run, contexts = run_with(kit, decision, GIVE_UP)
    assert (refused(contexts[1]), contexts[1].trigger, run.reason, kit.calls) == ([code], "refused", "invalid_plan", [])


def test_finish_is_refused_while_a_step_stands_failed(kit):
    run, contexts = run_with(kit, call("fail"), FINISH, call("echo"), FINISH)
    assert (refused(contexts[2]), run.state) == (["step_failed"], "succeeded")


def test_a_planner_that_raises_ends_the_run(kit):
    run, _ = run_with(kit, lambda context: 1 / 0)
    assert (run.reason, run.detail) == ("planner_error", "The planner raised ZeroDivisionError: division by zero")


def test_a_model_that_dies_midway_loses_no_work(kit):
    def down(context):
        raise ModelError("The model is down.")

    host = Host(kit, planner=Script(propose(ROOM), down, FINISH))
    run = host.run("Book")
    assert (run.requests[0].kind, host.approved(run).state, kit.names) == ("review", "succeeded", ["book"])


def test_a_run_needs_its_own_planner_to_resume(kit):
    run, _ = run_with(kit, call("mail", to="x"))
    with pytest.raises(InputError, match='planned by "Script"'):
        Host(kit).resume(run.id)


def test_questions_reviews_and_notes_survive_restarts(kit):
    planner = Script(
        {"decision": "clarify", "question": "Who?", "input": "to", "notes": [1]},
        {"decision": "request_human", "reason": "Sure?"},
        call("echo", value="${inputs.to}"),
        FINISH,
    )
    host = Host(kit, planner=planner)
    run = host.run("Mail")
    host.answer(run.requests[0].id, "ann")
    run = host.approved(host.resume(run.id))
    last = planner.contexts[-1]
    assert (kit.of("echo"), last.answers, last.notes) == (["ann"], (("Who?", "ann"), ("Sure?", "approved")), [1])


def test_a_handoff_carries_on_the_same_run_and_budget(kit):
    worker = Script(call("echo", value=1), FINISH)
    run, _ = run_with(kit, {"decision": "handoff", "to": "worker", "goal": "Echo"}, planners={"worker": worker})
    assert (run.state, run.usage["decisions"], worker.contexts[0].goal) == ("succeeded", 3, "Echo")


def test_scopes_widen_and_each_version_has_a_diff(kit):
    tries = [patch(step("x", "build", source=f"missing {n}")) for n in (1, 2)]
    run, contexts = run_with(
        kit, propose(ROOM, step("x", "fail", depends_on="room")), *tries, propose(step("y", "echo")), FINISH
    )
    assert [(c.trigger, c.scope) for c in contexts[1:4]] == [
        ("failure", "step"),
        ("failure", "rest"),
        ("failure", "plan"),
    ]
    assert (run.state, run.plan_version, list(run.steps), kit.of("book")) == ("succeeded", 4, ["room", "y"], ["a"])
    diffs = [event.diff for turn in history(run.id).turns for event in turn.events if isinstance(event, PlanAccepted)]
    assert diffs[2:] == [['~ x: arguments {"source": "missing 1"} -> {"source": "missing 2"}'], ["- x", "+ y: echo"]]


def test_an_equal_call_under_a_new_id_reuses_its_result_while_its_effects_hold(kit):
    kit.add(tool(name="leave", risk="medium", effects=["not booked(a)"])(lambda: None))
    again = [
        patch(step("again", "book", room="a")),
        patch(step("out", "leave")),
        patch(step("third", "book", room="a")),
    ]
    run, contexts = run_with(kit, propose(ROOM), *again, FINISH)
    assert (run.state, contexts[2].steps["again"].result, kit.of("book")) == ("succeeded", "booking-a", ["a", "a"])
    assert [run.steps[id].attempts for id in ("room", "again", "third")] == [1, 0, 1]


def test_a_read_is_made_afresh_after_a_write(kit):
    look = step("look", "echo", value=1)
    run_with(
        kit,
        propose(look),
        patch({**look, "id": "same"}),
        patch(ROOM, {**look, "id": "later", "after": ["room"]}),
        FINISH,
    )
    assert kit.names == ["echo", "book", "echo"]


def test_redefining_a_step_undoes_it_and_its_descendants_first(kit):
    steps = (
        step("src", "echo", value="a"),
        step("room", "book", room="${src}"),
        step("next", "book", room="x", after="room"),
    )
    run, _ = run_with(kit, propose(*steps), patch(step("src", "echo", value="b")), FINISH)
    assert kit.calls[3:] == [("unbook", "x"), ("unbook", "a"), ("echo", "b"), ("book", "b"), ("book", "x")]
    assert run.facts == ["booked(b)", "booked(x)"]


@pytest.mark.parametrize(("answer", "calls"), [("approve", ["book", "unbook"]), ("reject", ["book"])])
def test_an_undo_that_a_planner_brings_about_passes_the_tools_gate(kit, answer, calls):
    kit.change("book", risk="high")
    host = Host(kit, planner=Script(propose(ROOM), propose(step("room", "echo")), FINISH))
    run = host.approved(host.run("Book"))
    assert (run.requests[0].details["undo"], kit.names) == (True, ["book"])
    getattr(host, answer)(run.requests[0].id, by="ann")
    host.resume(run.id)
    assert [name for name in kit.names if name != "echo"] == calls


@pytest.mark.parametrize(
    ("first", "revision", "code"),
    [
        (step("a", "note", text=1), patch(step("a", "note", text=2)), "irreversible"),
        (step("a", "echo", locked=True), patch(step("a", "echo", value=2)), "locked_step"),
        (step("a", "fail", locked=True), propose(), "locked_step"),
        (step("a", "echo", success_criteria=["false"]), patch(step("a", "echo")), "goal_dropped"),
    ],
)
def test_some_revisions_are_refused(kit, first, revision, code):
    run, contexts = run_with(kit, propose(first), revision, GIVE_UP)
    assert (refused(contexts[2]), run.plan_version, len(kit.calls)) == ([code], 1, 1)


def test_a_revision_cannot_drop_the_plans_goal(kit):
    _, contexts = run_with(
        kit, propose(step("x", "fail"), {**ROOM, "depends_on": ["x"]}, achieve=["booked(a)"]), propose(), GIVE_UP
    )
    assert refused(contexts[2]) == ["goal_not_reached"]


def test_retrying_a_list_repeats_only_what_failed(kit):
    @kit.add
    @tool(risk="medium")
    def send(to: str) -> str:
        if to == "b" and "echo" not in kit.names:
            raise ToolFailed("not yet")
        kit.calls.append(("send", to))
        return to

    each = step("all", "send", to="${item}", for_each=["a", "b", "c"], max_parallel=1)
    run, _ = run_with(kit, propose(each), patch(step("fix", "echo"), {**each, "depends_on": ["fix"]}), FINISH)
    assert (run.steps["all"].result, kit.of("send")) == (["a", "b", "c"], ["a", "c", "b"])


def test_a_removed_step_in_flight_is_cancelled(kit):
    @kit.add
    @tool(risk="low")
    async def hang() -> None:
        await asyncio.Event().wait()

    run, _ = run_with(kit, propose(step("h", "hang"), step("x", "fail")), propose(step("y", "echo")), FINISH)
    assert states(run) == {"y": "succeeded"}


def test_a_late_result_is_recorded_and_overwrites_nothing(kit):
    release = threading.Event()
    kit.add(tool(name="slow", risk="medium", effects=["slow"])(lambda: release.wait(30) and "late"))
    kit.add(tool(name="wake", risk="low")(lambda: release.set()))
    run, _ = run_with(kit, propose(step("s", "slow"), step("x", "fail")), propose(step("w", "wake")), FINISH)
    assert (states(run), run.facts) == ({"w": "succeeded"}, [])
    assert until(lambda: [call.result for call in history(run.id).state().calls.in_effect()]) == ["late"]


def test_an_open_step_is_expanded_when_ready_and_held_to_its_promise(kit):
    whole = plan(
        step("pick", "echo", value="a"),
        {"id": "stay", "goal": "Get it", "achieve": ["booked(${pick})"]},
        output="${stay}",
    )
    planner = Script(propose(ROOM, output="${room}"), FINISH)
    run = Host(kit, planner=planner).run(plan=whole)
    assert (planner.contexts[0].goal, planner.contexts[0].achieve, run.output) == (
        "Get it",
        ("booked(a)",),
        "booking-a",
    )
    run = Host(kit, planner=Script(propose(step("room", "book", room="b")), GIVE_UP)).run(plan=whole)
    assert run.steps["stay"].error == "it promised booked(a), which does not hold"
    assert Host(kit).run(plan=whole).diagnostics[0].code == "needs_planner"


def assuming(if_false):
    steps = step("long", "note", text="x"), step("look", "echo", value=0), step("quick", "echo", value="later")
    return propose(
        *steps,
        assumptions=[
            {
                "claim": "there is stock",
                "source": "the goal",
                "verified_by": "look",
                "holds": "result > 0",
                "if_false": if_false,
            }
        ],
    )


def test_a_broken_assumption_replans_stops_or_asks(kit):
    run, contexts = run_with(kit, assuming("replan"), propose(step("other", "echo")), FINISH)
    assert (contexts[1].trigger, run.state, "note" in kit.names) == ("assumption", "succeeded", False)
    run, contexts = run_with(kit, assuming("stop"))
    assert (run.reason, len(contexts), 'the assumption "there is stock" is broken' in run.detail) == (
        "step_failed",
        1,
        True,
    )
    host = Host(kit, planner=Script(assuming("ask"), FINISH))
    run = host.run("Sell")
    assert (run.requests[0].kind, "note" in kit.names, host.approved(run).state) == ("review", False, "succeeded")


def test_the_cheap_test_that_most_steps_rest_on_goes_first(kit):
    kit.change("note", duration=100)
    assumptions = [
        {"claim": id, "verified_by": id, "needed_by": needed} for id, needed in (("few", ["x"]), ("many", ["x", "y"]))
    ]
    steps = step("long", "note", text="long"), *(step(id, "echo", value=id) for id in ("few", "many", "x", "y"))
    Host(kit, budget={"max_parallel": 1}).steps(*steps, assumptions=assumptions)
    assert [value for _, value in kit.calls][:3] == ["many", "few", "long"]


def test_an_amendment_holds_even_approved_work_until_the_plan_is_revised(kit):
    planner = Script(propose(ROOM, step("m", "mail", to="a", after="room")), propose(step("m", "mail", to="b")), FINISH)
    host = Host(kit, planner=planner)
    run = host.run("Tell a")
    host.approve(run.requests[0].id, by="ann")
    host.amend(run.id, goal="Tell b", constraint="Be brief")
    run = host.resume(run.id)
    context = planner.contexts[1]
    assert (context.trigger, context.scope, context.goal, context.constraints) == (
        "new_goal",
        "plan",
        "Tell b",
        ("Be brief",),
    )
    assert (host.approved(run).state, kit.calls) == ("succeeded", [("book", "a"), ("mail", "b")])
    with pytest.raises(Refused, match="already succeeded"):
        host.amend(run.id, constraint="Too late")


def test_a_smaller_budget_has_the_rest_planned_again(kit):
    planner = Script(
        propose(step("m", "mail", to="a"), ROOM | {"after": ["m"]}), patch(), patch(remove=["room"]), FINISH
    )
    host = Host(kit, planner=planner)
    run = host.run("Tell a")
    host.amend(run.id, budget={"max_steps": 1})
    run = host.approved(host.resume(run.id))
    assert (refused(planner.contexts[2]), run.state, kit.names) == (["over_budget"], "succeeded", ["mail"])


def test_a_fixed_plan_takes_only_a_new_budget(host):
    run = host.steps(step("m", "mail", to="a"))
    with pytest.raises(Refused, match="no planner"):
        host.amend(run.id, constraint="Be brief")
    host.amend(run.id, budget={"max_steps": 0})
    assert host.approved(run).reason == "budget_exhausted"


def test_probes_give_starting_facts_and_catch_an_outside_change(kit):
    frozen = {"api"}
    kit.change("mail", preconditions=["not frozen({to})"])
    tools = [*kit, probe("frozen({name})")(lambda name: name in frozen)]
    assert Host(tools).steps(step("m", "mail", to="api")).reason == "invalid_plan"
    planner = Script(propose(step("m", "mail", to="web")), GIVE_UP)
    host = Host(tools, planner=planner)
    run = host.run("Mail")
    frozen.add("web")
    run = host.approved(run)
    assert (planner.contexts[1].trigger, planner.contexts[1].facts, kit.calls) == (
        "outside_change",
        ("frozen(web)",),
        [],
    )


def test_a_probe_that_contradicts_a_step_goes_to_a_person(kit):
    host = Host([*kit, probe("booked({room})")(lambda room: False)])
    run = host.steps(ROOM, achieve=["booked(a)"])
    assert 'step "room" reported booked(a), and a probe finds not booked(a)' in run.requests[0].message
    assert host.approved(run).reason == "goal_not_met"


def test_a_probe_that_fails_can_be_tried_again(kit):
    answers = iter(["maybe"])
    host = Host([*kit, probe("ready")(lambda: next(answers, True))])
    run = host.steps(achieve=["ready"])
    assert ("must return True or False" in run.requests[0].message, host.approved(run).state) == (True, "succeeded")


@pytest.mark.parametrize("at_once", [True, False])
def test_a_removed_steps_effect_is_undone_before_what_it_rested_on(kit, at_once):
    first = propose(
        step("a", "book", room="a"), step("b", "book", room="b", depends_on="a", success_criteria=["false"])
    )
    again = step("a", "book", room="c")
    revisions = [patch(again, remove=["b"])] if at_once else [patch(remove=["b"]), patch(again)]
    assert Host(kit, planner=Script(first, *revisions, FINISH)).run("Book").state == "succeeded"
    assert kit.calls[2:] == [("unbook", "b"), ("unbook", "a"), ("book", "c")]


def test_steps_that_shared_a_call_share_the_next_one_too(kit):
    script = Script(
        propose(step("which", "echo", value="a"), step("first", "book", room="${which}")),
        patch(step("second", "book", room="${which}")),
        patch(step("which", "echo", value="b")),
        FINISH,
    )
    run = Host(kit, planner=script).run("Book")
    assert (kit.of("book"), kit.of("unbook"), run.steps["second"].result) == (["a", "b"], ["a"], "booking-b")


def test_words_are_refused_where_no_model_could_read_them(host):
    run = host.run(achieve=["deployed(api)"], inputs={"source": "app.txt"})
    with pytest.raises(Refused, match="cannot read words"):
        host.amend(run.id, constraint="Not on a Friday")
    assert host.approved(run).state == "succeeded"


def test_a_context_is_a_snapshot_of_its_own_however_late_it_is_read(kit):
    def spoil(context):
        context.steps["echo_2"].result.append("spoilt")
        return call("echo", value=[3])

    planner = Script(call("book", room="a"), call("echo", value=[2]), spoil, call("book", room="b"), FINISH)
    assert Host(kit, planner=planner).run("Go").steps["echo_2"].result == [2]
    assert [len(context.plan.steps) if context.plan else 0 for context in planner.contexts] == [0, 1, 2, 3, 4]
    assert [context.facts for context in planner.contexts[::2]] == [(), ("booked(a)",), ("booked(a)", "booked(b)")]
    assert [view.result for view in reversed(planner.contexts[3].steps.values())] == [[3], [2], "booking-a"]


def test_an_added_step_is_checked_against_the_results_that_it_names(kit):
    wrong, right = call("echo", value="${build_1.sise}"), call("echo", value="${build_1.size}")
    planner = Script(call("build", source="app.txt"), call("note", text="x"), wrong, right, FINISH)
    assert Host(kit, planner=planner).run("Go").steps["echo_3"].result == 2
    (fault,) = planner.contexts[3].diagnostics
    assert (fault.code, fault.path) == ("unknown_field", ("steps", 2, "arguments", "value"))
