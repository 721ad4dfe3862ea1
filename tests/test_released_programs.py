"""What worked in the first release, or was stored by it, where typed arguments and partials now take another path."""

import uuid
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field
from support import FINISH, Host, Script, call, everything_stored, step

from planrail import Catalog, tool

ALLOW = {"tool": "*", "effect": "allow"}


def ask_when(condition):
    return {"rules": [ALLOW, {"tool": "*", "effect": "require_approval", "when": condition}]}


@pytest.mark.parametrize(
    "condition",
    ["arguments.amount in [1000]", "arguments.amount > 500", "calls.exists(c, c.arguments.amount < arguments.amount)"],
)
def test_rules_and_criteria_read_a_decimal_as_the_number_that_the_plan_gave(condition):
    @tool(success_criteria=["result == arguments.amount"])
    def refund(amount: Annotated[Decimal, AfterValidator(lambda amount: round(amount, 2))]) -> float:
        return float(amount)

    steps = step("a", "refund", amount=5), step("b", "refund", amount=1000, depends_on=["a"])
    run = Host([refund], policy=ask_when(condition)).steps(*steps)
    assert [status.state for status in run.steps.values()] == ["succeeded", "waiting_human"]


def test_a_plan_approval_covers_a_decimal_that_it_showed_as_a_number():
    @tool
    def refund(amount: Decimal) -> None: ...

    host = Host([refund], policy={"approve_plans": True})
    assert host.approved(host.steps(step("a", "refund", amount=5))).state == "succeeded"


def deploy(service: str, env: str, key: str) -> str:
    return env


@pytest.mark.parametrize(("env", "state"), [("prod", "waiting_human"), ("test", "succeeded")])
def test_a_rule_reads_what_a_partial_binds_and_nothing_else_of_it_is_stored(env, state):
    made = tool(partial(deploy, env=env, key="k-1234"), success_criteria=["result == arguments.env"])
    planner = Script(call("deploy", service="api"), FINISH)
    run = Host([made], policy=ask_when("has(arguments.env) && arguments.env == 'prod'"), planner=planner).run("Go")
    assert (run.state, b"k-1234" in everything_stored(), env in str(planner.contexts[0].tools)) == (state, False, False)


def test_facts_resources_and_keys_name_what_a_partial_binds():
    options = {"effects": ["up({service}, {env})"], "writes": ["env:{env}"], "once": "{env}:{service}"}
    made = tool(partial(deploy, env="eu, west", key="k"), risk="medium", **options).with_options(version="2")
    assert (made.spec.writes, made.spec.once) == (("env:eu, west",), "eu, west:{service}")
    assert Host([made]).steps(step("d", "deploy", service="api")).facts == ['up(api, "eu, west")']


@pytest.fixture
def as_released(monkeypatch):
    """Runs a step as the first release did, with the tool's types applied after the gate."""

    def run(host, step):
        with monkeypatch.context() as patch:
            patch.setattr(Catalog, "_resolving", [])
            return host.steps(step)

    return run


def test_a_key_that_was_stored_as_the_plan_spelt_it_still_holds(as_released):
    paid = []

    @tool(risk="medium", once="refund:{order}")
    def refund(order: Annotated[str, AfterValidator(str.lower)], amount: int) -> int:
        paid.append(amount)
        return amount

    host = Host([refund])
    as_released(host, step("r", "refund", order="O-1", amount=5))
    runs = [host.steps(step("r", "refund", order="O-1", amount=amount)) for amount in (5, 6)]
    assert ([run.state for run in runs], paid) == (["succeeded", "failed"], [5])


def test_reconcile_is_not_believed_about_an_id_that_was_never_recorded(as_released):
    paid = []

    @tool(risk="medium", reconcile=lambda id: "found" if id in paid else None)
    def refund(id: uuid.UUID = Field(default_factory=uuid.uuid4)) -> str:  # noqa: B008
        paid.append(id)
        raise ConnectionError("lost")

    run = as_released(Host([refund]), step("r", "refund"))
    assert ([request.kind for request in run.requests], len(paid)) == (["unknown_outcome"], 1)


class Refund(BaseModel):
    order: str
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


def test_an_edit_to_one_field_does_not_validate_the_others_twice():
    @tool
    def refund(refund: Refund) -> Refund:
        return refund

    host = Host([refund])
    run = host.steps(step("r", "refund", refund={"order": "a", "cents": 3}))
    run = host.approved(run, edits={"refund": run.requests[0].arguments["refund"] | {"order": "b"}})
    assert host.approved(run).steps["r"].result == {"order": "b", "cents": 300}


def test_each_path_in_a_list_is_put_back():
    @tool(risk="medium", writes=["file:{paths}"])
    def delete(paths: list[str]) -> None:
        for path in paths:
            Path(path).unlink()

    for name in "ab":
        Path(name).write_text(name)
    host = Host([delete])
    assert host.rollback(host.steps(step("d", "delete", paths=["a", "b"])).id).open_risks == []
    assert [Path(name).read_text() for name in "ab"] == ["a", "b"]


@pytest.mark.parametrize("path", ["*.log", "~/a.log"])
def test_a_write_to_a_pattern_is_not_reported_as_undone(path):
    host = Host([tool(lambda path: None, name="delete", risk="medium", writes=["file:{path}"])])
    run = host.rollback(host.steps(step("d", "delete", path=path)).id)
    assert run.open_risks == ['"d" (delete) took effect, and was not undone']
