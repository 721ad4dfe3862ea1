"""The agent on the OpenAI Agents SDK. The application saves the `RunState` at each pause."""

import asyncio
import json

import desk
from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from planrail.integrations.openai_agents import Guard

__all__ = ["Guard", "has_recorded", "live"]

MAX_TURNS = 100

set_tracing_disabled(True)


def reply(call) -> list:
    asked = {it["call_id"]: json.loads(it["arguments"]) for it in call.input if it.get("type") == "function_call"}
    outputs = [it for it in call.input if it.get("type") == "function_call_output"]
    move = desk.next_move([(asked[it["call_id"]], it["output"]) for it in outputs])
    return [assistant_message(move) if isinstance(move, str) else function_call(move[0], move[1], call_id=move[2])]


def live(guard: Guard | None, begin, end) -> None:
    tools = [function_tool(desk.find_orders), function_tool(desk.refund, needs_approval=not guard)]
    agent = Agent(
        name="support",
        tools=guard.wrap(tools, conversation=desk.TICKET) if guard else tools,
        model=ScriptedModel([ModelStep.respond(reply)] * MAX_TURNS),
    )

    async def work() -> str:
        while True:
            given = desk.PROMPT
            if state := desk.saved():
                given = await RunState.from_string(agent, state)
                if guard:
                    desk.answer_requests(guard)
                for call in given.get_interruptions():
                    (given.approve if guard or desk.approves(json.loads(call.arguments)) else given.reject)(call)
            result = await Runner.run(agent, given, max_turns=MAX_TURNS)
            if not result.interruptions:
                return result.final_output
            desk.save(result.to_state().to_string())

    async def timed() -> None:
        begin()
        end(await work())

    asyncio.run(timed())


def has_recorded(receipt: str) -> bool:
    return receipt in desk.saved()
