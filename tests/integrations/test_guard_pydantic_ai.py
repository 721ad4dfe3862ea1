import asyncio
from typing import Annotated

import pytest
from guard_fixtures import ALLOWED, bank, make, on  # noqa: F401
from guarded import call
from pydantic import AfterValidator, BaseModel, Field

# ruff: noqa: F811

pytestmark = on("pydantic_ai")
REFUND = call("refund", amount=5)


def test_the_frameworks_own_time_out_is_an_unknown_outcome(make):
    async def refund(amount: int) -> None:
        await asyncio.sleep(30)

    agent = make(refund, policy=ALLOWED, own={"tool_timeout": 0.01})
    assert agent.ask(REFUND).request.kind == "unknown_outcome"


def test_after_tool_failed_an_equal_call_asks(make, bank):
    from pydantic_ai import ToolFailed

    agent, bank.then = make(bank.refund, policy=ALLOWED), ToolFailed("half done")
    assert agent.ask(REFUND, REFUND).requests and "half done" in agent.told[0] and bank.paid == [5]


def test_a_tool_that_pauses_itself_has_not_acted(make, bank):
    from pydantic_ai import ApprovalRequired

    agent, bank.then = make(bank.refund), ApprovalRequired()
    stop = agent.resume(agent.approve(agent.ask(REFUND)))
    assert stop.paused and not stop.requests
    assert not agent.resume(stop).paused and agent.told == ["refunded 5"]


def test_the_frameworks_own_approval_is_not_planrails(make, bank):
    from pydantic_ai import Tool

    agent = make(Tool(bank.refund, requires_approval=True), approver="bea")
    stop = agent.resume(agent.ask(REFUND))
    assert stop.requests and not bank.paid
    assert not agent.resume(stop).paused and bank.paid == [5]


def test_without_the_pauses_metadata_only_a_calls_first_request_is_approved(make, bank):
    def refund(amount: int) -> str:
        """Refund twice over."""
        return bank.refund(amount * 2)

    agent, changed = make(bank.refund, approver="bea"), make(refund, approver="bea")
    assert not agent.resume(agent.ask(REFUND, conversation="other"), with_metadata=False).paused
    stop = agent.ask(REFUND)
    for _ in range(2):
        assert changed.resume(stop, with_metadata=False).paused and bank.paid == [5]


def test_override_args_is_a_new_call_without_an_approver(make, bank):
    agent = make(bank.refund)
    stop = agent.resume(agent.approve(agent.ask(REFUND)), edits={"amount": 500})
    assert stop.request.arguments == {"amount": 500} and not bank.paid


def test_override_args_can_drop_an_argument(make):
    def mail(to: str, copy_to: str | None = None) -> str:
        return f"{to} {copy_to}"

    agent = make(mail, approver="bea")
    agent.resume(agent.ask(call("mail", to="ann", copy_to="eve")), override={"to": "ann"})
    assert agent.told[0].startswith("ann None")


def test_a_tool_return_and_an_image_survive_a_replay(make, bank):
    from pydantic_ai import BinaryContent, ToolReturn

    image = BinaryContent(b"\x89PNG\xff", media_type="image/png")
    for number, result in enumerate([image, ToolReturn({"n": 1}, content=["Look:", image], metadata={"id": 7})]):
        agent, bank.then, seen = make(bank.refund), lambda result=result: result, []
        stop = agent.approve(agent.ask(REFUND, conversation=f"t{number}"))
        for _ in range(2):
            agent.resume(stop)
            parts = agent.seen[-1].parts
            contents = [it for part in parts for it in (part.content if type(part.content) is list else [part.content])]
            seen.append(([getattr(it, "data", it) for it in contents], parts[0].metadata))
        assert seen[0] == seen[1] and image.data in seen[0][0]


def test_a_note_beside_a_structured_result_names_its_call(make, bank):
    agent, bank.then = make(bank.refund), lambda: {"ok": True}
    agent.resume(agent.approve(agent.ask(REFUND), edits={"amount": 3}))
    returned, note = agent.seen[-1].parts
    assert returned.content == {"ok": True} and "refund" in str(note.content) and "edited" in str(note.content)


class Move(BaseModel):
    source: str = Field(alias="from")
    amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


@pytest.mark.parametrize("edits", [{"from": "c"}, {"amount": 7}])
@pytest.mark.parametrize("is_model", [True, False])
def test_aliases_and_validators_of_its_own_parameters(make, edits, is_model):
    def with_model(move: Move) -> str:
        return f"{move.source} {move.amount}"

    def plain(
        source: Annotated[str, Field(alias="from")], amount: Annotated[int, *Move.model_fields["amount"].metadata]
    ):
        return f"{source} {amount}"

    agent = make(tool := with_model if is_model else plain)
    stop = agent.ask(call(tool.__name__, **{"from": "a", "amount": 5}))
    assert stop.request.arguments == {"from": "a", "amount": 500}
    stop = agent.resume(agent.approve(stop, edits=edits))
    if edits == {"amount": 7}:  # the validator changes it, so the approver is shown what it has come to
        assert stop.request.arguments["amount"] == 700
        agent.resume(agent.approve(stop))
    assert agent.told[0].startswith("c 500" if "from" in edits else "a 700")


def test_searching_for_tools_is_not_a_call(make, bank):
    from pydantic_ai import Tool

    agent = make(Tool(bank.refund, defer_loading=True))
    stop = agent.ask(call("search_tools", queries=["refund"]), REFUND)
    assert "refund" in agent.told[0] and stop.request.tool == "refund"


def test_a_capability_that_makes_text_of_errors_hides_nothing(make, bank):
    from pydantic_ai.capabilities import AbstractCapability

    class Swallows(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **_):
            return "Something went wrong. Try again."

    agent, bank.then = make(bank.refund, policy=ALLOWED, own={"capabilities": [Swallows()]}), OSError("lost")
    assert agent.ask(REFUND, REFUND).request.kind == "unknown_outcome" and bank.paid == [5]
