"""The steps of a plan or of a loop's body, each with the edges that keep Python's order."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Sequence:
    """An effect follows all that is before it. Anything else follows the last effect, and the steps that it reads."""

    prefix: str = ""  # of its steps' paths
    steps: list[dict[str, Any]] = field(default_factory=list)
    last_effect: str | None = None
    read_outside: dict[str, None] = field(default_factory=dict)
    _ids: set[str] = field(default_factory=set)
    _unfollowed: dict[str, None] = field(default_factory=dict)

    def add(self, step: dict[str, Any], reads: Iterable[str], *, is_effect: bool) -> None:
        own = self.note_reads(reads)
        first = [self.last_effect] if self.last_effect else own
        follows = (list(self._unfollowed) or first) if is_effect else first
        self.steps.append(step | ({"follows": follows} if follows else {}))
        self._ids.add(step["id"])
        for id in (*own, *follows):
            self._unfollowed.pop(id, None)
        if is_effect:
            self.last_effect = step["id"]
        else:
            self._unfollowed[step["id"]] = None

    def note_reads(self, reads: Iterable[str]) -> list[str]:
        """Returns those that are its own steps."""
        ids = dict.fromkeys(reads)
        self.read_outside |= {id: None for id in ids if id not in self._ids}
        return [id for id in ids if id in self._ids]
