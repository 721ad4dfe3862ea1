"""Who the caller is, sessions, and a tenant's tokens."""

from fastapi import Request, Response

from planrail.server.auth.permissions import ADMIN, PERMISSIONS, new_token
from planrail.server.errors import ApiError, not_found
from planrail.server.middleware import json_response
from planrail.server.routes.common import Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.schemas.requests import NewToken

routes = router("access")


@routes.get("/me", response_model=responses.Identity)
async def who_am_i(service: Served, caller: Who) -> Response:
    """With the permissions that others imply written out."""
    permissions = dict.fromkeys([*caller.principal.permissions, *filter(caller.may, PERMISSIONS)])
    return json_response(
        caller.principal.to_dict()
        | {"permissions": list(permissions), "has_model": service.coordinator.bundles.has_model}
    )


@routes.post("/sessions", response_model=responses.Session, status_code=201)
async def sign_in(request: Request, caller: Who) -> Response:
    """Exchange a token for a short-lived one that records when you signed in."""
    secret, expires = request.app.state.identities.open_session(caller)
    return json_response({"token": secret, "expires": expires}, 201)


@routes.delete("/sessions/current", status_code=204)
async def sign_out(service: Served, caller: Who) -> Response:
    if caller.session is None:
        raise ApiError(409, "This token is not a session's.")
    service.journal.tokens.revoke(caller.session)
    return Response(status_code=204)


@routes.get("/tokens", response_model=responses.Page[responses.Token])
async def list_tokens(service: Served, caller: Who) -> Response:
    caller.require(ADMIN)
    return json_response(page([token.to_dict() for token in service.journal.tokens.named(caller.tenant)], None))


@routes.post("/tokens", response_model=responses.IssuedToken, status_code=201)
async def create_token(service: Served, caller: Who, body: NewToken) -> Response:
    """In the caller's own tenant. The token is shown this once."""
    caller.require(ADMIN)
    token = new_token(body.name, caller.tenant, body.permissions, body.roles, body.days, caller.principal.name)
    return json_response(token.to_dict() | {"token": service.journal.tokens.issue(token)}, 201)


@routes.delete("/tokens/{id}", status_code=204)
async def revoke_token(service: Served, caller: Who, id: str) -> Response:
    """Its sessions and event streams end with it."""
    caller.require(ADMIN)
    if not service.journal.tokens.revoke(id, caller.tenant):
        raise not_found("token", id)
    return Response(status_code=204)
