"""On each framework, an agent that calls one tool again and again. Each gives the times between those calls."""

import itertools
import time

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from planrail.integrations import langchain, openai_agents
from planrail.integrations import pydantic_ai as pydantic_ai_guard


def tool_named(name: str, times: list[float]):
    def function(value: int) -> int:
        """Gives the value back."""
        times.append(time.perf_counter())
        return value

    function.__name__ = name
    return function


def between(times: list[float], values: list[int]) -> list[float]:
    assert len(times) == len(values)
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def on_pydantic_ai(runner, guard, id, name, values):
    times, parts = [], iter([*(ToolCallPart(name, {"value": n}, f"call_{n}") for n in values), TextPart("Done")])

    async def model(*_):
        return ModelResponse([next(parts)])

    agent = pydantic_ai.Agent(
        FunctionModel(model), tools=[tool_named(name, times)], capabilities=[guard] if guard else []
    )
    runner.run(agent.run("Go", conversation_id=id))
    return between(times, values)


class _ChatModel(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def on_langchain(runner, guard, id, name, values):
    times, calls = [], [{"name": name, "args": {"value": n}, "id": f"call_{n}"} for n in values]
    model = _ChatModel(messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done")]))
    agent = create_agent(model, [tool_named(name, times)], middleware=[guard] if guard else [])
    agent.invoke({"messages": [("user", "Go")]}, {"configurable": {"thread_id": id}})
    return between(times, values)


def on_openai_agents(runner, guard, id, name, values):
    times, replies = [], [[function_call(name, {"value": n}, call_id=f"call_{n}")] for n in values]
    tools = [agents.function_tool(tool_named(name, times))]
    model = ScriptedModel([*replies, [assistant_message("Done")]])
    agent = agents.Agent(name="a", tools=guard.wrap(tools, conversation=id) if guard else tools, model=model)
    runner.run(agents.Runner.run(agent, "Go", max_turns=len(replies) + 1))
    return between(times, values)


FRAMEWORKS = {
    "Pydantic AI's guard": (pydantic_ai_guard.Guard, on_pydantic_ai),
    "LangChain's guard": (langchain.Guard, on_langchain),
    "The OpenAI Agents SDK's guard": (openai_agents.Guard, on_openai_agents),
}
