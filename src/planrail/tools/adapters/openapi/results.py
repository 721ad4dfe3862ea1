"""Makes a call's result from its replies: the whole of a list that comes in pages, or a reply with its headers."""

import logging
import re
from dataclasses import replace
from typing import Any

import httpx2

from planrail import values
from planrail.errors import ToolFailed
from planrail.tools.adapters.openapi.requests import HttpRequest, Operation
from planrail.tools.adapters.openapi.sending import Reply, new_client, require_same_host, send
from planrail.tools.context import StepContext
from planrail.tools.schemas import Schema

_GONE = (404, 410)
_PAGING = re.compile(r"(per)?page(size|len|number|token|limit|offset|cursor)?|limit|offset|cursor|max(results|items)")
_PAGING_IF_A_NUMBER = ("top", "skip", "count", "first", "last", "n")

logger = logging.getLogger("planrail")


async def call(
    operation: Operation,
    arguments: dict[str, Any],
    context: StepContext,
    *,
    returns: dict[str, Any],
    max_pages: int,
    with_headers: bool,
) -> Any:
    message = operation.message(arguments, context.idempotency_key)
    async with new_client() as client:
        is_done_if_gone = operation.method == "DELETE" and context._may_have_acted
        reply = await send(client, message, _GONE if is_done_if_gone else ())
        if with_headers:
            return _with_headers(reply)
        if reply.status in _GONE:
            return _empty(Schema.of(returns))
        if "next" in reply.links:
            if operation.method == "GET" and not _names_a_page(message, reply):
                return await _whole_list(client, operation, message, reply, max_pages)
            logger.warning(f'Step "{context.step}" got one page from {context.tool}, and there are more.')
    if reply.body is None and reply.location and "object" in Schema.of(returns).types:
        return {"location": reply.location}
    return reply.body


def _with_headers(reply: Reply) -> dict[str, Any]:
    return {
        "status": reply.status,
        "headers": {name: value for name, value in reply.headers.items() if name != "set-cookie"},
        "location": reply.location,
        "next": reply.links.get("next"),
        "body": None if reply.status in _GONE else reply.body,
    }


def _empty(returns: Schema) -> Any:
    """Stands for the reply that was lost. Any field of a reply may be absent."""
    choices: dict[str, Any] = {"null": None, "object": {}, "array": [], "string": ""}
    return next((value for kind, value in choices.items() if kind in returns.types), None)


def _names_a_page(message: HttpRequest, reply: Reply) -> bool:
    """Whether the caller chose the size or the place of the page. A plan that asks for five must not get fifty."""
    asked, following = httpx2.URL(message.url).params, _next_url(reply).params
    return any(
        _PAGING.fullmatch(plain := re.sub(r"[\W_]", "", name.lower()))
        or (plain in _PAGING_IF_A_NUMBER and asked[name].isdecimal())
        or (name in following and following.get_list(name) != asked.get_list(name))
        for name in asked
    )


def _next_url(reply: Reply) -> httpx2.URL:
    try:
        return httpx2.URL(reply.links["next"])
    except httpx2.InvalidURL:
        raise ToolFailed("The list has more pages, and the link to the next is not an address.") from None


def _list_field(body: Any) -> str | None:
    """The field that holds the items, or None if the body is itself the list."""
    if isinstance(body, list):
        return None
    lists: list[str] = [name for name, it in body.items() if isinstance(it, list)] if isinstance(body, dict) else []
    if len(found := [name for name in lists if body[name]] or lists) != 1:
        raise ToolFailed(
            "The reply has more pages, and it is not clear how to join them. "
            "Ask for a page by its number or size, or list the operation under the API's with_headers."
        )
    return found[0]


def _items(body: Any, field: str | None) -> list[Any] | None:
    found = body if field is None else body.get(field) if isinstance(body, dict) else None
    return found if isinstance(found, list) else None


async def _whole_list(
    client: httpx2.AsyncClient, operation: Operation, message: HttpRequest, reply: Reply, max_pages: int
) -> Any:
    """Gives the last page, whose other fields say that nothing follows, with the items of all."""
    keys = {it.name: secret for it, secret in operation.credentials.items() if it.place == "query"}
    body, earlier, size, pages = reply.body, list[Any](), reply.size, 1
    field = _list_field(body)
    while "next" in reply.links:
        if pages >= max_pages or size > values.MAX_VALUE_BYTES:
            raise ToolFailed(
                f"The list goes on after {pages} page{'s' * (pages > 1)}. "
                "Narrow it, ask for a page by its number or size, or raise the API's max_pages."
            )
        url = _next_url(reply)
        require_same_host(url, httpx2.URL(message.url), "The link to the next page")
        if missing := {name: secret for name, secret in keys.items() if name not in url.params}:
            url = url.copy_merge_params(missing)
        reply = await send(client, replace(message, url=str(url)))
        size, pages = size + reply.size, pages + 1
        if reply.body is None:
            continue
        if _items(reply.body, field) is None:
            raise ToolFailed(f"Page {pages} of the list is not shaped like the first.")
        earlier += _items(body, field) or ()
        body = reply.body
    items = _items(body, field)
    assert items is not None
    items[:0] = earlier
    return body
