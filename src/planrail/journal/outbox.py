"""Webhook messages. Each is queued in the commit that gave rise to it, by whichever process made that commit."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from planrail.core.events import ChatTurnEnded, RequestOpened, RunEnded, Turn
from planrail.journal.db.base import Database, Session
from planrail.journal.index import CONVERSATION
from planrail.journal.records import Batch, conversation_id


@dataclass(frozen=True)
class Delivery:
    id: str
    webhook: str
    body: str
    attempts: int


def has_ending(turn: Turn) -> bool:
    return any(type(event) is RunEnded or type(event) is ChatTurnEnded for event in turn.events)


def queue_deliveries(db: Session, batch: Batch) -> None:
    query = (
        "SELECT name, events, runs.tenant, reason, host, goal FROM webhooks, runs "
        "WHERE id = ? AND coalesce(webhooks.tenant, runs.tenant) = runs.tenant"
    )
    for webhook, wanted, tenant, reason, host, goal in db.execute(query, [batch.run]).fetchall():
        whose = {"run": batch.run, "tenant": tenant}
        if host == CONVERSATION:
            whose["conversation"] = conversation_id(goal)
        for id, kind, at, data in _notifications(batch, reason):
            if kind in json.loads(wanted):
                when = datetime.fromtimestamp(at, UTC).isoformat()
                body = {"type": kind, "timestamp": when, "data": whose | data}
                insert = "INSERT INTO deliveries VALUES (?, ?, ?, 0, ?) ON CONFLICT DO NOTHING"
                db.execute(insert, [id, webhook, json.dumps(body), at])


def _notifications(batch: Batch, reason: str | None) -> Iterator[tuple[str, str, float, dict[str, Any]]]:
    for number, turn in enumerate(batch.turns, batch.first_turn):
        for event in turn.events:
            if type(event) is RequestOpened and (batch.requests or {}).get(event.id):
                about = {"kind": event.kind, "step": event.task, "tool": event.tool, "risk": event.risk}
                yield f"opened-{event.id}", "request.opened", turn.at, {"request": event.id, **about}
            elif type(event) is RunEnded:
                yield f"ended-{batch.run}", "run.ended", turn.at, {"state": event.state, "reason": reason}
            elif type(event) is ChatTurnEnded:
                yield (
                    f"turn-{batch.run}-{number}",
                    "turn.ended",
                    turn.at,
                    {"state": event.state, "reason": event.reason},
                )
    for id, request in (batch.requests or {}).items():
        if request is None and batch.turns:
            yield f"closed-{id}", "request.closed", batch.turns[-1].at, {"request": id}


class Outbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    def subscribe(self, webhooks: Mapping[str, tuple[str | None, Sequence[str]]]) -> None:
        """Sets each webhook's tenant and events. What is queued for one that is left out waits for its return."""
        with self._db.transaction() as db:
            self._db.hold_locks()  # another service may be starting too
            db.execute("DELETE FROM webhooks")
            rows = [(name, tenant, json.dumps(events)) for name, (tenant, events) in webhooks.items()]
            db.executemany("INSERT INTO webhooks VALUES (?, ?, ?)", rows)

    def due(self, webhook: str, now: float, most: int) -> list[Delivery]:
        with self._db.transaction(writes=False) as db:
            query = (
                "SELECT id, webhook, body, attempts FROM deliveries WHERE webhook = ? AND due <= ? ORDER BY due LIMIT ?"
            )
            return [Delivery(*row) for row in db.execute(query, [webhook, now, most])]

    def settle(self, outcomes: Mapping[Delivery, float | None]) -> None:
        """Each delivery is given the time of its next try, or None if there is to be none."""
        with self._db.transaction() as db:
            for delivery, again in outcomes.items():
                key = [delivery.id, delivery.webhook]
                if again is None:
                    db.execute("DELETE FROM deliveries WHERE id = ? AND webhook = ?", key)
                else:
                    query = "UPDATE deliveries SET attempts = attempts + 1, due = ? WHERE id = ? AND webhook = ?"
                    db.execute(query, [again, *key])
