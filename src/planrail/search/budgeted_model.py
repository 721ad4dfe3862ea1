"""A model, with a cap on the tokens that a piece of reasoning may use."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from planrail.core.planner_api import Meter
from planrail.models.base import Message, Model, Reply, ask
from planrail.models.providers import model_named
from planrail.models.replies import UnreadableReply, extract


@dataclass(frozen=True)
class BudgetedModel:
    model: Model
    meter: Meter

    async def say(self, *turns: str, schema: dict[str, Any] | None = None) -> str:
        """`turns` alternate, and begin and end with the user's. A cut-off reply counts as none."""
        messages = [Message("assistant" if n % 2 else "user", text) for n, text in enumerate(turns)]
        reply = await ask(self.model, messages, schema, self.meter, "planning")
        return "" if reply.cut_off else reply.text


@contextlib.asynccontextmanager
async def voice_of(model: str | Model, meter: Meter) -> AsyncIterator[BudgetedModel]:
    if not isinstance(model, str):
        yield BudgetedModel(model, meter)
        return
    async with contextlib.aclosing(model_named(model)) as made:
        yield BudgetedModel(made, meter)


def json_in(text: str, key: str, kind: Any) -> dict[str, Any] | None:
    """The one object in a reply whose `key` is of this type."""
    try:
        found: dict[str, Any] = extract(Reply(text), lambda v: isinstance(v, dict) and isinstance(v.get(key), kind))
    except UnreadableReply:
        return None
    return found


def fraction(score: Any) -> float:
    """Of a score out of 10."""
    return min(max(score, 0), 10) / 10 if isinstance(score, int | float) else 0
