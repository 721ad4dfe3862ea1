"""The inbox, and answers."""

from fastapi import Response

from planrail.server import approvals
from planrail.server.middleware import json_response
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Answer, Approval, Rejection, Resolution

routes = router("requests")


@routes.get("/requests", response_model=responses.Inbox)
async def list_requests(service: Served, caller: Who, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """The open ones, newest first."""
    index, whose = service.journal.index, (caller.tenant, caller.sees_only())
    return json_response(page(*index.requests(*whose, limit, cursor), total=index.count_requests(*whose)))


@routes.get("/requests/{id}", response_model=responses.RequestDetail)
async def get_request(service: Served, caller: Who, id: str) -> Response:
    """The exact call, where each argument came from, and the evidence upstream."""
    return json_response(await approvals.describe(service, caller, id))


@routes.post("/requests/{id}/approve", response_model=responses.Run)
async def approve(service: Served, caller: Who, id: str, body: Approval | None = None) -> Response:
    return json_response(
        await approvals.answer(
            service, caller, [id, *(body.also if body else ())], "approve", edits=body and body.edits
        )
    )


@routes.post("/requests/{id}/reject", response_model=responses.Run)
async def reject(service: Served, caller: Who, id: str, body: Rejection | None = None) -> Response:
    return json_response(
        await approvals.answer(
            service, caller, [id, *(body.also if body else ())], "reject", comment=body and body.comment
        )
    )


@routes.post("/requests/{id}/answer", response_model=responses.Run)
async def answer(service: Served, caller: Who, id: str, body: Answer) -> Response:
    return json_response(await approvals.answer(service, caller, [id], "answer", text=body.answer))


@routes.post("/requests/{id}/resolve", response_model=responses.Run)
async def resolve(service: Served, caller: Who, id: str, body: Resolution) -> Response:
    """Say whether a call whose outcome is unknown took effect."""
    return json_response(
        await approvals.answer(service, caller, [id], "resolve", happened=body.happened, result=body.result)
    )


@routes.post("/requests/{id}/lift", response_model=responses.Run)
async def lift(service: Served, caller: Who, id: str) -> Response:
    """Take back a rejection in a conversation. If the call is asked for again, so is its approval."""
    return json_response(await approvals.lift(service, caller, id))
