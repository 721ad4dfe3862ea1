"""A way of reasoning as a step of a plan."""

from collections.abc import Sequence
from typing import Any

from planrail.models.base import Model
from planrail.search.explorer import require_whole
from planrail.search.reasoning import Critic, Reasoned, check_method, reason_within
from planrail.tools.context import StepContext
from planrail.tools.tool import Tool, tool


def reasoning_tool(
    model: str | Model,
    method: str = "chain_of_thought",
    *,
    name: str = "reason",
    critics: Sequence[Critic] = (),
    judge: str | Model | None = None,
    rounds: int = 3,
    max_tokens: int | None = None,
    **options: Any,
) -> Tool[..., Any]:
    """A `low`, `outbound` tool that takes a `question`. Its tokens and their cost come out of the run's budget."""
    check_method(method, critics, judge, options)
    require_whole(rounds=rounds, max_tokens=max_tokens)

    @tool(name=name, risk="low", outbound=True)
    async def answer(question: str, context: StepContext) -> Reasoned:
        """Think a question through. The result's status says how far its answer was checked."""
        meter = context._meter
        meter.tokens_left = min((n for n in (meter.tokens_left, max_tokens) if n is not None), default=None)
        return await reason_within(meter, question, model, method, critics, judge, rounds, options)

    return answer
