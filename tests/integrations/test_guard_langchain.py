import asyncio
from typing import Annotated

import pytest
from guard_fixtures import ALLOWED, bank, make, on  # noqa: F401
from guarded import call
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

# ruff: noqa: F811

REFUND = call("refund", amount=5)


def asking(fails_first=False):
    from langgraph.types import interrupt

    answers = []

    def refund(amount: int) -> str:
        answers.append([interrupt("Which card?"), interrupt("Why?")])
        if fails_first and len(answers) == 1:
            raise OSError("lost")
        return "refunded"

    return refund, answers


@pytest.mark.parametrize(("make", "by_id"), [("langchain", True), ("langgraph-streamed", False)], indirect=["make"])
def test_a_tools_own_interrupts_get_only_their_own_answers(make, by_id):
    refund, answers = asking()
    agent = make(refund)

    def answer(stop, value):
        return agent.resume(stop, value={stop.saved[1][0]: value} if by_id else value)

    stop = answer(agent.ask(REFUND), True)  # nobody has approved
    stop = agent.resume(agent.approve(stop))
    assert stop.paused and not stop.requests
    assert not answer(answer(stop, "visa"), "broken").paused and answers == [["visa", "broken"]]


@on("langchain")
def test_going_on_with_no_input_approves_nothing(make, bank):
    agent = make(bank.refund, approver="bea")
    agent.ask(REFUND)
    assert agent.invoke(None).requests and not bank.paid


@on("langchain")
def test_a_pause_after_a_tools_own_interrupts_keeps_their_answers(make):
    refund, answers = asking(fails_first=True)
    agent = make(refund, policy=ALLOWED)
    stop = agent.resume(agent.resume(agent.ask(REFUND), value="visa"), value="broken")
    agent.guard.runtime.resolve(stop.request.id, happened=False, by="ann")
    assert not agent.resume(stop, value={stop.saved[1][0]: True}).paused and answers == [["visa", "broken"]] * 2


@on("langchain")
def test_a_checkpointer_on_disk(make, bank):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command

    agent = make(bank.refund, approver="bea")
    for given in ({"messages": [("user", "Help")]}, Command(resume=True)):
        with SqliteSaver.from_conn_string("agent.db") as agent.agent.checkpointer:
            agent.turns = [] if isinstance(given, Command) else [REFUND]
            agent.invoke(given)
    assert bank.paid == [5]


@on("langchain")
def test_resuming_with_false_rejects(make, bank):
    agent = make(bank.refund, approver="bea")
    stop = agent.resume(agent.ask(REFUND), value="what?")
    assert stop.paused and not agent.resume(stop, value=False).paused
    assert "rejected" in agent.told[0] and not bank.paid


@on("langgraph", "langgraph-streamed")
def test_one_tool_node_shows_and_approves_one_request_at_a_time(make, bank):
    agent = make(bank.refund, approver="bea")
    stop, shown = agent.ask(REFUND + call("refund", "c2", amount=6) + call("refund", "c3", amount=7)), []
    while stop.paused:
        shown.append(stop.request.arguments["amount"])
        stop = agent.resume(stop)
        assert bank.paid == shown
    assert sorted(shown) == [5, 6, 7]


@on("langchain")
def test_resuming_one_of_two_pauses_approves_only_that(make, bank):
    from langgraph.types import Command

    agent = make(bank.refund, approver="bea")
    agent.ask(REFUND + call("refund", "c2", amount=6))
    first = agent.result["__interrupt__"][0]
    assert agent.invoke(Command(resume={first.id: True})).paused
    assert bank.paid == [first.value["planrail"]["arguments"]["amount"]]


@on("langchain")
def test_a_guarded_agent_as_a_guarded_tool(make, bank):
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage
    from on_langchain import Scripted

    def reply(messages):
        calls = [{"name": "refund", "id": "c1", "args": {"amount": 5}}] if len(messages) == 1 else []
        return AIMessage("Done.", tool_calls=calls)

    def delegate(task: str) -> str:
        inner = create_agent(Scripted(reply=reply), [make.tool(bank.refund)], middleware=[agent.guard])
        return inner.invoke({"messages": [("user", task)]})["messages"][-1].text

    agent = make(delegate, approver="bea")
    stop = agent.resume(agent.ask(call("delegate", task="Refund 5")))
    assert stop.request.tool == "refund" and not bank.paid
    assert not agent.resume(stop).paused and bank.paid == [5]


@on("langgraph")
def test_an_exception_that_the_tool_node_would_swallow(make, bank):
    agent, bank.then = make(bank.refund, policy=ALLOWED, own={"handle_tool_errors": True}), OSError("lost")
    assert agent.ask(REFUND, REFUND).request.kind == "unknown_outcome" and bank.paid == [5]


