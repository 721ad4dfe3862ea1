"""Keeps secrets out of the journal, and so out of logs and prompts, which are built from it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from planrail.errors import InputError
from planrail.redaction import SHORTEST, Redactor

_OUR_KEYS = (
    "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OLLAMA_API_KEY", "TEMPORAL_API_KEY", "PGPASSWORD",
    "GOOGLE_API_KEY", "GEMINI_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK",
)  # fmt: skip


class Secrets(Redactor):
    def __init__(self, given: Iterable[str] | Mapping[str, str]) -> None:
        """`given` maps names to values, or lists environment variables."""
        names = [given] if isinstance(given, str) else given
        self.values = (
            dict(given) if isinstance(given, Mapping) else {n: os.environ[n] for n in names if n in os.environ}
        )
        for name, value in self.values.items():
            if len(value) < SHORTEST:
                raise InputError(f'The secret "{name}" is shorter than {SHORTEST} characters.', "Use a longer one.")
        super().__init__(self.values)
        self.hide({name: key for name in _OUR_KEYS if len(key := os.environ.get(name, "")) >= 20})

    def refuse_in(self, value: Any, what: str) -> None:
        """Scrubbing what a person wrote would silently give a tool the wrong value."""
        if (name := self.name_in(value)) is not None:
            raise InputError(
                f'{what} holds the secret "{name}", which would reach the journal.',
                "Let the tool get it itself, with context.secret(name).",
            )
