"""Signing in with an identity provider. These routes are the console's own, and need no token."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from planrail.server.auth.attempts import Attempt, Purpose, refused
from planrail.server.errors import ApiError
from planrail.server.middleware import json_response
from planrail.server.routes.common import Served
from planrail.server.service import Service

routes = APIRouter(include_in_schema=False)
_CALLBACK = "/signed-in"


class Start(BaseModel):
    purpose: Purpose = "enter"


class Finish(BaseModel):
    verifier: str
    state: str
    code: str = Field(min_length=1)


def _provider(request: Request) -> Any:
    if not (provider := request.app.state.identities.provider):
        raise ApiError(404, "This service has no identity provider.", "Sign in with a token.")
    return provider


def _redirect_uri(request: Request, service: Service) -> str:
    """A forged Host header gains nothing: the provider sends people only to the addresses registered with it."""
    console = service.settings.public_url or request.url.replace(path=request.scope.get("root_path", ""), query="")
    return str(console).rstrip("/") + _CALLBACK


@routes.get("/sign-in")
async def ways_to_sign_in(service: Served) -> Response:
    return json_response({"provider": service.settings.oidc and service.settings.oidc.label})


@routes.post("/sign-in/start")
async def start_sign_in(request: Request, service: Served, body: Start) -> Response:
    attempt, back = Attempt.begin(body.purpose), _redirect_uri(request, service)
    url = await _provider(request).address(attempt, back)
    return json_response({"url": url, "redirect_uri": back, "state": attempt.state, "verifier": attempt.verifier})


@routes.get(_CALLBACK)
async def callback_page() -> Response:
    return FileResponse(Path(__file__).parents[1] / "console/callback.html")


@routes.post("/sign-in/finish")
async def finish_sign_in(request: Request, service: Served, body: Finish) -> Response:
    provider, attempt = _provider(request), Attempt.resume(body.verifier, body.state)
    caller = await provider.caller(attempt, body.code, _redirect_uri(request, service))
    # Only now, so that nobody whom the provider does not know can write to the store.
    if not service.journal.nonces.use(f"oidc:{attempt.nonce}", attempt.expires + 60):
        raise refused("This sign-in has been used already.")
    secret, expires = request.app.state.identities.open_session(caller)
    return json_response({"token": secret, "expires": expires}, 201)
