"""All of a tenant's open requests. Only those that wait have rows, so they are few beside the runs."""

import json
from typing import Any

from planrail.journal.db.base import Database


def open_requests(db: Database, tenant: str, requester: str | None) -> list[tuple[int, dict[str, Any]]]:
    """Oldest first, each with its place. A row from format 1 has no `summary`, `topic` or `arguments`."""
    query = (
        "SELECT requests.rowid, requests.id, run, goal, requester, summary FROM requests JOIN runs ON runs.id = run "
        "WHERE requests.tenant = ? AND requester = coalesce(?, requester) ORDER BY requests.rowid"
    )
    with db.transaction(writes=False) as session:
        rows = session.execute(query, [tenant, requester]).fetchall()
    return [
        (place, {"id": id, "run": run, "goal": goal, "requester": name, **json.loads(summary)})
        for place, id, run, goal, name, summary in rows
    ]
