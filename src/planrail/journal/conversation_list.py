"""Lists conversations, with when each was last active and what it waits for, without reading their events."""

import json
from typing import Any, NamedTuple

from planrail.journal.db.base import containing
from planrail.journal.index import CONVERSATION, Index
from planrail.journal.records import RUN_COLUMNS, RunSummary, conversation_goal

_LAST_ACTIVE = "(SELECT at FROM turns WHERE turns.run = runs.id ORDER BY number DESC LIMIT 1)"
_WAITS = "id IN (SELECT run FROM requests WHERE tenant = ?)"
# Both databases fold the case of ASCII letters only. An id has no line break, so no match spans the two.
_MATCHES = f"lower(substr(goal, {len(conversation_goal('')) + 1}) || '\n' || requester) LIKE ? ESCAPE '!'"


class ListedConversation(NamedTuple):
    run: RunSummary
    last_active: float
    requests: list[dict[str, Any]]  # the open ones, oldest first


class ConversationList:
    """Those of a tenant, or of one requester there, that have `search` in their id or their requester's name."""

    def __init__(self, index: Index, tenant: str, requester: str | None, search: str | None) -> None:
        self._rows, self._tenant = index._rows, tenant
        pattern = containing(search.encode().lower().decode()) if search else None
        self._tests = {"tenant = ?": tenant, "requester = ?": requester, _MATCHES: pattern}

    def _select(self, columns: str, more: dict[str, Any], ending: str = "") -> list[Any]:
        given = {test: value for test, value in (self._tests | more).items() if value is not None}
        query = f"SELECT {columns} FROM runs WHERE host = '{CONVERSATION}' AND {' AND '.join(given)} {ending}"
        return self._rows(query, *given.values())

    def count_waiting(self) -> int:
        return int(self._select("count(*)", {_WAITS: self._tenant})[0][0])

    def page(self, limit: int, cursor: int | None, *, waiting: bool) -> tuple[list[ListedConversation], int | None]:
        """Newest first, with the cursor of the next page or None."""
        rows = self._select(
            f"rowid, {_LAST_ACTIVE}, {RUN_COLUMNS}",
            {"rowid < ?": cursor, _WAITS: self._tenant if waiting else None},
            f"ORDER BY rowid DESC LIMIT {limit + 1:d}",
        )
        found = {row[2]: ListedConversation(RunSummary(*row[2:]), row[1], []) for row in rows[:limit]}
        if found:
            query = f"SELECT run, id, summary FROM requests WHERE run IN ({', '.join('?' * len(found))}) ORDER BY rowid"
            for run, id, summary in self._rows(query, *found):
                found[run].requests.append({"id": id, **json.loads(summary)})
        return list(found.values()), rows[limit - 1][0] if len(rows) > limit else None
