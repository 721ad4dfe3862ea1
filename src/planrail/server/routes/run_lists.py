"""Finding runs."""

from typing import Annotated

from fastapi import Query, Response

from planrail.core.view import RunStatus
from planrail.journal.records import RunSummary
from planrail.server.middleware import json_response
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.schemas import responses

routes = router("runs")


@routes.get("/runs", response_model=responses.Page[RunSummary])
async def list_runs(
    service: Served,
    caller: Who,
    state: RunStatus | None = None,
    search: Annotated[str | None, Query(max_length=200, description="In the id, requester or goal.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Newest first."""
    runs, following = service.journal.index.runs(
        caller.tenant, caller.sees_only(), limit, cursor, state and state.value, search
    )
    return json_response(page([vars(run) for run in runs], following))
