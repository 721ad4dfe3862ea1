"""What every request passes first: the token, the rate and the body's size. A refusal reads no more than it must."""

import asyncio
import time
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from planrail import values
from planrail.errors import PlanrailError
from planrail.project.server_settings import Limits
from planrail.server.auth.authenticate import Identities
from planrail.server.errors import ApiError, as_api_error

BODY_SECONDS = 10
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(values.dumps(value).encode(errors="replace"), status, headers, "application/json")


def refuse(error: PlanrailError) -> Response:
    refusal = as_api_error(error)
    return json_response(refusal.to_dict(), refusal.status, refusal.headers)


def _route_path(scope: Scope) -> str:
    """The path as the router matches it: without the prefix under which the app is mounted."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


class _Rates:
    """A bucket for each caller, which holds two seconds' worth."""

    def __init__(self, per_second: int, hint: str) -> None:
        self._rate, self._hint = per_second, hint
        self._full_at: dict[tuple[str, str], float] = {}

    def take(self, key: tuple[str, str]) -> None:
        now = time.monotonic()
        if (full_at := max(self._full_at.get(key, 0), now) + 1 / self._rate) > now + 2.001:
            raise ApiError(429, f"More than {self._rate} requests a second.", self._hint)
        if key not in self._full_at and len(self._full_at) >= 10_000:
            self._full_at = {other: at for other, at in self._full_at.items() if at > now}
        self._full_at[key] = full_at


class AuthAndLimitsMiddleware:
    def __init__(self, app: ASGIApp, identities: Identities, limits: Limits) -> None:
        self._app, self._identities, self._limits = app, identities, limits
        self._rates = _Rates(limits.requests_per_second, "Slow down, or follow the run's events.")
        # Anyone may try to sign in, and each try is passed on to the provider.
        self._sign_in_rates = _Rates(max(1, limits.requests_per_second // 10), "Try again in a moment.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        is_api = _route_path(scope).startswith(("/v1/", "/sign-in/"))

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = (b"cache-control", b"no-store" if is_api else b"no-cache")
                message["headers"] = [*message["headers"], *_HEADERS, caching]
            await send(message)

        try:
            receive = await self._admit(scope, receive) if is_api else receive
        except PlanrailError as error:
            await refuse(error)(scope, receive, send_guarded)
        else:
            await self._app(scope, receive, send_guarded)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers = Headers(scope=scope)
        if _route_path(scope).startswith("/sign-in/"):
            self._sign_in_rates.take(("", (scope.get("client") or [""])[0]))
        else:
            caller = scope["planrail.caller"] = await self._identities.identify(headers.get("authorization", ""))
            self._rates.take(caller.key)
        if headers.get("sec-fetch-site") == "cross-site":
            raise ApiError(403, "Another site's page made this request.")
        body = await self._body(headers, receive)
        if body:  # a body is JSON whatever it is labelled, as with curl -d
            others = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    async def _body(self, headers: Headers, receive: Receive) -> bytes:
        most, body = self._limits.body_bytes, bytearray()
        too_large = ApiError(413, f"The body is larger than {most:,} bytes.", headers={"Connection": "close"})
        if int(headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(BODY_SECONDS):
                has_more = True
                while has_more:
                    if (message := await receive())["type"] != "http.request":
                        raise ApiError(400, "The body broke off.")
                    body += message.get("body", b"")
                    has_more = message.get("more_body", False)
                    if len(body) > most:
                        raise too_large
            if body:  # strictly: a repeated key could be read one way here and another way by a proxy
                values.dumps(values.loads(body.decode("utf-8-sig"))).encode()
        except TimeoutError:
            raise ApiError(408, f"The body took over {BODY_SECONDS} s.", headers={"Connection": "close"}) from None
        except UnicodeError:
            raise ApiError(400, "The body is not valid Unicode in UTF-8.") from None
        except ValueError as error:
            raise ApiError(400, f"The body is not JSON: {error}.") from None
        return bytes(body)
