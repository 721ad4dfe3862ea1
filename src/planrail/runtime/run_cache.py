"""Keeps the folded state of the runs last used, so that another look or answer reads only what is new."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

from planrail.core.events import RunStarted
from planrail.core.fold import apply, apply_turn
from planrail.core.state import RunState
from planrail.core.view import Run, lazy_view
from planrail.journal.journal import Journal
from planrail.journal.records import History

_RUNS_KEPT = 8
CONVERSATIONS_KEPT = 256


class FoldedRun:
    """A run's history, and its state with the inbox applied. Both are shared, so only read them."""

    def __init__(self, history: History) -> None:
        if history.turns and cast(RunStarted, history.turns[0].events[0]).conversation is not None:
            history.inbox = []  # turns are added to this very state, and each takes in the inbox first
        self.history, self.state = history, history.state()
        self.lock = threading.Lock()  # a snapshot may be read in any thread

    @property
    def size(self) -> tuple[int, int]:
        return len(self.history.turns), len(self.history.inbox)

    @property
    def last_message(self) -> int:
        return self.history.inbox[-1][0] if self.history.inbox else 0

    def extend(self, new: History) -> None:
        if self.state.conversation:
            new.inbox = []
        with self.lock:
            self.history.turns += new.turns
            self.history.inbox += new.inbox
            for turn in new.turns:
                apply_turn(self.state, turn)
            for _, message in new.inbox:
                apply(self.state, message)

    def snapshot(self) -> Run:
        """The run as it is now, whatever happens to it later. The cost does not depend on its size."""
        return lazy_view(self.state, _PointInTime(self).read)


class _PointInTime:
    """A run's state as it was when this was made. A history only grows, so its size says when that was."""

    def __init__(self, folded: FoldedRun) -> None:
        self._folded, self._size = folded, folded.size

    def read(self, reader: Callable[[RunState], Any]) -> Any:
        if self._folded.lock.acquire(blocking=False):
            try:
                if self._folded.size == self._size:
                    return reader(self._folded.state)
            finally:
                self._folded.lock.release()
        return reader(self._refolded)

    @cached_property
    def _refolded(self) -> RunState:
        history, (turns, messages) = self._folded.history, self._size
        return History(history.turns[:turns], history.inbox[:messages]).state()


class RunCache:
    """Each `get` asks the journal what is new, so it sees what any process has written."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._runs: dict[str, FoldedRun] = {}  # the least recently used first
        self._conversations: dict[str, FoldedRun] = {}

    def get(self, run: str) -> FoldedRun:
        known = self._runs.pop(run, None) or self._conversations.pop(run, None) if isinstance(run, str) else None
        if known and is_stored(self._journal, run, known):
            folded = updated(known, partial(self._journal.read_after, run))
        else:
            folded = FoldedRun(self._journal.read(run))
        self.keep(run, folded)
        return folded

    def peek(self, run: str) -> FoldedRun | None:
        """What is kept of the run, which may be out of date."""
        return self._runs.get(run) or self._conversations.get(run)

    def keep(self, run: str, folded: FoldedRun) -> None:
        kept, most = (
            (self._conversations, CONVERSATIONS_KEPT) if folded.state.conversation else (self._runs, _RUNS_KEPT)
        )
        kept.pop(run, None)
        kept[run] = folded
        if len(kept) > most:
            del kept[next(iter(kept))]

    def forget(self, run: str) -> None:
        self._runs.pop(run, None)
        self._conversations.pop(run, None)

    def clear(self) -> None:
        self._runs.clear()
        self._conversations.clear()


def is_stored(journal: Journal, run: str, known: FoldedRun) -> bool:
    """False if the run has been pruned, and perhaps started again under its key, or the store was restored."""
    index = journal.index
    if (summary := index.run(run)) is None or summary.created != known.state.created:
        return False
    last_turn, last_message = index.mark(run)
    return (last_turn, last_message or 0) >= (len(known.history.turns) - 1, known.last_message)


def updated(known: FoldedRun, read_after: Callable[[int, int], History]) -> FoldedRun:
    """`known`, moved on, or a new one. It is left as it was if reading fails."""
    turns = known.history.turns
    new = read_after(len(turns), known.last_message)
    if not (new.turns and known.history.inbox):
        known.extend(new)
        return known
    # A driver has put turns before the messages that were applied, and those cannot be taken back.
    new = read_after(len(turns), 0)
    return FoldedRun(History([*turns, *new.turns], new.inbox))
