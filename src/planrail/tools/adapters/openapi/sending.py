"""Sends a request, and says truthfully whether it may have taken effect."""

import base64
import contextlib
from typing import Any

import httpx2

from planrail import values
from planrail.errors import RetryableError, ToolFailed, describe
from planrail.text import shorten
from planrail.tools.adapters.openapi.requests import HttpRequest

_MAX_REDIRECTS = 5
_LONGEST_WAIT = 300
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


async def send(message: HttpRequest) -> Any:
    """Sends the request. An error other than ToolFailed or RetryableError leaves a write's outcome unknown."""
    url = first = httpx2.URL(message.url)
    async with httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=10), follow_redirects=False) as client:
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                async with client.stream(message.method, url, headers=message.headers, content=message.body) as reply:
                    if not reply.has_redirect_location:
                        return _result(reply, await _content(reply))
            except _UNSENT as error:
                raise RetryableError(f"{first.host} cannot be reached: {describe(error)}") from None
            except httpx2.HTTPError as error:
                raise ConnectionError(f"{first.host} gave no whole reply: {describe(error)}") from None
            url = url.join(reply.headers["location"])
            if reply.status_code not in (307, 308) and message.method not in ("GET", "HEAD"):
                raise ConnectionError(f"HTTP {reply.status_code} does not say whether the call took effect.")
            if (url.scheme, url.netloc) != (first.scheme, first.netloc):
                raise ToolFailed(
                    f"A redirect to {url.scheme}://{url.netloc.decode()} was not followed: it is another host."
                )
    raise ToolFailed(f"It was redirected more than {_MAX_REDIRECTS} times.")


async def _content(reply: httpx2.Response) -> bytes:
    content = bytearray()
    async for chunk in reply.aiter_bytes():
        content += chunk
        if len(content) > values.MAX_VALUE_BYTES:
            raise ConnectionError(f"The reply is larger than {values.MAX_VALUE_BYTES:,} bytes.")
    return bytes(content)


def _result(reply: httpx2.Response, content: bytes) -> Any:
    status = reply.status_code
    encoding = reply.encoding or "utf-8"
    if not reply.is_success:
        body_text = shorten(" ".join(content[:10_000].decode(encoding, "replace").split()), 500)
        kind = RetryableError if status in (408, 429) else ToolFailed if reply.is_client_error else ConnectionError
        error = kind(f"HTTP {status}: {body_text or reply.reason_phrase}")
        if isinstance(error, RetryableError) and (after := reply.headers.get("retry-after", "")).isdecimal():
            error._after = min(float(after), _LONGEST_WAIT)
        raise error
    media_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        return {"media_type": media_type, "base64": base64.b64encode(content).decode()}
    if media_type.endswith("json"):
        with contextlib.suppress(ValueError):
            return values.loads(text)
    return text or None
