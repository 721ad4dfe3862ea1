"""Writes and sends large JSON in pieces. One call of the encoder, which is C, would keep the GIL until it was done."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Any

from starlette.responses import Response, StreamingResponse

from planrail.values import dumps

PIECE = 100_000  # characters, roughly
_ITEM = 20  # what an item counts as, besides any text in it
_Groups = dict[int, list[int]]  # by the id of each large list or object: how many items go in each of its pieces


def large_json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """The same reply as `json_response`. Call it in a thread."""
    chunks = [bytearray()]
    for piece in pieces(value):
        if len(chunks[-1]) >= PIECE:
            chunks.append(bytearray())
        chunks[-1] += piece.encode(errors="replace")
    headers = {**(headers or {}), "Content-Length": str(sum(map(len, chunks)))}
    return StreamingResponse(_one_by_one(chunks), status, headers, "application/json")


async def _one_by_one(chunks: list[bytearray]) -> AsyncIterator[bytes]:
    chunks.reverse()
    while chunks:
        yield bytes(chunks.pop())
        await asyncio.sleep(0)  # sending to a quick reader never waits


def pieces(value: Any) -> Iterator[str]:
    """Joined, they equal `dumps(value)`."""
    groups: _Groups = {}
    _divide(outer := [value], groups)
    groups.pop(id(outer), None)  # another object may get its id
    return _pieces(value, groups)


def _divide(container: Any, groups: _Groups) -> int:
    """Returns its estimated size. An item that is larger than a piece gets a group to itself."""
    lengths, length, size, total = [], 0, 0, 0
    for item in container.values() if type(container) is dict else container:
        more = _ITEM
        if (kind := type(item)) is str:
            more += len(item)
        elif kind is dict or kind is list or kind is tuple:
            more += _divide(item, groups)
        if size + more > PIECE and length:
            lengths.append(length)
            length, size, total = 0, 0, total + size
        length += 1
        size += more
    if total + size > PIECE:
        groups[id(container)] = [*lengths, length]
    return total + size


def _pieces(value: Any, groups: _Groups) -> Iterator[str]:
    if type(value) is str and len(value) > PIECE:
        yield '"'
        yield from (dumps(value[start : start + PIECE])[1:-1] for start in range(0, len(value), PIECE))
        yield '"'
    elif id(value) not in groups:
        yield dumps(value)
    else:
        is_object = type(value) is dict
        items = iter(value.items() if is_object else value)
        for number, length in enumerate(groups[id(value)]):
            yield "," if number else "{" if is_object else "["
            group = list(islice(items, length))
            if length > 1:
                yield dumps(dict(group) if is_object else group)[1:-1]
            elif is_object:
                yield dumps({group[0][0]: 0})[1:-2]
                yield from _pieces(group[0][1], groups)
            else:
                yield from _pieces(group[0], groups)
        yield "}" if is_object else "]"
