"""The agent on LangChain. Its checkpointer saves each step before the next begins."""

import sqlite3
from contextlib import closing

import desk
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from planrail.integrations.langchain import Guard

__all__ = ["Guard", "has_recorded", "live"]

THREAD = {"configurable": {"thread_id": desk.TICKET}}


class Model(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__) -> ChatResult:
        asked = {call["id"]: call["args"] for it in messages if isinstance(it, AIMessage) for call in it.tool_calls}
        move = desk.next_move([(asked[it.tool_call_id], it.text) for it in messages if isinstance(it, ToolMessage)])
        if isinstance(move, str):
            message = AIMessage(move)
        else:
            message = AIMessage("", tool_calls=[dict(zip(("name", "args", "id"), move, strict=True))])
        return ChatResult(generations=[ChatGeneration(message=message)])


def live(guard: Guard | None, begin, end) -> None:
    with SqliteSaver.from_conn_string("agent.db") as saver:
        gate = guard or HumanInTheLoopMiddleware({"refund": True})
        agent = create_agent(Model(), [desk.find_orders, desk.refund], middleware=[gate], checkpointer=saver)
        given = None if saver.get_tuple(THREAD) else {"messages": [("user", desk.PROMPT)]}
        begin()
        while pauses := (result := agent.invoke(given, THREAD, durability="sync")).get("__interrupt__"):
            if guard:
                desk.answer_requests(guard)
                given = Command(resume=True)
            else:
                verdicts = [desk.approves(call["args"]) for call in pauses[0].value["action_requests"]]
                given = Command(resume={"decisions": [{"type": "approve" if it else "reject"} for it in verdicts]})
        end(result["messages"][-1].text)


def has_recorded(receipt: str) -> bool:
    with closing(sqlite3.connect("agent.db")) as store:
        return any(receipt.encode() in (value or b"") for (value,) in store.execute("SELECT value FROM writes"))
