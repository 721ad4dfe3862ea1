"""Models for tests: one that follows a script, and one that records a real model's replies and plays them back."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from planrail import values
from planrail.errors import ModelError
from planrail.models.base import ChatRequest, Function, Message, Model, Reply, all_text_of, estimate_tokens
from planrail.models.provider_settings import is_pydantic_ai_model
from planrail.models.providers import model_named

_CLOCK = re.compile(r"(?<=By the system's clock it is )\w+ [\d-]+ [\d:]+")  # in the agent's note
_TRAITS = "model"  # in a recording: what the planners need to know, to ask as they asked the live model


class ScriptedModel:
    """Gives these replies in order. A dict or a list is sent as JSON, and an exception is raised."""

    def __init__(self, *replies: Any) -> None:
        self.replies = list(replies)
        self.requests: list[list[Message]] = []

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        self.requests.append(list(messages))
        if len(self.requests) > len(self.replies):
            raise ModelError(f"The script has no reply for request {len(self.requests)}.")
        reply = self.replies[len(self.requests) - 1]
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Reply):
            return reply
        text = reply if isinstance(reply, str) else values.dumps(reply)
        return Reply(text, sum(estimate_tokens(message.text) for message in messages), estimate_tokens(text), 0)


class RecordedModel:
    """Plays back the reply recorded for exactly this request. Given a `live` model, it records those that it lacks."""

    def __init__(self, path: str | os.PathLike[str], live: Model | Any = None) -> None:
        self._path = Path(path)
        self._live: Any = model_named(live) if isinstance(live, str) or is_pydantic_ai_model(live) else live
        self._recorded = json.loads(self._path.read_text(encoding="utf-8")) if self._path.exists() else {}
        if self._live is not None and not self._recorded:
            methods = [name for name in ("call_tools", "respond") if hasattr(self._live, name)]
            self._recorded[_TRAITS] = {"is_small": getattr(self._live, "is_small", True), "methods": methods}
        self._traits = self._recorded.get(_TRAITS, {})
        self.is_small: bool = self._traits.get("is_small", True)

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        request = [[asdict(message) for message in messages], schema]
        reply = await self._reply(request, messages[-1].text, lambda: self._live.complete(messages, schema, max_tokens))
        assert reply
        return reply

    async def call_tools(
        self, messages: Sequence[Message], functions: Sequence[Function], max_tokens: int | None = None
    ) -> Reply | None:
        if "call_tools" not in self._traits.get("methods", ()):
            return None
        request = ["call_tools", [*map(asdict, messages)], [*map(asdict, functions)]]
        return await self._reply(
            request, messages[-1].text, lambda: self._live.call_tools(messages, functions, max_tokens)
        )

    async def respond(self, request: ChatRequest, max_tokens: int | None = None) -> Reply | None:
        if "respond" not in self._traits.get("methods", ()):
            return None
        key = ["respond", request.texts(), [[entry["role"], entry.get("files")] for entry in request.history]]
        is_played = _key_of(key) in self._recorded
        reply = await self._reply(
            key, all_text_of(request.history[-1]), lambda: self._live.respond(request, max_tokens)
        )
        if is_played and reply and reply.text and request.on_text:
            request.on_text(reply.text)
        return reply

    async def context_tokens(self) -> int | None:
        if self._traits and "context_tokens" not in self._traits and hasattr(self._live, "context_tokens"):
            self._traits["context_tokens"] = await self._live.context_tokens()
        return self._traits.get("context_tokens")  # type: ignore[no-any-return]

    async def _reply(self, request: Any, last: str, ask: Callable[[], Awaitable[Reply | None]]) -> Reply | None:
        if (key := _key_of(request)) not in self._recorded:
            if self._live is None:
                raise ModelError(f"{self._path} has no reply for this prompt.", "Record it again, with a live model.")
            try:
                reply = await ask()
            except ModelError as error:
                if error.code != "context_overflow":  # which the conversation goes on from, by compaction
                    raise
                reply = Reply("", cost=0, overflowed=True)
            self._recorded[key] = {"last_message": last, "reply": reply and asdict(reply)}
            self._path.write_text(json.dumps(self._recorded, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
        fields = self._recorded[key]["reply"]
        return Reply(**values.copy(fields)) if fields else None

    async def aclose(self) -> None:
        if closer := getattr(self._live, "aclose", None):
            await closer()


def _key_of(request: Any) -> str:
    return values.digest(json.loads(_CLOCK.sub("", json.dumps(request))))
