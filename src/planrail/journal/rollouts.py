"""Planner bundles, the history of their rollout, and what was found out about each."""

import json
from collections.abc import Callable
from typing import Any, Literal

from planrail import values
from planrail.journal.journal import Journal

Json = dict[str, Any]
Kind = Literal["evaluation", "outcome", "opinion"]  # "opinion" is the stored name of a shadow decision
WINDOW = 100  # outcomes that count: an early good period must not hide a later bad one


class RolloutStore:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def _records(self, query: str, *given: Any) -> list[Json]:
        if not self.journal.database.exists:
            return []
        with self.journal.database.transaction(writes=False) as db:
            return [json.loads(record) for (record,) in db.execute(query, given).fetchall()]

    def bundles(self, name: str | None = None) -> list[Json]:
        found = self._records("SELECT record FROM bundles WHERE name = coalesce(?, name)", name)
        return sorted(found, key=lambda record: record["created"])

    def add_bundle(self, record: Json) -> bool:
        """False if the name is taken. Nothing ever changes or deletes a bundle."""
        with self.journal.database.transaction() as db:
            query = "INSERT INTO bundles VALUES (?, ?) ON CONFLICT DO NOTHING"
            return bool(db.execute(query, [record["name"], values.dumps(record)]).rowcount)

    def history(self, most: int) -> list[Json]:
        """The newest first, which is the rollout's current state."""
        return self._records("SELECT record FROM rollouts ORDER BY number DESC LIMIT ?", most)

    def change(self, decide: Callable[[], Json | None]) -> None:
        """Writers take turns, so what `decide` reads still holds when its record is added."""
        with self.journal.database.transaction() as db:
            self.journal.database.hold_locks()
            if record := decide():
                query = "INSERT INTO rollouts SELECT coalesce(max(number), 0) + 1, ? FROM rollouts"
                db.execute(query, [values.dumps(record)])

    def note(self, bundle: str, kind: Kind, record: Json, at: float, run: str = "", number: int = 0) -> None:
        """A shadow decision quotes its run, so it is not kept once that run has been pruned."""
        with self.journal.database.transaction() as db:
            if kind == "opinion":
                self.journal.database.hold_runs([run])
                if not self.journal.index.run(run):
                    return
            query = "INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
            db.execute(query, [bundle, kind, run, number, at, values.dumps(record)])

    def findings(self, bundle: str, kind: Kind, since: float = 0, most: int = 2**62) -> list[Json]:
        """The newest first."""
        query = "SELECT record FROM findings WHERE bundle = ? AND kind = ? AND at >= ? ORDER BY at DESC, number LIMIT ?"
        return self._records(query, bundle, kind, since, most)

    def opinions_of(self, bundle: str, run: str) -> list[Json]:
        query = "SELECT record FROM findings WHERE bundle = ? AND kind = 'opinion' AND run = ? ORDER BY number"
        return self._records(query, bundle, run)
