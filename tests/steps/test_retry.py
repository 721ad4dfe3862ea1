"""A retry takes over what a failed run did."""

from pathlib import Path

import pytest
from support import FINISH, STORE, Host, Script, cli_here, patch, plan, propose, states, step

from planrail import InputError, Refused, StepContext, ToolFailed, tool
from planrail.testing import ScriptedModel

pytestmark = pytest.mark.any_store


@pytest.fixture
def broken(kit):
    """`gate` fails for as many calls as this list is long."""
    left = [1]

    def gate() -> None:
        if left and left.pop():
            raise ToolFailed("it is shut")

    kit.add(tool(gate, risk="low"))
    return left


def test_only_the_rest_is_done_however_often_it_fails(host, kit, broken):
    broken.append(1)
    body = [
        {"id": "say", "ask": "Hi"},
        step("n", "note", text="${say}"),
        step("g", "gate", depends_on=["n"], when="item == 2"),
    ]
    steps = [
        {"id": "t", "compute": "string(now)"},
        step("t1", "note", text="${t}"),
        {"id": "each", "for_each": [1, 2], "steps": body},
    ]
    asking = Host(kit, model=ScriptedModel("one", "two"))
    first = asking.steps(*steps, step("t2", "note", text="${t}", depends_on=["each"]))
    second = asking.retry(first.id)
    third = asking.retry(second.id)
    assert [run.state for run in (second, third)] == ["failed", "succeeded"] and third.usage["steps"] == 2
    assert sorted(kit.of("note"))[2:] == ["one", "two"] and len(set(kit.of("note"))) == 3
    assert (third.retries, host.get(first.id).retried_as, asking.retry(first.id).id) == (
        second.id,
        second.id,
        second.id,
    )


def test_rounds_go_on_from_the_one_that_failed(host, kit, broken):
    body = [step("n", "note", text="same"), step("g", "gate", depends_on=["n"], when="item == 2")]
    rounds = {"id": "r", "steps": body, "repeat": {"start": 1, "next": "item < 3 ? dyn(item + 1) : null", "max": 3}}
    assert host.retry(host.steps(rounds).id).state == "succeeded" and kit.of("note") == ["same"] * 3


def test_the_retry_answers_for_the_effects_from_then_on(host, kit, broken):
    kit.change("book", once="room:{room}")
    first = host.steps(
        step("a", "book", room="a"), step("g", "gate", depends_on=["a"]), step("b", "book", room="b", depends_on=["g"])
    )
    second = host.retry(first.id)
    with pytest.raises(Refused, match="has taken over"):
        host.rollback(first.id)
    assert (host.rollback(second.id).open_risks, kit.of("unbook")) == ([], ["b", "a"])
    assert host.steps(step("a", "book", room="a")).steps["a"].attempts == 1  # its key is free again


def test_what_was_undone_is_done_again_and_what_rested_on_it_goes_to_a_person(host, kit, broken):
    steps = [step("a", "book", room="a"), step("n", "note", text="${a}"), step("g", "gate", depends_on=["n"])]
    run = host.retry(host.steps(*steps, on_failure="compensate").id)
    assert (kit.of("book"), run.requests[0].details["topic"]) == (["a", "a"], "stale")
    assert (host.approved(run).state, kit.of("note")) == ("succeeded", ["booking-a"])


def test_a_call_in_doubt_is_not_repeated_blindly(host, kit):
    def pay() -> None:
        kit.calls.append(("pay", None))
        raise ConnectionError

    kit.add(tool(pay, risk="medium"))
    first = host.cancel(host.steps(step("p", "pay")).id)
    (request,) = (run := host.retry(first.id)).requests
    assert (request.kind, host.get(first.id).requests) == ("unknown_outcome", [])
    host.resolve(request.id, happened=True)
    assert (host.resume(run.id).state, len(kit.calls)) == ("succeeded", 1)


def test_an_idempotent_call_in_doubt_keeps_its_key(host, kit):
    keys = []

    def charge(context: StepContext) -> None:
        keys.append(context.idempotency_key)
        if len(keys) < 3:
            raise ConnectionError

    kit.add(tool(charge, risk="medium", idempotent=True))
    assert host.retry(host.retry(host.steps(step("c", "charge")).id).id).state == "succeeded"
    assert keys == keys[:1] * 3


def test_a_call_that_the_plan_has_twice_is_made_twice(host, kit, broken):
    steps = [
        step("a", "note", text="x"),
        step("g", "gate", depends_on=["a"]),
        step("b", "note", text="x", depends_on=["g"]),
    ]
    host.retry(host.steps(*steps).id)
    assert kit.of("note") == ["x", "x"]


