"""What a planner needs of a model, and the one way that it asks: within the run's budget."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar

from planrail import tracing, values
from planrail.core.planner_api import Meter, OutOfBudget, Role
from planrail.errors import ModelError
from planrail.models.history import Entry, calls_of, text_of, words_of

OVERFLOW_HINT = "Use a model with a larger context, or lower planning.max_tools or planning.max_result_characters."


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
    refusal: str | None = field(default=None, kw_only=True)  # why the model or its provider's filter would not answer
    overflowed: bool = field(default=False, kw_only=True)  # the context was full before the reply was whole
    response: dict[str, Any] | None = field(default=None, kw_only=True)  # from `respond`: see `history`


@dataclass(frozen=True)
class Function:
    """A tool, as it is described to a model."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ChatRequest:
    """A history, for a model that has `respond`."""

    instructions: str
    history: Sequence[Entry]
    functions: Sequence[Function]
    on_text: Callable[[str], None] | None = None  # if given, the reply is streamed

    def texts(self) -> list[str]:
        """All that the model reads, but for files and its own reasoning."""
        functions = [values.dumps(vars(function)) for function in self.functions]
        return [self.instructions, *functions, *map(all_text_of, self.history)]


def all_text_of(entry: Entry) -> str:
    if entry["role"] != "assistant":
        return text_of(entry)
    return words_of(entry) + "".join(f"{call.name}{values.as_text(call.arguments)}" for call in calls_of(entry))


def provider_names(names: Sequence[str]) -> dict[str, str]:
    """Gives each tool a stable, distinct name within the ASCII that providers allow."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names}
    uses = Counter(plain.values())

    def name_for(name: str) -> str:
        is_usable = name.isascii() and re.fullmatch(r"[A-Za-z_].{0,63}", plain[name])
        if is_usable and (plain[name] == name or uses[plain[name]] == 1):
            return plain[name]
        return f"{re.sub('_+', '_', plain[name]).strip('_-0123456789')[:54] or 'tool'}_{values.digest(name)[:8]}"

    return {name: name_for(name) for name in names}


class Model(Protocol):
    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        """Returns the model's reply. The provider may ignore `schema`, so replies are validated afterwards."""


R = TypeVar("R", bound=Reply | None)


def estimate_tokens(text: str) -> int:
    return len(text.encode()) // 4


async def ask(
    model: Model, messages: Sequence[Message], schema: dict[str, Any] | None, meter: Meter, role: Role
) -> Reply:
    allowance = _reply_allowance([message.text for message in messages], meter, role)
    reply = await _traced(model, role, model.complete(messages, schema, allowance[0] if allowance else None))
    return _charged(reply, allowance, meter, role)


async def ask_natively(
    model: Model, messages: Sequence[Message], functions: Sequence[Function], meter: Meter, role: Role
) -> Reply | None:
    """Asks with the provider's own tool calling. Returns None if `call_tools` is missing, or returns None."""
    if not (call_tools := getattr(model, "call_tools", None)):
        return None
    allowance = _reply_allowance(
        [*(message.text for message in messages), *(values.dumps(vars(f)) for f in functions)], meter, role
    )
    reply = await _traced(model, role, call_tools(messages, functions, allowance[0] if allowance else None))
    return _charged(reply, allowance, meter, role) if reply else None


async def ask_with_history(model: Model, request: ChatRequest, tokens: int, meter: Meter, role: Role) -> Reply | None:
    """`tokens` is about how many the request has. Returns None if `respond` is missing, or returns None."""
    if not (respond := getattr(model, "respond", None)):
        return None
    allowance = _allowance(tokens, meter, role)
    reply = await _traced(model, role, respond(request, allowance[0] if allowance else None))
    return _charged(reply, allowance, meter, role) if reply else None


async def _traced(model: Model, role: Role, request: Awaitable[R]) -> R:
    provider, colon, name = str(getattr(model, "name", type(model).__name__)).partition(":")
    if colon:
        provider = provider.removesuffix("-chat").removesuffix("-responses")
    else:
        name = provider
        provider = "_OTHER"
    attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": name, "planrail.role": role}
    with tracing.span("chat", name, attributes) as span:
        reply = await request
        if isinstance(reply, Reply):
            span.set(
                {"gen_ai.usage.input_tokens": reply.input_tokens, "gen_ai.usage.output_tokens": reply.output_tokens}
            )
        return reply


def _reply_allowance(texts: list[str], meter: Meter, role: Role) -> tuple[int, str] | None:
    meter._basis.setdefault("prompt", values.digest(texts)[:12])
    return _allowance(sum(map(estimate_tokens, texts)), meter, role)


def _allowance(prompt: int, meter: Meter, role: Role) -> tuple[int, str] | None:
    """Returns how many tokens the reply may have, and the limit that says so. Raises OutOfBudget if none."""
    if meter.cost_left is not None and meter.cost_left <= 0:
        raise OutOfBudget("max_cost")
    limits = {"max_tokens": meter.tokens_left}
    if role != "execution":
        limits["max_planning_tokens"] = meter.planning_tokens_left
    allowance = min(((left - prompt, name) for name, left in limits.items() if left is not None), default=None)
    if allowance and allowance[0] <= 0:
        raise OutOfBudget(allowance[1])
    return allowance


def _charged(reply: Reply, allowance: tuple[int, str] | None, meter: Meter, role: Role) -> Reply:
    meter.charge(reply.input_tokens, reply.output_tokens, reply.cost, role)
    if reply.refusal:
        raise ModelError(reply.refusal, "The same request would be refused again.", code="model_refused")
    if reply.overflowed:
        raise ModelError(
            "The prompt and its reply do not fit the model's context.", OVERFLOW_HINT, code="context_overflow"
        )
    if reply.cut_off and allowance and reply.output_tokens >= allowance[0]:
        raise OutOfBudget(allowance[1])
    # Half a surrogate pair cannot be stored. As an escape it is refused in a value, where a "?" would pass for one.
    return replace(reply, text=reply.text.encode(errors="backslashreplace").decode())
