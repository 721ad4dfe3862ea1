"""Milestones, workers, saved plans and the rolling window."""

from pathlib import Path

import pytest
from puppet import calls
from support import FINISH, Host, Script, call, codes, patch, plan, propose, save, states, step

from planrail import InputError
from planrail.testing import ScriptedModel


def milestones(*goals):
    return {"milestones": [goal if isinstance(goal, dict) else {"goal": goal} for goal in goals]}


def hierarchical(kit, *replies, planners=None, **settings):
    model = ScriptedModel(*replies)
    planning = {"milestone_planner": "direct", **settings}
    return Host(kit, planner="hierarchical", model=model, planning=planning, planners=planners), model.requests


def method(goal, *steps, **inputs):
    return {"goal": goal, "steps": list(steps), "inputs": inputs}


BOOKING = method("Book room {room}", step("b", "book", room="${inputs.room}"), room={"type": "string"})


def test_a_milestone_is_expanded_only_when_ready_and_sees_earlier_results(kit):
    replies = milestones("Book a", "Note the booking"), calls(("book", {"room": "a"})), calls(("note", {"text": "x"}))
    host, requests = hierarchical(kit, *replies)
    assert host.run("Book and note").state == "succeeded"
    assert all(text in requests[2][-1].text for text in ("Book and note", "step now: Note the booking", "booking-a"))


def test_a_failed_milestone_gets_another_decomposition_and_finished_ones_stay(kit):
    replies = [milestones("Book a", "Fly"), calls(("book", {"room": "a"})), calls(("fail", {}))]
    host, requests = hierarchical(kit, *replies, milestones("Drive"), calls(("echo", {"value": "drove"})))
    assert (host.run("Travel").state, kit.names) == ("succeeded", ["book", "fail", "echo"])
    assert "(failed): Fly" in requests[3][-1].text


def test_a_milestone_that_makes_no_call_has_not_succeeded(kit):
    replies = (
        milestones("Book a", "Post it"),
        calls(("book", {"room": "a"})),
        "Booked.",
        "Posted.",
        milestones("Book a"),
    )
    host, _ = hierarchical(kit, *replies, milestone_planner="react")
    assert "no other way" in host.run("Book and post").detail


def test_milestones_keep_every_order_that_the_model_gave(kit):
    listed = [{"goal": "a", "needs": [2]}, {"goal": "b", "needs": []}, {"goal": "c", "needs": [1, 3]}, "d"]
    run = hierarchical(kit, milestones(*listed))[0].plan("Go")
    assert [s.get("depends_on") for s in run.plan["steps"]] == [["m2"], None, ["m1", "m2"], ["m3"]]


def test_a_method_expands_a_milestone_with_no_model_call(kit):
    host, requests = hierarchical(kit, milestones("Book room 7", 'book room "Blue ${x}".'), plans=[BOOKING])
    assert (host.run("Book two rooms").state, kit.of("book"), len(requests)) == ("succeeded", ["7", "Blue ${x}"], 1)


def test_methods_nest_and_the_next_is_tried_when_one_fails(kit):
    methods = [
        method("Host the party", {"id": "room", "goal": "Book room hall"}),
        method("Book room {room}", step("b", "fail"), room={"type": "string"}),
        BOOKING,
    ]
    run = Host(kit, planner="hierarchical", planning={"plans": methods}).run("Host the party")
    assert (run.state, kit.names) == ("succeeded", ["fail", "book"])


def test_a_method_that_calls_itself_is_stopped(kit):
    methods = [method("Go", {"id": "a", "goal": "Go on"}), method("Go on", {"id": "a", "goal": "Go"})]
    run = Host(kit, planner="hierarchical", planning={"plans": methods}).run("Go")
    assert (run.reason, "max_depth" in run.detail) == ("budget_exhausted", True)


def test_a_worker_sees_and_may_call_only_its_own_tools(kit):
    workers = {"reader": {"use": "react", "tools": ["echo"], "description": "Only reads."}}
    replies = [milestones({"goal": "Look", "worker": "reader"}), calls(("book", {"room": "a"})), calls(("echo", {}))]
    host, requests = hierarchical(kit, *replies, "Seen", planners=workers)
    assert (host.run("Look around").output, kit.names) == ("Seen", ["echo"])
    assert ("reader: Only reads." in requests[0][0].text, '"book"' in requests[1][0].text) == (True, False)


def open_step(planner, **more):
    return {"id": "part", "goal": "Do a part", "planner": planner, **more}


@pytest.mark.parametrize("way_out", [{"decision": "handoff", "to": "free"}, propose({**open_step("free"), "id": "in"})])
def test_a_worker_cannot_widen_its_tools_through_another_planner(kit, way_out):
    free = Script(call("book", room="a"))
    planners = {"worker": {"use": Script(way_out), "tools": ["echo"]}, "free": free}
    run = Host(kit, planners=planners).steps(open_step("worker"))
    assert (run.state, kit.calls, [spec.name for spec in free.contexts[0].tools]) == ("failed", [], ["echo"])


def test_an_open_steps_budget_fails_that_step_and_not_the_run(kit):
    busy = Script(lambda context: call("echo", value=len(context.steps)))
    part = open_step("busy", budget={"max_steps": 2}, optional=True)
    run = Host(kit, planners={"busy": busy}).steps(part, step("next", "book", room="a", after="part"))
    assert (run.state, states(run)["part"], kit.names) == ("succeeded", "failed", ["echo", "echo", "book"])
    assert busy.contexts[1].remaining["max_steps"] == 1


def test_an_optional_open_step_whose_call_failed_has_not_succeeded(kit):
    run = Host(kit, model=ScriptedModel(calls(("fail", {})))).steps(open_step("direct", optional=True))
    assert (run.state, states(run)["part"]) == ("succeeded", "failed")


