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
        """Returns the reply's text, or "" if it was cut off. `turns` alternate, and begin and end with the user's."""
        messages = [Message("assistant" if n % 2 else "user", text) for n, text in enumerate(turns)]
        reply = await ask(self.model, messages, schema, self.meter, "planning")
        return "" if reply.cut_off else reply.text


@contextlib.asynccontextmanager
async def open_model(model: str | Model, meter: Meter) -> AsyncIterator[BudgetedModel]:
    """Yields a model that charges `meter`. One that is given by name is created here, and closed afterwards."""
    if not isinstance(model, str):
        yield BudgetedModel(model, meter)
        return
    async with contextlib.aclosing(model_named(model)) as made:
        yield BudgetedModel(made, meter)


def json_in(text: str, key: str, kind: Any) -> dict[str, Any] | None:
    """Returns the one JSON object in a reply whose `key` has this type, if there is one."""
    try:
        found: dict[str, Any] = extract(Reply(text), lambda v: isinstance(v, dict) and isinstance(v.get(key), kind))
    except UnreadableReply:
        return None
    return found


def fraction(score: Any) -> float:
    """Turns a score out of 10 into a number from 0 to 1."""
    return min(max(score, 0), 10) / 10 if isinstance(score, int | float) else 0
