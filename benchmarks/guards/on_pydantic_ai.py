"""The agent on Pydantic AI. The application saves the message history at each pause."""

import asyncio

import desk
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from planrail.integrations.pydantic_ai import Guard

__all__ = ["Guard", "has_recorded", "live"]


async def reply(messages, _) -> ModelResponse:
    parts = [part for message in messages for part in message.parts]
    asked = {part.tool_call_id: part.args for part in parts if isinstance(part, ToolCallPart)}
    move = desk.next_move([(asked[it.tool_call_id], it.content) for it in parts if isinstance(it, ToolReturnPart)])
    return ModelResponse([TextPart(move) if isinstance(move, str) else ToolCallPart(*move)])


def waiting(history) -> list[ToolCallPart]:
    """A history that paused for a second time on one call may end in an empty request."""
    return next(message for message in reversed(history) if isinstance(message, ModelResponse)).tool_calls


def live(guard: Guard | None, begin, end) -> None:
    agent = Agent(
        FunctionModel(reply),
        tools=[desk.find_orders, Tool(desk.refund, requires_approval=not guard)],
        capabilities=[guard] if guard else [],
        output_type=[str, DeferredToolRequests],
    )

    async def work() -> str:
        while True:
            if state := desk.saved():
                history = ModelMessagesTypeAdapter.validate_json(state)
                if guard:
                    desk.answer_requests(guard)
                answers = {call.tool_call_id: bool(guard) or desk.approves(call.args) for call in waiting(history)}
                given = {"message_history": history, "deferred_tool_results": DeferredToolResults(approvals=answers)}
            else:
                given = {"user_prompt": desk.PROMPT}
            result = await agent.run(**given, conversation_id=desk.TICKET)
            if isinstance(result.output, str):
                return result.output
            desk.save(result.all_messages_json().decode())

    async def timed() -> None:
        begin()
        end(await work())

    asyncio.run(timed())


def has_recorded(receipt: str) -> bool:
    return receipt in desk.saved()
