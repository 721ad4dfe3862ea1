"""What a planner needs of a model, and the one way that it asks: within the run's budget."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeVar

from planrail import tracing, values
from planrail.core.planner_api import Meter, OutOfBudget, Role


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
    calls: Sequence[dict[str, Any]] = ()  # native tool calls, each a name and arguments


@dataclass(frozen=True)
class Function:
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]


class Model(Protocol):
    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        """`schema` is a hint that the provider may enforce or ignore. Replies are always validated afterwards."""


R = TypeVar("R", bound=Reply | None)


def estimate_tokens(text: str) -> int:
    return len(text.encode()) // 4


async def ask(
    model: Model, messages: Sequence[Message], schema: dict[str, Any] | None, meter: Meter, role: Role
) -> Reply:
    room = _room([message.text for message in messages], meter, role)
    reply = await _traced(model, role, model.complete(messages, schema, room[0] if room else None))
    return _charged(reply, room, meter, role)


async def ask_natively(
    model: Model, messages: Sequence[Message], functions: Sequence[Function], meter: Meter, role: Role
) -> Reply | None:
    """None if the model has no tool calling of its own: it lacks a `call_tools` method, or that gives None."""
    if not (call_tools := getattr(model, "call_tools", None)):
        return None
    room = _room([*(message.text for message in messages), *(values.dumps(vars(f)) for f in functions)], meter, role)
    reply = await _traced(model, role, call_tools(messages, functions, room[0] if room else None))
    return _charged(reply, room, meter, role) if reply else None


async def _traced(model: Model, role: Role, request: Awaitable[R]) -> R:
    provider, colon, name = str(getattr(model, "name", type(model).__name__)).partition(":")
    provider, name = (
        (provider.removesuffix("-chat").removesuffix("-responses"), name) if colon else ("_OTHER", provider)
    )
    attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": name, "planrail.role": role}
    with tracing.span("chat", name, attributes) as span:
        reply = await request
        if isinstance(reply, Reply):
            span.set(
                {"gen_ai.usage.input_tokens": reply.input_tokens, "gen_ai.usage.output_tokens": reply.output_tokens}
            )
        return reply


def _room(texts: list[str], meter: Meter, role: Role) -> tuple[int, str] | None:
    """How many tokens the reply may have, and the limit that says so."""
    meter._basis.setdefault("prompt", values.digest(texts)[:12])
    if meter.cost_left is not None and meter.cost_left <= 0:
        raise OutOfBudget("max_cost")
    limits = {"max_tokens": meter.tokens_left}
    if role != "execution":
        limits["max_planning_tokens"] = meter.planning_tokens_left
    prompt = sum(map(estimate_tokens, texts))
    room = min(((left - prompt, name) for name, left in limits.items() if left is not None), default=None)
    if room and room[0] <= 0:
        raise OutOfBudget(room[1])
    return room


def _charged(reply: Reply, room: tuple[int, str] | None, meter: Meter, role: Role) -> Reply:
    meter.charge(reply.input_tokens, reply.output_tokens, reply.cost, role)
    if reply.cut_off and room and reply.output_tokens >= room[0]:
        raise OutOfBudget(room[1])
    # Half a surrogate pair cannot be stored. As an escape it is refused in a value, where a "?" would pass for one.
    return replace(reply, text=reply.text.encode(errors="backslashreplace").decode())