@on("langchain")
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_retry_middleware_repeats_nothing(make, bank, place):
    from langchain.agents.middleware import ToolRetryMiddleware

    own = {place: [ToolRetryMiddleware(initial_delay=0, jitter=False)]}
    agent, bank.then = make(bank.refund, policy=ALLOWED, own=own), OSError("lost")
    assert agent.ask(REFUND).request.kind == "unknown_outcome" and bank.paid == [5]


@on("langchain")
def test_after_an_error_message_an_equal_call_asks(make, bank):
    from langchain_core.messages import ToolMessage

    agent = make(bank.refund, policy=ALLOWED)
    bank.then = lambda: ToolMessage("half done", tool_call_id="c1", status="error")
    assert agent.ask(REFUND, REFUND).paused and (agent.told, bank.paid) == (["half done"], [5])


@on("langchain")
def test_artifacts_commands_and_injected_state_survive_a_replay(make):
    from langchain.agents import AgentState
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import InjectedToolCallId, tool
    from langgraph.prebuilt import InjectedState
    from langgraph.types import Command

    class State(AgentState):
        seen: int

    made = []

    @tool(response_format="content_and_artifact")
    def chart(title: str):
        """Draw."""
        made.append(title)
        return [{"type": "image", "base64": "AAAA", "mime_type": "image/png"}], {"points": [1, 2]}

    def note(text: str, state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]) -> Command:
        made.append(text)
        return Command(update={"seen": len(state["messages"]), "messages": [ToolMessage("noted", tool_call_id=id)]})

    agent = make(chart, note, own={"state_schema": State})
    stop = agent.approve(agent.ask(call("chart", title="a") + call("note", "c2", text="b")))
    assert sorted(map(list, (request.arguments for request in stop.requests))) == [["text"], ["title"]]
    for _ in range(2):
        agent.resume(stop)
        image, noted = agent.seen
        assert (image.content[0]["base64"], image.artifact) == ("AAAA", {"points": [1, 2]})
        assert (noted.content, agent.result["seen"], sorted(made)) == ("noted", 2, ["a", "b"])


@on("langchain")
def test_a_replayed_command_keeps_its_sends(make):
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command, Send

    def hand_over(to: str) -> Command:
        reply = ToolMessage("handed over", tool_call_id="c1")
        return Command(
            update={"messages": [reply]}, goto=[Send("model", {"messages": [ToolMessage(to, tool_call_id="x")]})]
        )

    agent, heard = make(hand_over), []
    stop = agent.approve(agent.ask(call("hand_over", to="ann")))
    agent.next_turn = lambda: heard.append(agent.told) or []
    for _ in range(2):
        heard.clear()
        agent.resume(stop)
        assert ["ann"] in heard


@on("langchain")
@pytest.mark.parametrize(("name", "edits"), [("from", {}), ("source", {"source": "c"})])
def test_an_args_schema_with_aliases_and_validators(make, name, edits):
    from langchain_core.tools import tool

    class Arguments(BaseModel):
        model_config = ConfigDict(extra="forbid", populate_by_name=True)
        source: str = Field(alias="from")
        to: str
        amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

    @tool(args_schema=Arguments)
    def move(source, to, amount):
        """Move money."""
        return f"{source} {to} {amount}"

    agent = make(move)
    stop = agent.ask(call("move", **{name: "a", "to": "b", "amount": 5}))
    assert stop.request.arguments == {name: "a", "to": "b", "amount": 500}
    agent.resume(agent.approve(stop, edits=edits))
    assert agent.told[0].startswith(f"{edits.get(name, 'a')} b 500")


@on("langchain")
def test_arguments_that_the_tool_would_drop_are_not_shown(make, bank):
    assert make(bank.refund).ask(call("refund", amount=5, dry_run=True)).request.arguments == {"amount": 5}


@on("langchain")
def test_a_tool_class_with_state_and_no_schema(make):
    from langchain_core.tools import BaseTool

    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, by: int) -> int:
            self.total += by
            return self.total

    agent = make(counter := Counter(), policy=ALLOWED)
    agent.ask(call("count", by=1), call("count", by=2))
    assert (agent.told, counter.total) == (["1", "3"], 3)


@on("langchain")
def test_a_tool_with_one_string_for_its_input(make):
    from langchain_core.tools import Tool

    agent = make(Tool("shout", str.upper, "Shout."), policy=ALLOWED)
    agent.ask(call("shout", __arg1="hi"))
    assert agent.told == ["HI"]


@on("langgraph-streamed")
def test_a_pause_lets_the_call_beside_it_end(make, bank):
    async def slow_refund(amount: int) -> str:
        await asyncio.sleep(0.05)
        return bank.refund(amount)

    agent = make(bank.refund, slow_refund, policy={"rules": [{"tool": "slow_refund", "effect": "allow"}]})
    agent.ask(REFUND + call("slow_refund", "c2", amount=6))
    assert bank.paid == [6] and [request.kind for request in agent.open_requests] == ["approval"]
