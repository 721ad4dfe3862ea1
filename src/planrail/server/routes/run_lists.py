"""Finding runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Response

from planrail.core.run_labels import RunLabel
from planrail.core.view import RunStatus
from planrail.journal.db.base import Database
from planrail.journal.run_list import ListedRun, RunFilter, RunList
from planrail.server.errors import ApiError
from planrail.server.middleware import json_response
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.threads import query_apart

routes = router("runs")

_SEARCH = "Words, in any order and case, from the id, requester, goal, inputs, step ids, tools, errors or messages."


# Clients that are generated from the OpenAPI document go by these two names.
@dataclass(frozen=True)
class RunSummary(ListedRun):
    pass


class Page_RunSummary_(responses.Page[RunSummary]):
    counts: dict[RunLabel, int] | None


@routes.get("/runs", response_model=Page_RunSummary_)
async def list_runs(
    service: Served,
    caller: Who,
    state: RunStatus | None = None,
    label: RunLabel | None = None,
    search: Annotated[str | None, Query(max_length=200, description=_SEARCH)] = None,
    requester: Annotated[str | None, Query(min_length=1, max_length=200)] = None,
    counts: Annotated[bool, Query(description="Count the runs of each label that pass the other filters.")] = False,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Newest first."""
    if (own := caller.sees_only()) and requester not in (None, own):
        raise ApiError(403, f"{own} may list only their own runs.", "Ask for a token that has runs:read.")
    wanted = RunFilter(caller.tenant, own or requester, state and state.value, search)

    def find(database: Database) -> dict[str, Any]:
        with database.transaction(writes=False) as db:
            runs = RunList(db, wanted, is_indexed=database.has_table("run_words"))
            counted = runs.counts() if counts else None
            found, following = ([], None) if counted == {} else runs.page(label and label.value, limit, cursor)
        return page([vars(run) for run in found], following, counts=counted)

    is_slow = search or counts or label or wanted.requester
    return json_response(await query_apart(service.journal, find) if is_slow else find(service.journal.database))
