import asyncio
import copy
import inspect
from typing import Any

from guarded import Driver, Stop
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command


class Scripted(BaseChatModel):
    reply: Any
    _llm_type = "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


class OnLangChain(Driver):
    """Streamed, it is also async."""

    framework, retry_signal = "langchain", ToolException

    @staticmethod
    def tool(function):
        if isinstance(function, BaseTool):
            return function
        given = {"coroutine" if inspect.iscoroutinefunction(function) else "func": function}
        return StructuredTool.from_function(**given, description=function.__doc__ or "A tool.", handle_tool_error=True)

    @staticmethod
    def from_schema(function, schema):
        return StructuredTool(name=function.__name__, description="A tool.", args_schema=schema, func=function)

    @staticmethod
    def with_deps(use):
        def whoami(greeting: str, runtime: ToolRuntime[Any]) -> str:
            return use(runtime.context, greeting)

        return whoami

    def build(self, tools, before=(), after=(), **own):
        self.saver, middleware = InMemorySaver(), [*before, self.guard, *after]
        self.agent = create_agent(
            Scripted(reply=self._reply), [*map(self.tool, tools)], middleware=middleware, checkpointer=self.saver, **own
        )

    def _reply(self, messages):
        self.seen = [message for message in messages if isinstance(message, ToolMessage)]
        self.told = [str(message.text) for message in self.seen]
        calls = [{"name": tool, "id": id, "args": arguments} for tool, id, arguments in self.next_turn()]
        return AIMessage("" if calls else "Done.", tool_calls=calls)

    def run(self, text, after, conversation, deps):
        if after:
            self._restore(after)
        return self.invoke({"messages": [("user", text)]}, conversation, deps)

    def go_on(self, stop, deps, edits=None, value=True):
        self._restore(stop)
        value, ids = {"edits": edits} if edits else value, stop.saved[1]
        given = Command(resume=dict.fromkeys(ids, value) if len(ids) > 1 else value)
        return self.invoke(given, stop.conversation, deps)

    def _restore(self, stop):
        self.saver.storage, self.saver.writes, self.saver.blobs = copy.deepcopy(stop.saved[0])

    def invoke(self, given, conversation="t", deps=None):
        config = {"configurable": {"thread_id": conversation}}

        async def stream():
            updates = [update async for update in self.agent.astream(given, config, context=deps)]
            return {"__interrupt__": [each for update in updates for each in update.get("__interrupt__", ())]}

        self.result = asyncio.run(stream()) if self.streamed else self.agent.invoke(given, config, context=deps)
        ids = [each.id for each in self.result.get("__interrupt__", ())]
        saved = copy.deepcopy((self.saver.storage, self.saver.writes, self.saver.blobs))
        return Stop(bool(ids), self.guard.requests(self.result), (saved, ids), conversation)


class OnLangGraph(OnLangChain):
    def build(self, tools, **own):
        guard, graph, self.saver = self.guard, StateGraph(MessagesState), InMemorySaver()
        tools = [*map(self.tool, tools), *guard.tools]
        node = ToolNode(tools, wrap_tool_call=guard.wrap_tool_call, awrap_tool_call=guard.awrap_tool_call, **own)
        graph.add_node("model", lambda state: {"messages": [self._reply(state["messages"])]}).add_node("tools", node)
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        self.agent = graph.compile(self.saver)
