"""Names the steps, so that a small edit to the source leaves the others' ids as they were."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from planrail import values
from planrail.plans.references import NAME

_MARK = re.compile(r"_[0-9a-f]{4}\d*$")


class StepIds:
    """The first step with a name has just that. Another has a mark from its statement's text, and not a number."""

    def __init__(self, taken: Collection[str] = (), kept: Mapping[int, str] | None = None) -> None:
        self._kept = kept or {}
        self._taken = {*taken, *self._kept.values(), "inputs", "item"}
        self._tried: Counter[str] = Counter()
        self.asked: list[tuple[str, str]] = []

    def new(self, name: str, text: str) -> str:
        name = "_".join(re.findall(NAME, name))[:60] or "step"
        self.asked.append((name, text))
        if (id := self._kept.get(len(self.asked) - 1)) is None:
            id, marked = name, f"{name}_{values.digest(text)[:4]}"
            while id in self._taken:
                self._tried[marked] += 1
                id = marked if self._tried[marked] == 1 else f"{marked}{self._tried[marked]}"
        self._taken.add(id)
        return id


def matched(asked: list[tuple[str, str]], earlier: Iterable[tuple[str, str]]) -> dict[int, str]:
    """Gives the earlier ids first to statements with the same text, and then to those that have only the name."""
    free, found = dict(earlier), {}
    for needs_the_text in (True, False):
        waiting: dict[tuple[str, str], list[str]] = {}
        for id, text in free.items():
            waiting.setdefault((_MARK.sub("", id), text * needs_the_text), []).append(id)
        for number, (name, text) in enumerate(asked):
            if number not in found and (ids := waiting.get((_MARK.sub("", name), text * needs_the_text))):
                found[number] = ids.pop(0)
                del free[found[number]]
    return found
