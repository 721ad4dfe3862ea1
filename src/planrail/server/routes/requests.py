"""The inbox, and answers."""

import contextlib
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import ConfigDict, Field

from planrail.core.events import RequestKind
from planrail.core.state import RunState
from planrail.documents.shapes import Shape
from planrail.journal.db.base import Database
from planrail.journal.index import Index
from planrail.journal.records import History
from planrail.server import approvals, inbox, request_details
from planrail.server.auth.permissions import READ, START
from planrail.server.changes import mark_of
from planrail.server.errors import ApiError
from planrail.server.middleware import json_response
from planrail.server.reading import read_run, run_response, shown_response
from planrail.server.retried_runs import outcomes_after_retries, with_later_outcome
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Answer, Approval, Name, Rejection, Remark, Resolution
from planrail.server.threads import query_apart

routes = router("requests")


_Filter = Annotated[str | None, Query(max_length=200)]


class Answers(Shape):
    model_config = ConfigDict(defer_build=False)

    requests: list[Name] = Field(min_length=1, max_length=500, description="Of any runs.")
    verdict: Literal["approve", "reject"]
    comment: Remark | None = Field(default=None, description="Why they are rejected.")


@routes.get("/requests", response_model=responses.Inbox)
async def list_requests(
    service: Served,
    caller: Who,
    kind: RequestKind | None = None,
    tool: _Filter = None,
    risk: _Filter = None,
    run: _Filter = None,
    search: _Filter = None,
    mine: Annotated[bool, Query(description="Only those that the caller can answer, and has not.")] = False,
    order: Literal["newest", "oldest"] = "newest",
    counts: Annotated[bool, Query(description="Also count them by kind, tool and risk.")] = False,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """The open ones. `total` counts those that match."""
    index, whose = service.journal.index, (caller.tenant, caller.sees_only())
    filters = {"kind": kind, "tool": tool, "risk": risk, "run": run}
    if not (counts or search or mine or any(filters.values()) or order == "oldest"):
        newest = inbox.page_of(index.requests(*whose, limit + 1, cursor), limit)
        return json_response(newest | {"total": index.count_requests(*whose)})

    def find(database: Database) -> dict[str, Any]:
        rows = [it for it in Index(database).requests(*whose) if not mine or inbox.waits_for(caller, it[1])]
        return inbox.find(rows, filters, search or "", is_oldest_first=order == "oldest", limit=limit, cursor=cursor)

    return json_response(await query_apart(service.journal, find))


@routes.get("/requests/{id}", response_model=responses.RequestDetail)
async def get_request(service: Served, caller: Who, id: str) -> Response:
    """The exact call, where each argument came from, the evidence upstream, its answers, and what came of it."""
    state, _ = await approvals.find_request(service, caller, id, READ, own_will_do=True)
    mark, later = mark_of(service, state.id), await outcomes_after_retries(service, state.id, [id])

    def build(history: History, state: RunState) -> dict[str, Any]:
        shown = with_later_outcome(request_details.describe(history, state, state.requests.all[id]), id, later)
        return shown | {"problem": service.problem(state), "mark": mark}

    return await run_response(service, state.id, build)


@routes.get("/reviews", response_model=responses.Page[dict[str, Any]])
async def get_for_review(
    service: Served, caller: Who, requests: Annotated[str, Query(max_length=8000, description="Ids, with commas.")]
) -> Response:
    """Several requests, with their calls but no evidence. Those that do not exist are left out."""
    by_run: dict[str, list[str]] = {}
    for id in dict.fromkeys(requests.split(",")):
        by_run.setdefault(id.rpartition("-")[0], []).append(id)
    caller.require(READ, START)
    found = []
    for run, ids in by_run.items():
        with contextlib.suppress(ApiError):
            found += await read_run(service, service.find(caller, run).id, partial(_in_brief, ids))
    return json_response(page(found, None))


def _in_brief(ids: list[str], _: History, state: RunState) -> list[dict[str, Any]]:
    return request_details.in_brief(state, ids)


@routes.post("/answers", response_model=responses.Page[responses.AnswerResult])
async def answer_many(service: Served, caller: Who, body: Answers) -> Response:
    """Approve or reject each of these. One that is refused has an `error`, and holds up no other."""
    if body.comment is not None and body.verdict == "approve":
        raise ApiError(422, "Only a rejection takes a comment.")
    fields = {"comment": body.comment} if body.verdict == "reject" else {}
    return json_response(
        page(await approvals.answer_each(service, caller, body.requests, body.verdict, **fields), None)
    )


@routes.post("/requests/{id}/approve", response_model=responses.Run)
async def approve(service: Served, caller: Who, id: str, body: Approval | None = None) -> Response:
    return await _answer(service, caller, [id, *(body.also if body else ())], "approve", edits=body and body.edits)


@routes.post("/requests/{id}/reject", response_model=responses.Run)
async def reject(service: Served, caller: Who, id: str, body: Rejection | None = None) -> Response:
    return await _answer(service, caller, [id, *(body.also if body else ())], "reject", comment=body and body.comment)


@routes.post("/requests/{id}/answer", response_model=responses.Run)
async def answer(service: Served, caller: Who, id: str, body: Answer) -> Response:
    return await _answer(service, caller, [id], "answer", text=body.answer)


@routes.post("/requests/{id}/resolve", response_model=responses.Run)
async def resolve(service: Served, caller: Who, id: str, body: Resolution) -> Response:
    """Say whether a call whose outcome is unknown took effect."""
    return await _answer(service, caller, [id], "resolve", happened=body.happened, result=body.result)


@routes.post("/requests/{id}/lift", response_model=responses.Run)
async def lift(service: Served, caller: Who, id: str) -> Response:
    """Take back a rejection in a conversation. If the call is asked for again, so is its approval."""
    return await shown_response(service, await approvals.lift(service, caller, id))


async def _answer(service: Served, caller: Who, ids: list[str], verb: str, **fields: Any) -> Response:
    return await shown_response(service, await approvals.answer(service, caller, ids, verb, **fields))
