"""Events from outside, and the steps that wait for them. Whichever of the two comes second finds the other.

Both take the same lock first, so that neither can be written unseen by the other.
"""

import json
from typing import Any

from planrail import values
from planrail.core.events import Signalled
from planrail.core.state import RequestState
from planrail.journal.db.base import Database, Session


def _stored_name(tenant: str, name: str) -> str:
    return values.digest([tenant, name])


def note_wait(database: Database, db: Session, run: str, request: RequestState) -> Signalled | None:
    """Returns the first event that the step can take, if one has come already."""
    details = request.opened.details or {}
    (tenant,) = db.execute("SELECT tenant FROM runs WHERE id = ?", [run]).fetchone()
    name = _stored_name(tenant, details["event"])
    database.hold_locks()
    query = "SELECT id, at, record FROM signals WHERE name = ? AND at >= ? ORDER BY at, id LIMIT ?"
    for id, at, record in db.execute(query, [name, details["since"], len(details["taken"]) + 1]).fetchall():
        if id not in details["taken"]:
            return Signalled(request.id, id, at=at, **json.loads(record))
    row = [name, request.id, run, values.dumps(details["taken"])]
    db.execute("INSERT INTO signal_waits VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row)
    return None


def keep(
    database: Database, tenant: str, name: str, data: Any, key: str | None, by: str, at: float
) -> list[tuple[str, Signalled]]:
    """Stores the event. Returns what to tell each run that waits for it now."""
    name, id = _stored_name(tenant, name), values.digest(["key", key] if key else ["data", data])[:24]
    with database.transaction() as db:
        database.hold_locks()
        # Sent again, it is also for the runs that have started since.
        put = "INSERT INTO signals VALUES (?, ?, ?, ?) ON CONFLICT (name, id) DO UPDATE SET at = excluded.at"
        db.execute(put, [name, id, at, values.dumps({"by": by, "data": data})])
        (record,) = db.execute("SELECT record FROM signals WHERE name = ? AND id = ?", [name, id]).fetchone()
        db.execute(
            "DELETE FROM signal_waits WHERE name = ? AND NOT EXISTS (SELECT 1 FROM requests WHERE id = request)", [name]
        )
        waits = db.execute(
            "SELECT request, run, taken FROM signal_waits WHERE name = ? ORDER BY run", [name]
        ).fetchall()
    fields = json.loads(record)
    return [
        (run, Signalled(request, id, at=at, **fields)) for request, run, taken in waits if id not in json.loads(taken)
    ]


def delete_old(db: Session) -> None:
    """An event is for the runs that had started when it came, and for their retries."""
    db.execute("DELETE FROM signals WHERE at < coalesce((SELECT min(created) FROM runs), 1e18)")