def test_two_open_steps_keep_their_own_notes_across_a_restart(kit):
    def worker(context):
        return (
            {**FINISH, "output": context.notes}
            if context.notes
            else {**call("refund", amount=len(context.goal)), "notes": context.goal}
        )

    host = Host(kit, planners={"worker": Script(worker)})
    parts = [{"id": id, "goal": goal, "planner": "worker"} for id, goal in (("a", "one"), ("b", "three"))]
    run = host.steps(*parts, output=["${a}", "${b}"])
    assert host.approved(host.approved(run)).output == ["one", "three"]


def test_an_open_step_must_name_a_planner_that_exists(host):
    assert codes(host.steps(open_step("nobody"))) == ["unknown_planner"]


def test_a_saved_plan_is_reused_by_default_with_no_model(kit):
    run = Host(kit, planning={"plans": save(BOOKING)}).run("Book room 12.")
    assert (run.state, kit.of("book"), run.usage.get("model_calls", 0)) == ("succeeded", ["12"], 0)


@pytest.mark.parametrize(
    "goal", ["Book room 12 and mail Ann", "Do not book room 12", "Book room", "Book room 1,2", "Book room 1?"]
)
def test_a_saved_plan_does_not_swallow_a_goal_that_asks_for_something_else(kit, goal):
    assert (Host(kit, planning={"plans": [BOOKING]}).run(goal).state, kit.calls) == ("failed", [])


def test_a_saved_plan_with_a_hole_for_no_input_is_refused_at_once(kit):
    with pytest.raises(InputError, match="rooom"):
        Host(kit, planning={"plans": [{**BOOKING, "goal": "Book {rooom}"}]}).run("Book a")


def test_rolling_runs_one_window_at_a_time_and_keeps_the_final_criteria(kit):
    first = plan(*(step(f"s{n}", "echo", value=n) for n in range(3)), achieve=["booked(a)"])
    model = ScriptedModel(first, {"steps": []}, plan(step("s0", "book", room="a")), {"steps": []})
    run = Host(kit, planner="rolling", model=model, planning={"window": 2}).run("Prepare, then book")
    assert (run.state, kit.names) == ("succeeded", ["echo", "echo", "book"])
    assert all("Must be true at the end: booked(a)" in request[1].text for request in model.requests[1:])


def test_rolling_restates_a_constraint_in_every_later_window(kit):
    model = ScriptedModel(plan(step("a", "refund", amount=5)), plan(step("a", "echo")), {"steps": []})
    host = Host(kit, planner="rolling", model=model)
    run = host.run("Settle it")
    host.amend(run.id, constraint="Pay nothing")
    assert (host.resume(run.id).state, kit.names) == ("succeeded", ["echo"])
    assert all("Constraint: Pay nothing" in request[1].text for request in model.requests[1:])


def expanded(kit, whole, parts, *revisions):
    """The run's own planner writes an open step, expands it, and revises it when asked."""
    return Host(kit, planner=Script(propose(*whole), propose(*parts), *revisions, FINISH))


TRIP = {"id": "trip", "goal": "Book the trip"}


def test_the_parts_of_an_open_step_stop_when_its_condition_no_longer_holds(kit):
    whole = [step("b", "build", source="app.txt"), {**TRIP, "when": "steps.b.size == 2"}]
    host = expanded(kit, whole, [step("m", "mail", to="x")])
    run = host.run("Travel")
    host.approve(run.requests[0].id, by="ann")
    Path("app.txt").write_text("longer")
    run = host.resume(run.id)
    assert (states(run), kit.of("mail")) == ({"b": "succeeded", "trip": "skipped", "m": "skipped"}, [])


@pytest.mark.parametrize(
    "revision",
    [
        patch(step("e", "echo"), remove=["trip"]),
        patch({**TRIP, "when": "false"}),
        patch({**TRIP, "when": "false", "parts": ["m"]}),
        patch(step("trip", "echo")),
    ],
)
def test_unfinished_parts_go_with_their_open_step(kit, revision):
    host = expanded(kit, [TRIP], [step("m", "mail", to="x")], revision)
    run = host.run("Travel")
    host.amend(run.id, constraint="Send no mail")
    run = host.resume(run.id)
    assert (run.state, "m" in run.steps, kit.of("mail")) == ("succeeded", False, [])


@pytest.mark.parametrize("listed", [None, ["a", "m"], ["b"]])
def test_redefining_an_open_step_undoes_what_its_parts_did(kit, listed):
    parts = [step("a", "book", room="a"), step("m", "mail", to="x", after=["a"])]
    other, whole = step("b", "book", room="b"), {**TRIP, "goal": "Book another", "parts": listed}
    host = expanded(kit, [TRIP], parts, *([patch(whole, other)] if listed == ["b"] else [patch(whole), propose(other)]))
    run = host.run("Travel")
    host.amend(run.id, constraint="Not room a")
    run = host.resume(run.id)
    assert kit.calls == [("book", "a"), ("unbook", "a"), ("book", "b")]
    assert (run.state, states(run)["a"], run.facts) == ("succeeded", "compensated", ["booked(b)"])


def test_an_open_step_whose_parts_cannot_be_undone_cannot_be_redefined(kit):
    parts = [step("a", "note", text="a"), step("m", "mail", to="x", after=["a"])]
    host = expanded(kit, [TRIP], parts, patch({**TRIP, "goal": "Book another"}), {"decision": "give_up"})
    run = host.run("Travel")
    host.amend(run.id, constraint="Not that")
    host.resume(run.id)
    assert [d.code for d in host.options["planner"].contexts[-1].diagnostics] == ["irreversible"]
