"""Slack's callbacks. They are outside /v1, since they carry Slack's signature and no token."""

import asyncio

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

from planrail.server.errors import ApiError
from planrail.server.middleware import BODY_SECONDS

_MOST_BYTES = 256_000  # a callback holds the whole message, percent-encoded

routes = APIRouter()


@routes.post("/slack/actions", include_in_schema=False)
async def slack_action(request: Request) -> Response:
    """Slack waits only 3 s, so the work is done after the reply."""
    if (callbacks := request.scope["planrail.slack"]) is None:
        raise ApiError(404, "Slack is not configured.")
    action = callbacks.admit(await _body(request), request.headers)
    return Response(background=action and BackgroundTask(callbacks.act, action))


async def _body(request: Request) -> bytes:
    body, closing = bytearray(), {"Connection": "close"}
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > _MOST_BYTES:
                    raise ApiError(413, f"The body is larger than {_MOST_BYTES:,} bytes.", headers=closing)
    except TimeoutError:
        raise ApiError(408, f"The body took over {BODY_SECONDS} s.", headers=closing) from None
    except ClientDisconnect:
        raise ApiError(400, "The body broke off.") from None
    return bytes(body)
