"""The reply of a route that streams server-sent events."""

from collections.abc import AsyncIterator

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from planrail.server.event_stream import Streams


class _EventStream(StreamingResponse):
    """It counts as open from before its first byte until its last, however it ends."""

    media_type = "text/event-stream"
    streams: Streams

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.streams.enter(key := scope["planrail.caller"].key)
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.streams.leave(key)


_EVENT = {"type": "object", "properties": {name: {"type": "string"} for name in ("id", "event", "data")}}

EVENT_STREAM = {"text/event-stream": {"schema": _EVENT}}


def event_stream(request: Request, events: AsyncIterator[str]) -> Response:
    response = _EventStream(events, headers={"X-Accel-Buffering": "no"})
    response.streams = request.app.state.streams
    return response
