"""A run's events, kept so that a page of them costs only its own length."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from planrail.core.events import Turn
from planrail.runtime.events import EventFeed, RunEvent
from planrail.text import LEVEL_STYLES, count

LONGEST_LINE = 2_000
MOST_LINES = 200  # of one event
_ID = attrgetter("id")


class RunLog:
    def __init__(self) -> None:
        self._feed = EventFeed()
        self._by_step: dict[str | None, list[RunEvent]] = {None: []}

    def catch_up(self, turns: Sequence[Turn]) -> None:
        for event in self._feed.read(turns[self._feed.turns_read :]):
            for step in (None, *_steps_holding(event.step or "")):
                self._by_step.setdefault(step, []).append(event)

    @property
    def is_over(self) -> bool:
        state = self._feed.state
        return bool(state.ended) and not (state.is_unfinished or state.requests.open)

    def after(self, id: int, most: int, step: str | None = None) -> tuple[list[RunEvent], int, int]:
        """The first events after that id; how many come before them; how many there are in all."""
        events = self._by_step.get(step, [])
        start = bisect_right(events, id, key=_ID)
        return events[start : start + most], start, len(events)

    def before(self, id: int | None, most: int, step: str | None = None) -> tuple[list[RunEvent], int, int]:
        """As `after`, with the last events before that id, or the last of all."""
        events = self._by_step.get(step, [])
        end = len(events) if id is None else bisect_left(events, id, key=_ID)
        return events[(start := max(end - most, 0)) : end], start, len(events)


def _steps_holding(task: str) -> set[str]:
    """Each name for which `is_part_of(task, name)` holds."""
    if "[" not in task and "/" not in task:
        return {task}
    keys = (task, re.sub(r"\[\d+\]", "", task))
    return {key[: end.start()] for key in keys for end in re.finditer(r"[\[/]|\Z", key)}


def event_json(event: RunEvent) -> dict[str, Any]:
    """With the console's colour, as `tone`, in place of the level."""
    fields = dict(vars(event))
    fields["tone"] = LEVEL_STYLES[fields.pop("level")]
    return fields


def log_entry(event: RunEvent, *, whole: bool) -> dict[str, Any]:
    lines = event.lines if whole else [*map(_cut, event.lines[:MOST_LINES])]
    if left_out := len(event.lines) - len(lines):
        lines.append(f"… [{count(left_out, 'more line')}]")
    return event_json(event) | ({} if lines == event.lines else {"lines": lines, "cut": True})


def _cut(line: str) -> str:
    left_out = len(line) - LONGEST_LINE
    return f"{line[:LONGEST_LINE]}… [{count(left_out, 'more character')}]" if left_out > 0 else line
