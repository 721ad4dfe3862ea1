import asyncio

import pytest
from guard_fixtures import ALLOWED, bank, make, on  # noqa: F401
from guarded import call
from pydantic import BaseModel

from planrail import InputError

# ruff: noqa: F811

pytestmark = on("openai_agents")
REFUND = call("refund", amount=5)


def test_after_an_exception_the_model_is_told_and_its_next_try_pauses(make, bank):
    agent, bank.then = make(bank.refund, policy=ALLOWED), OSError("lost")
    stop = agent.ask(REFUND, REFUND)
    assert stop.request.kind == "unknown_outcome" and "may or may not" in agent.told[0]
    assert bank.paid == [5]


def test_the_try_that_paused_gets_the_settled_outcome(make, bank):
    agent, bank.then = make(bank.refund, policy=ALLOWED), OSError("lost")
    stop = agent.ask(REFUND, REFUND)
    agent.guard.runtime.resolve(stop.request.id, happened=True, result="found", by="ann")
    assert not agent.resume(stop).paused and agent.told[1].startswith("found") and bank.paid == [5]


def test_the_frameworks_own_time_out_is_an_unknown_outcome(make):
    from agents import function_tool

    @function_tool(timeout=0.05)
    async def refund(amount: int) -> None:
        await asyncio.sleep(30)

    agent = make(refund, policy=ALLOWED)
    assert agent.ask(REFUND, REFUND).request.kind == "unknown_outcome" and "may or may not" in agent.told[0]


def test_always_approve_approves_no_later_call(make, bank):
    agent = make(bank.refund, approver="bea")
    agent.resume(agent.ask(REFUND), *[call("refund", amount=500)] * 3, always_approve=True)
    assert bank.paid == [5]


def test_a_tools_own_approval_rule_is_not_dodged_by_coercion(make, bank):
    from agents import function_tool

    async def is_five(context, arguments, id):
        return arguments["amount"] == 5

    agent = make(function_tool(bank.refund, needs_approval=is_five), policy=ALLOWED)
    assert agent.ask(call("refund", amount="5")).paused and not bank.paid


def test_broken_json_for_a_read_pauses_nothing(make, bank):
    agent = make(bank.refund, tool_options={"refund": {"risk": "low"}})
    assert not agent.ask([("refund", "c1", '{"amount": ')]).paused and "JSON" in agent.told[0]


def test_an_image_survives_a_replay(make, bank):
    from agents import ToolOutputImage

    agent, bank.then = make(bank.refund), lambda: ToolOutputImage(image_url="data:image/png;base64,AAAA")
    stop = agent.approve(agent.ask(REFUND), edits={"amount": 3})
    for _ in range(2):
        agent.resume(stop)
        assert [part["type"] for part in agent.seen[0]] == ["input_image", "input_text"]


class Receipt(BaseModel):
    number: int


def test_a_tool_with_an_output_type(make):
    from agents import function_tool

    @function_tool(output_type=Receipt)
    def refund(amount: int) -> Receipt:
        return Receipt(number=amount)

    policy = {"rules": [{"tool": "refund", "when": "arguments.amount > 9", "effect": "deny"}]}
    agent = make(refund, policy=policy)
    stop = agent.approve(agent.ask(call("refund", amount=50), REFUND))
    for _ in range(2):
        agent.resume(stop)
        assert "not called" in agent.told[0] and agent.told[1] == '{"number":5}'


def test_an_agent_as_a_tool_pauses_for_its_own_guarded_tools(make, bank):
    agent = make(bank.refund)
    agent.turns = [call("helper", input="Refund 5"), REFUND]
    helper = agent.agent("t").as_tool("helper", "Refunds.")
    with pytest.raises(InputError, match="its own tools"):
        agent.guard.wrap([helper], conversation="t")
    stop = asyncio.run(agent.run_agent(agent.agent("t").clone(tools=[helper]), "Help"))
    assert stop.request.tool == "refund"


def test_what_cannot_be_wrapped_is_refused(make, bank):
    from agents import WebSearchTool

    guard = make().guard
    with pytest.raises(InputError, match="only function tools"):
        guard.wrap([WebSearchTool()], conversation="t")
    with pytest.raises(InputError, match="conversation"):
        guard.wrap([make.tool(bank.refund)])
