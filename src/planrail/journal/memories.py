"""What later runs may learn from earlier ones: lessons from failures, and plans that were verified."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from planrail import values
from planrail.errors import InputError
from planrail.journal.journal import Journal
from planrail.text import shorten
from planrail.tools.context import DEFAULT_TENANT


@dataclass(frozen=True)
class Memory:
    id: str
    kind: Literal["lesson", "plan"]
    goal: str
    content: Any  # a lesson's text, or the plan
    tools: list[str]  # it is shown only to a planner that may use all of these
    run: str
    step: str | None
    created: float
    tenant: str = DEFAULT_TENANT


class Memories:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def newest(self, limit: int | None = None, tenant: str | None = None) -> list[Memory]:
        if not self._journal.database.exists:
            return []
        with self._journal.database.transaction(writes=False) as db:
            query = "SELECT record FROM memories WHERE tenant = coalesce(?, tenant) ORDER BY rowid DESC LIMIT ?"
            rows = db.execute(query, [tenant, limit or 2**62]).fetchall()
        return [Memory(**values.loads(record)) for (record,) in rows]

    def add(self, memories: Iterable[Memory]) -> None:
        """A memory replaces any other that has its id."""
        if rows := [(memory.id, memory.tenant, values.dumps(vars(memory))) for memory in memories]:
            with self._journal.database.transaction() as db:
                for row in rows:
                    db.execute("DELETE FROM memories WHERE id = ?", row[:1])
                    db.execute("INSERT INTO memories VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)

    def forget(self, ids: Iterable[str]) -> None:
        """Deletes all of these memories, or none."""
        wanted, known = list(ids), {memory.id for memory in self.newest()}
        if missing := [id for id in wanted if id not in known]:
            raise InputError(
                f'There is no memory "{shorten(str(missing[0]), 40)}".', "memories() lists them.", code="no_memory"
            )
        if wanted:
            with self._journal.database.transaction() as db:
                db.executemany("DELETE FROM memories WHERE id = ?", [(id,) for id in wanted])
