"""Models for tests: one that follows a script, and one that records a real model's replies and plays them back."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from planrail import values
from planrail.errors import ModelError
from planrail.models.base import Message, Model, Reply, estimate_tokens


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

    def __init__(self, path: str | os.PathLike[str], live: Model | None = None) -> None:
        self._path = Path(path)
        self._live = live
        self._recorded = json.loads(self._path.read_text(encoding="utf-8")) if self._path.exists() else {}

    async def complete(
        self, messages: Sequence[Message], schema: dict[str, Any] | None = None, max_tokens: int | None = None
    ) -> Reply:
        key = values.digest([[asdict(message) for message in messages], schema])
        if key not in self._recorded:
            if self._live is None:
                raise ModelError(f"{self._path} has no reply for this prompt.", "Record it again, with a live model.")
            reply = await self._live.complete(messages, schema, max_tokens)
            self._recorded[key] = {"last_message": messages[-1].text, "reply": asdict(reply)}
            self._path.write_text(json.dumps(self._recorded, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
        return Reply(**self._recorded[key]["reply"])

    async def aclose(self) -> None:
        if closer := getattr(self._live, "aclose", None):
            await closer()
