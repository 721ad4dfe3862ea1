"""What a planner needs of a model, and the one way that it asks: within the run's budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from planrail.core.protocol import Meter, OutOfBudget


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(frozen=True)
class Reply:
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # None: the price is not known
    cut_off: bool = False


class Model(Protocol):
    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        """`schema` is a hint that the provider may enforce or ignore. Replies are always validated afterwards."""


def estimate_tokens(text: str) -> int:
    return len(text.encode()) // 4


async def ask(model: Model, messages: Sequence[Message], schema: dict[str, Any] | None, meter: Meter) -> Reply:
    room = None
    if meter.tokens_left is not None:
        room = meter.tokens_left - sum(estimate_tokens(message.text) for message in messages)
        if room <= 0:
            raise OutOfBudget("max_tokens")
    if meter.cost_left is not None and meter.cost_left <= 0:
        raise OutOfBudget("max_cost")
    reply = await model.complete(messages, schema, room)
    meter.charge(reply.input_tokens, reply.output_tokens, reply.cost)
    if reply.cut_off and room is not None and reply.output_tokens >= room:
        raise OutOfBudget("max_tokens")
    return reply
