"""Sends a request, and says truthfully whether it may have taken effect."""

import base64
import contextlib
import re
from dataclasses import dataclass
from typing import Any

import httpx2

from planrail import values
from planrail.errors import RetryableError, ToolFailed, describe
from planrail.text import shorten
from planrail.tools.adapters.openapi.requests import HttpRequest
from planrail.tools.adapters.retry_after import retry_after

_MAX_REDIRECTS = 5
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_LINK = re.compile(r'<([^<>]*)>((?:"[^"]*"|[^",<])*)')
_LINK_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*("[^"]*"|[^\s;]*)')


class ServerError(ConnectionError):
    """The server failed, perhaps after acting."""

    _after: float | None = None


@dataclass
class Reply:
    status: int
    url: httpx2.URL
    headers: httpx2.Headers
    links: dict[str, str]  # absolute, by relation
    body: Any
    size: int

    @property
    def location(self) -> str | None:
        return _absolute(self.url, self.headers["location"]) if "location" in self.headers else None


def new_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=10), follow_redirects=False)


async def send(client: httpx2.AsyncClient, message: HttpRequest, accepted: tuple[int, ...] = ()) -> Reply:
    """Gives a 2xx or `accepted` reply. An error other than ToolFailed or RetryableError leaves the outcome unknown."""
    url = first = httpx2.URL(message.url)
    for _ in range(_MAX_REDIRECTS + 1):
        try:
            async with client.stream(message.method, url, headers=message.headers, content=message.body) as reply:
                if not reply.has_redirect_location:
                    content = await _content(reply)
                    if not (reply.is_success or reply.status_code in accepted):
                        raise _failure(reply, content)
                    body = _body(reply, content)
                    return Reply(reply.status_code, url, reply.headers, _links(reply), body, len(content))
        except _UNSENT as error:
            raise RetryableError(f"{first.host} cannot be reached: {describe(error)}") from None
        except httpx2.HTTPError as error:
            raise ConnectionError(f"{first.host} gave no whole reply: {describe(error)}") from None
        url = url.join(reply.headers["location"])
        if reply.status_code not in (307, 308) and message.method not in ("GET", "HEAD"):
            raise ConnectionError(f"HTTP {reply.status_code}, to {url}, does not say whether the call took effect.")
        require_same_host(url, first, "A redirect")
    raise ToolFailed(f"It was redirected more than {_MAX_REDIRECTS} times.")


def require_same_host(url: httpx2.URL, first: httpx2.URL, what: str) -> None:
    if (url.scheme, url.netloc) != (first.scheme, first.netloc):
        raise ToolFailed(f"{what} to {url.scheme}://{url.netloc.decode()} was not followed: it is another host.")


async def _content(reply: httpx2.Response) -> bytes:
    content = bytearray()
    async for chunk in reply.aiter_bytes():
        content += chunk
        if len(content) > values.MAX_VALUE_BYTES:
            raise ConnectionError(f"The reply is larger than {values.MAX_VALUE_BYTES:,} bytes.")
    return bytes(content)


def _failure(reply: httpx2.Response, content: bytes) -> Exception:
    status, after = reply.status_code, retry_after(reply.headers)
    text = shorten(" ".join(content[:10_000].decode(reply.encoding or "utf-8", "replace").split()), 500)
    message = f"HTTP {status}: {text or reply.reason_phrase}"
    is_passing = status in (408, 429) or (status == 403 and after is not None)  # as GitHub limits rates
    if reply.is_client_error and not is_passing:
        return ToolFailed(message)
    error = RetryableError(message) if is_passing else ServerError(message)
    error._after = after
    return error


def _links(reply: httpx2.Response) -> dict[str, str]:
    """Reads RFC 8288. The client's own reader cuts an address at a semicolon, and takes one relation to a link."""
    found: dict[str, str] = {}
    for address, parameters in _LINK.findall(reply.headers.get("link", "")):
        named = {name.lower(): value.strip('"') for name, value in reversed(_LINK_PARAMETER.findall(parameters))}
        if named.get("results") != "false":  # Sentry always links to a next page, and says so if it is empty
            for relation in named.get("rel", "").lower().split():
                found.setdefault(relation, _absolute(reply.url, address))
    return found


def _absolute(base: httpx2.URL, address: str) -> str:
    try:
        return str(base.join(address))
    except (httpx2.InvalidURL, ValueError):
        return address  # the call has succeeded all the same


def _body(reply: httpx2.Response, content: bytes) -> Any:
    media_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        text = content.decode(reply.encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError:
        return {"media_type": media_type, "base64": base64.b64encode(content).decode()}
    if media_type.endswith("json"):
        with contextlib.suppress(ValueError):
            return values.loads(text)
    return text or None
