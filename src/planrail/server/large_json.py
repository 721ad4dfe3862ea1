"""Writes and sends large JSON in pieces. One call of the encoder, which is C, would keep the GIL until it was done."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from planrail.values import dumps

PIECE = 100_000  # characters, roughly
_ITEM = 20  # what anything but text counts as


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
    if _size(value, PIECE) <= PIECE:
        yield dumps(value)
    elif isinstance(value, str):
        yield '"'
        yield from (dumps(value[start : start + PIECE])[1:-1] for start in range(0, len(value), PIECE))
        yield '"'
    else:
        is_object = isinstance(value, dict)
        yield "{" if is_object else "["
        for number, (group, is_large) in enumerate(_groups(value.items() if is_object else value)):
            if number:
                yield ","
            if not is_large:
                yield dumps(dict(group) if is_object else group)[1:-1]
            elif is_object:
                yield dumps({group[0][0]: 0})[1:-2]
                yield from pieces(group[0][1])
            else:
                yield from pieces(group[0])
        yield "}" if is_object else "]"


def _groups(items: Any) -> Iterator[tuple[list[Any], bool]]:
    """Neighbours that fit in a piece together, and by itself each item that does not fit in one."""
    group: list[Any] = []
    total = 0
    for item in items:
        size = _size(item, PIECE)
        if group and total + size > PIECE:
            yield group, total > PIECE
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group, total > PIECE


def _size(value: Any, most: int) -> int:
    """An estimate, which stops counting once it is past `most`."""
    if isinstance(value, str):
        return len(value) + 3
    if not isinstance(value, (dict, list, tuple)):
        return _ITEM
    size = _ITEM * (len(value) + 1)
    for item in value.values() if isinstance(value, dict) else value:
        if size > most:
            break
        if type(item) is str:
            size += len(item)
        elif not (item is None or type(item) is int):
            size += _size(item, most - size)
    return size
