"""Keeps secrets out of the journal, and so out of logs and prompts, which are built from it."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from planrail.errors import InputError

SHORTEST = 6  # anything shorter would be found inside ordinary words
_OUR_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OLLAMA_API_KEY", "TEMPORAL_API_KEY", "PGPASSWORD")


class Secrets:
    def __init__(self, given: Iterable[str] | Mapping[str, str]) -> None:
        """`given` maps names to values, or lists environment variables."""
        names = [given] if isinstance(given, str) else given
        self.values = (
            dict(given) if isinstance(given, Mapping) else {n: os.environ[n] for n in names if n in os.environ}
        )
        for name, value in self.values.items():
            if len(value) < SHORTEST:
                raise InputError(f'The secret "{name}" is shorter than {SHORTEST} characters.', "Use a longer one.")
        self._names: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self.hide(self.values)
        self.hide({name: key for name in _OUR_KEYS if len(key := os.environ.get(name, "")) >= 20})

    def hide(self, more: Mapping[str, str]) -> None:
        """Hides these too, as they are and as they would appear in a URL or a JSON string."""
        for name, value in more.items():
            for form, how in ((value, ""), (quote(value, safe=""), ":url"), (json.dumps(value)[1:-1], ":json")):
                if len(value) >= SHORTEST:
                    self._names.setdefault(form, f"[secret:{name}{how}]")
        if self._names:
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))

    def scrub(self, value: Any) -> Any:
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self._pattern.sub(lambda match: self._names[match[0]], value)
        if isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        return [self.scrub(item) for item in value] if isinstance(value, list) else value

    def restore(self, text: str) -> str:
        """Only for putting back a file that the runtime saved. A tool's arguments are never restored."""
        for form, mark in self._names.items():
            text = text.replace(mark, form)
        return text

    def refuse_in(self, value: Any, what: str) -> None:
        """Scrubbing what a person wrote would silently give a tool the wrong value."""
        if (scrubbed := self.scrub(value)) != value:
            mark = re.search(r"\[secret:([^\]:]*)", json.dumps(scrubbed, ensure_ascii=False))
            raise InputError(
                f'{what} holds the secret "{mark and mark[1]}", which would reach the journal.',
                "Let the tool get it itself, with context.secret(name).",
            )
