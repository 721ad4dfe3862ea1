"""A value that a tool's own types generate never makes an old call look new, nor two calls look like one."""

import uuid
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field
from support import FINISH, Host, Script, call, patch, propose, step

from planrail import tool


class Options(BaseModel):
    currency: str = "EUR"
    key: str = Field(default_factory=lambda: uuid.uuid4().hex)


def bank(kit, loses=(), **options):
    """It pays once for each key. The replies to the payments numbered in `loses` never arrive."""
    paid = {}

    @kit.add
    @tool(**{"risk": "medium", **options})
    def pay(to: str, amount: int = 10, options: Options = Field(default_factory=Options)) -> str:  # noqa: B008
        is_new = options.key not in paid
        paid[options.key] = (to, amount)
        if is_new and len(paid) in loses:
            raise ConnectionError("lost")
        return to

    return paid.values()


def then_fail(*steps):
    return propose(*steps, step("f", "fail", after=[each["id"] for each in steps]))


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("spelling", [{}, {"amount": 10}, {"options": {}}, {"options": {"currency": "EUR"}}])
def test_a_replan_that_spells_out_a_default_does_not_pay_again(kit, spelling, idempotent):
    paid = bank(kit, idempotent=idempotent)
    planner = Script(then_fail(step("a", "pay", to="ann")), propose(step("b", "pay", to="ann", **spelling)), FINISH)
    assert (Host(kit, planner=planner).run("Pay").state, list(paid)) == ("succeeded", [("ann", 10)])


@pytest.mark.parametrize("other", [{"amount": 11}, {"options": {"currency": "USD"}}, {"options": {"key": "mine"}}])
def test_a_call_that_gives_another_value_is_a_new_call(kit, other):
    paid = bank(kit)
    planner = Script(then_fail(step("a", "pay", to="ann")), propose(step("b", "pay", to="ann", **other)), FINISH)
    assert (Host(kit, planner=planner).run("Pay").state, len(paid)) == ("succeeded", 2)


def test_an_edited_call_that_is_planned_again_as_it_ran_is_not_made_again(kit):
    paid = bank(kit, risk="high")
    first, again = step("a", "pay", to="ann", amount=10), step("b", "pay", to="ann", amount=5)
    host = Host(kit, planner=Script(then_fail(first), propose(again), FINISH))
    assert (host.approved(host.run("Pay"), edits={"amount": 5}).state, list(paid)) == ("succeeded", [("ann", 5)])


def test_a_planner_that_goes_call_by_call_does_not_draw_a_second_id(kit):
    paid = bank(kit, idempotent=True)
    planner = Script(call("pay", to="ann"), call("pay", to="ann"), FINISH)
    assert (Host(kit, planner=planner).run("Pay").state, len(paid)) == ("succeeded", 1)


def test_an_item_keeps_its_id_when_a_stale_list_moves_it(kit):
    paid = bank(kit, idempotent=True)
    kit.add(tool(lambda: Path("list").read_text().split(), name="names", risk="low", reads=["file:list"]))
    Path("list").write_text("ann bo")
    host = Host(kit)
    each = step("p", "pay", to="${item}", for_each="${n}")
    run = host.steps(step("n", "names"), each, step("m", "mail", to="x", after=["p"]))
    Path("list").write_text("cy bo ann ann")
    assert host.approved(host.resume(run.id)).state == "succeeded"
    assert sorted(to for to, _ in paid) == ["ann", "ann", "bo", "cy"]


def test_an_item_does_not_take_the_id_of_an_equal_one_that_is_in_doubt(kit):
    paid = bank(kit, loses=[1], idempotent=True, reconcile=lambda **_: "found")
    each = step("p", "pay", to="${item}", for_each=["ann", "ann"], max_parallel=1)
    planner = Script(propose(each), patch(each, step("e", "echo")), FINISH)
    assert (Host(kit, planner=planner).run("Pay").state, len(paid)) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (dict[Path, int], {"./a": 5}, {"a/": 700}),
        (Annotated[dict[str, int], AfterValidator(lambda d: {k.upper(): v for k, v in d.items()})], {"e": 5}, {"e": 7}),
        (Annotated[list[dict[str, int]], AfterValidator(lambda rows: rows[::-1])], [{}, {"n": 5}], [{}, {"n": 9}]),
    ],
)
def test_a_value_that_a_validator_moves_is_not_taken_for_a_generated_one(kind, first, second):
    made = []

    @tool(risk="medium")
    def put(value: kind) -> None:
        made.append(value)

    planner = Script(call("put", value=first), call("put", value=second), FINISH)
    assert (Host([put], planner=planner).run("Put").state, len(made)) == ("succeeded", 2)


def test_two_equal_steps_of_one_plan_do_not_share_the_id_of_one_in_doubt(kit):
    paid = bank(kit, loses=[1], idempotent=True, retries=1)
    run = Host(kit, budget={"max_parallel": 1}).steps(step("a", "pay", to="ann"), step("b", "pay", to="ann"))
    assert (run.state, len(paid)) == ("succeeded", 2)


def test_a_new_version_resolves_a_stale_call_afresh_and_keeps_its_id(kit):
    keys = []

    def ship(options: Options = Field(default_factory=Options)) -> None:  # noqa: B008
        keys.append(options.key)

    def ship_some(options: Options = Field(default_factory=Options), n: int = Field(default_factory=lambda: 40)): ...  # noqa: B008

    kit.add(tool(ship, idempotent=True))
    host = Host(kit)
    steps = step("b", "build", source="app.txt"), step("s", "ship", after=["b"]), step("m", "mail", to="x", after=["s"])
    run = host.approved(host.steps(*steps))
    Path("app.txt").write_text("v2")
    kit.add(tool(ship_some, name="ship", idempotent=True, version="2"))
    assert host.resume(run.id).requests[0].arguments == {"options": {"currency": "EUR", "key": keys[0]}, "n": 40}


def test_an_idempotent_call_that_comes_again_after_another_effect_goes_to_a_person(kit):
    bank(kit, idempotent=True)
    planner = Script(call("pay", to="ann"), call("note", text="reversed"), call("pay", to="ann"), FINISH)
    assert "another call has taken effect since" in Host(kit, planner=planner).run("Pay").requests[0].message


def test_an_id_that_a_validator_puts_in_place_of_null_is_kept_under_a_new_version(kit):
    keys = []

    @kit.add
    @tool(idempotent=True, retries=1)
    def pay(key: Annotated[str | None, AfterValidator(lambda key: key or uuid.uuid4().hex)]) -> None:
        keys.append(key)

    host = Host(kit)
    steps = step("b", "build", source="app.txt"), step("p", "pay", key=None, after=["b"])
    run = host.approved(host.steps(*steps, step("m", "mail", to="x", after=["p"])))
    Path("app.txt").write_text("v2")
    kit.change("pay", version="2")
    assert host.resume(run.id).requests[0].arguments == {"key": keys[0]}
