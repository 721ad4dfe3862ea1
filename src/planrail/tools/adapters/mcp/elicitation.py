"""A server may want a person to visit an address. It is shown, and never opened."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from planrail.text import printable, shorten

logger = logging.getLogger("planrail")


def to_visit(requests: Iterable[Any]) -> str:
    """Words the URL requests among these, which are as the server sent them. Empty if there is none."""
    return " ".join(
        printable(f"A person must first visit {request['url']} ({shorten(str(request.get('message', '')), 300)}).")
        for request in requests
        if isinstance(request, dict) and isinstance(request.get("url"), str)
    )


class Visits:
    """Answers the requests that a server makes in the middle of a call."""

    def __init__(self, server: str, scrub: Callable[[Any], Any]) -> None:
        self._server, self._scrub = server, scrub
        self._calls: dict[object, list[str]] = {}

    @contextlib.contextmanager
    def during_call(self) -> Iterator[list[str]]:
        self._calls[call := object()] = []
        try:
            yield self._calls[call]
        finally:
            del self._calls[call]

    async def on_request(self, context: Any, params: Any) -> Any:
        from mcp.types import URL_ELICITATION_REQUIRED, ElicitResult, ErrorData
        from mcp_types.version import MODERN_PROTOCOL_VERSIONS

        if context.session.protocol_version in MODERN_PROTOCOL_VERSIONS:
            # The request came as the call's reply. The SDK raises this error in that call, and sends nothing more.
            return ErrorData(code=URL_ELICITATION_REQUIRED, message="", data={"elicitations": [params.model_dump()]})
        text = self._scrub(to_visit([params.model_dump()]))
        logger.warning(printable(f'MCP server "{self._server}": {text}'))
        if len(self._calls) == 1:  # the request does not say which call it is for
            next(iter(self._calls.values())).append(text)
        return ElicitResult(action="cancel")  # nobody has agreed to open it
