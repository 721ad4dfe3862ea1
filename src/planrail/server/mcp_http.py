"""The MCP proxy over streamable HTTP, at /v1/mcp, behind the same tokens and limits as the service's other routes."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from typing import Any

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.routing import Route

from planrail.runtime.conversations.conversation import Conversation, default_of_proxy
from planrail.server import conversations
from planrail.server.auth.permissions import READ, START, Caller
from planrail.server.mcp_proxy import create_proxy, in_the_console
from planrail.server.service import Service
from planrail.tools.context import Principal

PATH = "/v1/mcp"
CONVERSATION_HEADER = "planrail-conversation"


class _HttpClient:
    """Each request is its own token's, whichever session it names."""

    def __init__(self, service: Service, conversation: str | None, console: str | None) -> None:
        self._service, self._conversation, self._console = service, conversation, console

    def _caller(self, context: Any) -> Caller:
        caller: Caller = context.request.scope["planrail.caller"]
        return caller

    def principal(self, context: Any) -> Principal:
        self._caller(context).require(READ, START)
        return self._caller(context).principal

    def conversation(self, context: Any) -> AbstractContextManager[Conversation]:
        """With --conversation, a client cannot leave its history behind by naming another."""
        caller = self._caller(context)
        id = (
            self._conversation
            or context.request.headers.get(CONVERSATION_HEADER)
            or default_of_proxy(caller.principal.name)
        )
        return conversations.opened(self._service, caller, id)

    def where_to_answer(self, context: Any, request: str, is_approval: bool) -> str:
        return in_the_console(self._console or str(context.request.base_url), request)


@contextlib.asynccontextmanager
async def proxy_in(app: FastAPI, conversation: str | None, wait: float, console: str | None) -> AsyncIterator[None]:
    """Enter it once the app has started."""
    service: Service = app.state.service
    proxy = create_proxy(service.coordinator.conversations, _HttpClient(service, conversation, console), wait)
    sessions = StreamableHTTPSessionManager(proxy)
    app.router.routes.append(Route(PATH, StreamableHTTPASGIApp(sessions)))
    async with sessions.run():
        yield
