"""A Pydantic AI agent whose refund needs approval. Its model is scripted, so it needs no key.

python agent.py plain|guarded start|resume|crash
"""

import os
import sys
from pathlib import Path

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from planrail.integrations.pydantic_ai import Guard

kind, phase = sys.argv[1:]
history = Path("history.json")


def refund(order: str, amount: int) -> str:
    """Give a customer their money back."""
    with open("bank.txt", "a", encoding="utf-8") as bank:
        bank.write(f"{order} {amount}\n")
    if phase == "crash":
        os._exit(9)  # the bank has paid, and the process dies before anyone hears of it
    return "refunded"


def model(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("refund", {"order": "O-1", "amount": 40}, "call_1")])
    return ModelResponse([TextPart("Your refund is on its way.")])


if kind == "plain":
    options = {"tools": [Tool(refund, requires_approval=True)]}
else:
    options = {"tools": [refund], "capabilities": [Guard(store="runs.db", approver="ann")]}
agent = Agent(FunctionModel(model), output_type=[str, DeferredToolRequests], **options)

if phase == "start":
    result = agent.run_sync("Please refund the 40 for order O-1.")
    history.write_bytes(result.all_messages_json())
else:
    result = agent.run_sync(
        message_history=ModelMessagesTypeAdapter.validate_json(history.read_bytes()),
        deferred_tool_results=DeferredToolResults(approvals={"call_1": True}),
    )

if isinstance(result.output, DeferredToolRequests):
    request = result.output.metadata.get("call_1", {}).get("planrail")
    print(f"paused on {request['id']}: {request['message']}" if request else "paused for approval")
else:
    print(result.output)
