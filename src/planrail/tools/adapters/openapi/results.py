"""Makes a call's result from its replies: the whole of a list that comes in pages, or a reply with its headers."""

import logging
import re
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import httpx2

from planrail import values
from planrail.errors import RetryableError, ToolFailed
from planrail.tools.adapters.openapi.requests import HttpRequest, Operation
from planrail.tools.adapters.openapi.sending import Reply, new_client, require_same_host, send
from planrail.tools.context import StepContext
from planrail.tools.schemas import Schema

_GONE = (404, 410)
_PAGING = re.compile(
    r"(per)?page(size|len|number|token|limit|offset|cursor)?|limit|offset|cursor|top|skip|count|first|last|"
    r"max(results|items)|n"
)

_MAX_REMEMBERED = 10_000
_refused_deletes: OrderedDict[str, int] = OrderedDict()  # by idempotency key, the attempts so far if none took effect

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
        reply = await (_delete(client, message, context) if operation.method == "DELETE" else send(client, message))
        if with_headers:
            return _with_headers(reply)
        if reply.status in _GONE:
            return _empty(Schema.of(returns))
        if "next" in reply.links:
            if operation.method == "GET" and _items(reply.body) is not None and not _names_a_page(message, reply):
                return await _whole_list(client, operation, message, reply, max_pages)
            logger.warning(f'Step "{context.step}" got one page from {context.tool}, and there are more.')
    if reply.body is None and reply.location and "object" in Schema.of(returns).types:
        return {"location": reply.location}
    return reply.body


async def _delete(client: httpx2.AsyncClient, message: HttpRequest, context: StepContext) -> Reply:
    """Finding it gone is success if an earlier attempt may have deleted it, as any made by another process may."""
    key = context.idempotency_key
    may_have_acted = _refused_deletes.pop(key, 0) < context.attempt - 1
    try:
        return await send(client, message, _GONE if may_have_acted else ())
    except (ToolFailed, RetryableError):
        if not may_have_acted:
            _refused_deletes[key] = context.attempt
            if len(_refused_deletes) > _MAX_REMEMBERED:
                _refused_deletes.popitem(last=False)
        raise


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
        _PAGING.fullmatch(re.sub(r"[\W_]", "", name.lower()))
        or (name in following and following.get_list(name) != asked.get_list(name))
        for name in asked
    )


def _next_url(reply: Reply) -> httpx2.URL:
    try:
        return httpx2.URL(reply.links["next"])
    except httpx2.InvalidURL:
        raise ToolFailed("The list has more pages, and the link to the next is not an address.") from None


def _items(body: Any) -> list[Any] | None:
    """The body, if it is a list, or else the only list among its fields."""
    lists = [it for it in (body.values() if isinstance(body, dict) else [body]) if isinstance(it, list)]
    return lists[0] if len(lists) == 1 else None


async def _whole_list(
    client: httpx2.AsyncClient, operation: Operation, message: HttpRequest, reply: Reply, max_pages: int
) -> Any:
    """Gives the last page, whose other fields say that nothing follows, with the items of all."""
    keys = {it.name: secret for it, secret in operation.credentials.items() if it.place == "query"}
    body, earlier, size, pages = reply.body, list[Any](), reply.size, 1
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
        if _items(reply.body) is None or type(reply.body) is not type(body):
            raise ToolFailed(f"Page {pages} of the list is not shaped like the first.")
        earlier += _items(body) or ()
        body = reply.body
    items = _items(body)
    assert items is not None
    items[:0] = earlier
    return body