def test_a_rejected_call_is_asked_about_again_and_limits_go_on_counting(kit):
    limited = Host(kit, policy={"limits": [{"tool": "refund", "sum": "arguments.amount", "max": 10, "per": "run"}]})
    run = limited.approved(
        limited.steps(
            step("a", "refund", amount=6),
            step("m", "mail", to="x", depends_on=["a"]),
            step("b", "refund", amount=6, depends_on=["m"]),
        )
    )
    limited.reject(run.requests[0].id, by="ann")
    run = limited.approved(limited.retry(limited.resume(run.id).id))
    assert (run.reason, kit.of("mail"), kit.of("refund")) == ("denied", ["x"], [6])


def test_a_planners_run_goes_on_with_its_planner(kit, broken):
    planner = Script(propose(step("n", "note", text=1), step("g", "gate", depends_on=["n"])), FINISH)
    planned = Host(kit, planner=planner, budget={"max_replans": 0})
    run = planned.retry(planned.run("Go").id)
    assert (run.state, states(run), kit.of("note")) == ("succeeded", {"n": "succeeded", "g": "succeeded"}, [1])


def test_only_a_failed_run_can_be_retried_and_a_refusal_changes_nothing(host, kit, broken):
    for run, said in (
        (host.steps(step("n", "note", text=1)), "succeeded"),
        (host.steps(step("m", "mail", to="a")), "not ended"),
    ):
        with pytest.raises(Refused, match=said):
            host.retry(run.id)
    failed = host.steps(step("g", "gate"))
    del kit.by_name["gate"]
    with pytest.raises(InputError, match="not loaded: gate"):
        host.retry(failed.id)
    assert host.get(failed.id).retried_as is None


def test_a_run_and_its_retries_are_pruned_together(host, kit, broken):
    first = host.run(plan=plan(step("e", "echo", value="x" * 999), step("g", "gate", depends_on=["e"]), output="${e}"))
    second = host.retry(first.id)
    for run in (second, first):
        for more in (["--dry-run"], []):
            assert cli_here("prune", run.id, "--store", STORE, "--json", *more).json["kept"] == [run.id]
    assert host.get(second.id).output == "x" * 999
    assert cli_here("prune", second.id, first.id, "--store", STORE).status == 0 and host.runs() == []


def test_a_stale_list_whose_source_fails_is_finished_by_the_retry(host, kit):
    def names() -> list[str]:
        if not (listed := Path("list").read_text().split()):
            raise ToolFailed("it is empty")
        return listed

    kit.add(tool(names, risk="low", reads=["file:list"]))
    Path("list").write_text("x y")
    body = [step("names", "names"), step("m", "mail", to="${item}", for_each="${names}")]
    run = host.steps({"id": "once", "steps": body})
    run = host.approved(run)
    Path("list").write_text("")
    run = host.approved(run)
    assert (run.state, kit.of("mail")) == ("failed", ["x"])
    Path("list").write_text("x z")
    run = host.approved(host.approved(host.retry(run.id)))
    assert (run.state, kit.of("mail")) == ("succeeded", ["x", "z"])


def test_an_effect_whose_undo_was_given_up_is_not_repeated(host, kit, broken):
    def hold(room: str) -> None:
        if room == "a" and broken and broken.pop():
            raise ToolFailed("it is taken")
        kit.calls.append(("hold", room))

    def release(result, room):
        raise ToolFailed("it is stuck")

    kit.add(tool(hold, risk="medium", compensate=release))
    run = host.steps(step("h", "hold", room="${item}", for_each=["a", "b"]), on_failure="compensate")
    host.reject(run.requests[0].id, by="ann")
    assert (host.retry(host.resume(run.id).id).state, kit.of("hold")) == ("succeeded", ["b", "a"])


@pytest.mark.parametrize(("happened", "booked"), [(True, ["a", "a"]), (False, ["a"])])
def test_an_undo_in_doubt_is_settled_before_the_retry_goes_on(host, kit, broken, happened, booked):
    def unbook(result, room):
        raise ConnectionError

    kit.change("book", compensate=unbook)
    steps = [
        step("a", "book", room="a"),
        step("g", "gate", depends_on=["a"]),
        step("n", "note", text="${a}", depends_on=["g"]),
    ]
    run = host.retry(host.cancel(host.steps(*steps, on_failure="compensate").id).id)
    assert kit.of("note") == []
    host.resolve(run.requests[0].id, happened=happened)
    assert (host.resume(run.id).state, kit.of("book"), len(kit.of("note"))) == ("succeeded", booked, 1)


def test_a_retry_finishes_the_undo_that_a_revision_needed(kit, broken):
    stuck = [1]

    def unbook(result, room):
        if stuck and stuck.pop():
            raise ToolFailed("it is stuck")
        kit.calls.append(("unbook", room))

    kit.change("book", compensate=unbook)
    planned = Host(
        kit, planner=Script(propose(step("a", "book", room="a")), patch(step("a", "book", room="b")), FINISH)
    )
    run = planned.retry(planned.cancel(planned.run("Go").id).id)
    assert (run.state, kit.calls) == ("succeeded", [("book", "a"), ("unbook", "a"), ("book", "b")])
