"""Lists, counts and searches runs without reading their turns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from planrail.journal.db.base import Session, containing
from planrail.journal.index import CONVERSATION
from planrail.journal.records import RUN_COLUMNS, RunSummary, conversation_id, retried_by, retry_id
from planrail.journal.run_words import words_in

_LABEL = (
    "coalesce({}, CASE WHEN reason = 'cancelled' THEN 'cancelled' "
    f"WHEN host = '{CONVERSATION}' AND state = 'pending' THEN 'idle' ELSE state END)"
)
_OUTCOME = "(SELECT {} FROM run_outcomes WHERE run = runs.id)"
# Only these can have a label that is not their state. The partial index `runs_relabelled` has the same condition.
_RELABELLED = f"(rolled_back = 1 OR reason = 'cancelled' OR host = '{CONVERSATION}')"
_STATES = ("pending", "planning", "executing", "waiting_human", "succeeded", "failed")
_RUNS_WITH_WORD = "SELECT run FROM run_words WHERE words LIKE ? ESCAPE '!'"
_HAS_WORD = f"EXISTS ({_RUNS_WITH_WORD} AND run = runs.id)"
_RARE, _WORDS_TRIED = 500, 4

_Test = tuple[Any, ...]  # a condition, and the values of its placeholders


@dataclass(frozen=True)
class ListedRun(RunSummary):
    label: str
    ended: float | None
    detail: str | None  # why it failed, or the failures that it went past, shortened
    problem: str | None  # why the service cannot continue it
    open_requests: int
    conversation: str | None
    retries: str | None
    retried_as: str | None


class RunFilter(NamedTuple):
    tenant: str
    requester: str | None = None
    state: str | None = None
    search: str | None = None


class RunList:
    """A store of format 1 that has only been read is not `is_indexed`. It is searched by id, requester and goal."""

    def __init__(self, db: Session, wanted: RunFilter, *, is_indexed: bool) -> None:
        self._db, self._is_indexed, self._is_search = db, is_indexed, bool(wanted.search)
        self._label = _LABEL.format(f"CASE WHEN rolled_back = 1 THEN {self._outcome('label')} END")
        tests = [("tenant = ?", wanted.tenant), ("requester = ?", wanted.requester), ("state = ?", wanted.state)]
        self._tests: list[_Test] = [it for it in tests if it[1] is not None]
        self._tests += self._search_tests((wanted.search or "").replace('"', " "))

    def _outcome(self, column: str) -> str:
        return _OUTCOME.format(column) if self._is_indexed else "NULL"

    def _search_tests(self, search: str) -> list[_Test]:
        if not self._is_indexed:  # both databases fold the case of ASCII letters only
            test = "lower(id || ' ' || requester || ' ' || goal) LIKE ? ESCAPE '!'"
            return [(test, containing(word.encode().lower().decode())) for word in search.split()]
        patterns = sorted(map(containing, words_in(search)), key=len, reverse=True)
        # Trying a common word ends early. A rare one takes a whole scan, but leaves few runs in which to look further.
        for pattern in patterns[:_WORDS_TRIED]:
            if len(rows := self._db.execute(f"{_RUNS_WITH_WORD} LIMIT {_RARE + 1}", [pattern]).fetchall()) <= _RARE:
                ids = {id for (id,) in rows} or {""}
                among = f"rowid IN (SELECT rowid FROM runs WHERE id IN ({', '.join('?' * len(ids))}))"
                return [(among, *ids), *((_HAS_WORD, it) for it in patterns if it != pattern)]
        return [(_HAS_WORD, it) for it in patterns]

    def _select(self, columns: str, rest: str, *more: _Test) -> list[Any]:
        tests = [*self._tests, *more]
        query = f"SELECT {columns} FROM runs WHERE {' AND '.join(test[0] for test in tests)} {rest}"
        return list(self._db.execute(query, [value for test in tests for value in test[1:]]).fetchall())

    def counts(self) -> dict[str, int]:
        """By label. With no search, most runs are counted from an index alone."""
        by_label = f"state, {self._label}, count(*)"  # grouped by state first, SQLite would choose the wrong index
        if self._is_search:
            rows = self._select(by_label, "GROUP BY 2, 1")
        else:
            relabelled = self._select(by_label, f"AND {_RELABELLED} GROUP BY 2, 1")
            rows = self._select("state, state, count(*)", "GROUP BY 1")
            rows += [*relabelled, *((state, state, -number) for state, _, number in relabelled)]
        counts: dict[str, int] = {}
        for _, label, number in rows:
            counts[label] = counts.get(label, 0) + number
        return {label: number for label, number in counts.items() if number}

    def page(self, label: str | None, limit: int, cursor: int | None) -> tuple[list[ListedRun], int | None]:
        """Newest first, with the cursor of the next page or None."""
        more: list[_Test] = [] if cursor is None else [("rowid < ?", cursor)]
        if label in _STATES:
            more += [("state = ?", label), (f"{self._label} = ?", label)]
        elif label:
            more.append((f"{_RELABELLED} AND {self._label} = ?", label))
        found = self._select("rowid, id", f"ORDER BY rowid DESC LIMIT {limit + 1:d}", *more)
        return self._described([id for _, id in found[:limit]]), found[limit - 1][0] if len(found) > limit else None

    def _described(self, ids: list[str]) -> list[ListedRun]:
        if not ids:
            return []
        among = f"FROM runs WHERE id IN ({', '.join('?' * len(ids))})"
        columns = (
            f"{RUN_COLUMNS}, {self._label}, {self._outcome('ended')}, {self._outcome('detail')}, problem, "
            f"(SELECT count(*) FROM requests WHERE run = runs.id), CASE WHEN host = '{CONVERSATION}' THEN goal END"
        )
        rows = {row[0]: row for row in self._db.execute(f"SELECT {columns} {among}", ids).fetchall()}
        retries = {id for (id,) in self._db.execute(f"SELECT id {among}", [*map(retry_id, ids)]).fetchall()}

        def described(id: str) -> ListedRun:
            *stored, goal = rows[id]
            retry = retry_id(id)
            stored += [goal and conversation_id(goal), retried_by(id), retry if retry in retries else None]
            return ListedRun(*stored)

        return [*map(described, ids)]
