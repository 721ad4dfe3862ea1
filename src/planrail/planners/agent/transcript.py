"""The agent's history during one decision, and its memo: the little that it must remember beside the messages."""

from typing import Any

from planrail.core.planner_api import PlannerContext
from planrail.models import history
from planrail.models.base import all_text_of, estimate_tokens
from planrail.models.history import Entry, ModelCall

_TOKENS_OF_A_FILE = 1500


class Transcript:
    """The memo is stored in the last entry that each decision adds, so the two can never disagree."""

    def __init__(self, context: PlannerContext) -> None:
        self._written = context._written
        self.entries: list[Entry] = [*(context._history or ()), *context._written]
        self.is_revising = bool(context._written)  # a critic has sent this very decision back
        self.memo: dict[str, Any] = dict(self.entries[-1]["memo"]) if self.entries else {}
        self._stored = len(self.entries)

    @property
    def unanswered(self) -> list[ModelCall]:
        return history.calls_of(self.entries[-1]) if self.entries else []

    @property
    def in_use(self) -> list[Entry]:
        return history.in_use(self.entries)

    @property
    def new(self) -> list[Entry]:
        return self.entries[self._stored :]

    def add(self, *entries: Entry) -> None:
        self.entries += entries

    def tokens(self, fixed: int) -> int:
        """About how many the next request has. `fixed` is for its instructions and functions."""
        counted = self.memo.get("tokens")  # by the provider, up to its last reply
        uncounted = []
        for entry in reversed(self.in_use):
            if counted and entry["role"] == "assistant":
                break
            uncounted.append(estimate_tokens(all_text_of(entry)))
            uncounted += [
                estimate_tokens(it["text"]) if "text" in it else _TOKENS_OF_A_FILE for it in entry.get("files", ())
            ]
        return int(counted or fixed) + sum(uncounted)

    def save(self) -> None:
        if new := self.new:
            new[-1]["memo"] = {name: value for name, value in self.memo.items() if value}
            self._written += new
            self._stored = len(self.entries)
