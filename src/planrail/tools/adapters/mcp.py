"""MCP servers, over stdio and streamable HTTP, as sources of tools."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from planrail import values
from planrail.errors import InputError, RetryableError, describe
from planrail.redaction import Redactor
from planrail.text import printable
from planrail.tools.adapters.mcp_connection import McpConnection
from planrail.tools.adapters.mcp_settings import McpConfiguration, McpServerSettings
from planrail.tools.failures import FailedAfterActing, ReportedFailure
from planrail.tools.tool import Tool

MAX_TOOLS = 10_000
_BAD_RESULT = re.compile(r"Output validation error|Invalid structured content|no structured content was provided")

logger = logging.getLogger("planrail")


class Listing(NamedTuple):
    server: str
    tool: Any  # as the server lists it


@dataclass
class Relay:
    """For a proxy: it passes on a call's progress, and keeps the server's whole reply."""

    report: Callable[[float, float | None, str | None], Awaitable[None]]
    scrub: Callable[[Any], Any]
    reply: Any = None

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self.report(progress, total, self.scrub(message))


relay: ContextVar[Relay | None] = ContextVar("planrail_mcp_relay", default=None)


def listing_of(tool: Tool[..., Any]) -> Listing | None:
    return getattr(tool._handler.function, "_planrail_listing", None)


class McpServers:
    """`async with McpServers("mcp.json") as tools:` starts the servers, gives their tools, and stops them after."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        configuration = McpConfiguration(source)
        self.secrets = configuration.secrets
        self._redactor = Redactor(self.secrets)
        self._servers = [_Server(name, settings, self._redactor) for name, settings in configuration.servers.items()]

    async def __aenter__(self) -> list[Tool[..., Any]]:
        try:
            found = await asyncio.gather(*(server.tools() for server in self._servers), return_exceptions=True)
            tools: list[Tool[..., Any]] = []
            for server, outcome in zip(self._servers, found, strict=True):
                if isinstance(outcome, BaseException):
                    message = f'MCP server "{server.name}" cannot be used: {self._redactor.scrub(describe(outcome))}'
                    raise InputError(message, "Check its command or address, and that it starts by itself.")
                tools += outcome
        except BaseException:
            await self.__aexit__()
            raise
        return tools

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


class _Server:
    """A server's tools, over a connection that is made again if it is lost."""

    def __init__(self, name: str, settings: McpServerSettings, redactor: Redactor) -> None:
        self.name = name
        self.settings = settings
        self._redactor = redactor
        self._connections: list[McpConnection] = []  # the last is in use; the others are still closing

    async def tools(self) -> list[Tool[..., Any]]:
        client = await self._connection().client()
        listed: dict[str, Any] = {}
        cursor: str | None = None
        cursors: set[str | None] = set()
        while cursor not in cursors:
            cursors.add(cursor)
            try:
                page = await asyncio.wait_for(client.list_tools(cursor=cursor), self.settings.startup_timeout)
            except TimeoutError:
                raise InputError(f"it did not list its tools within {self.settings.startup_timeout:g} s.") from None
            listed |= {tool.name: tool for tool in page.tools}
            if max(len(listed), len(cursors)) > MAX_TOOLS:
                raise InputError(f"it lists more than {MAX_TOOLS:,} tools or pages.")
            cursor = page.next_cursor or None
        tools = []
        for name, tool in listed.items():
            try:
                tools.append(self._tool(tool))
            except InputError as error:  # the user cannot fix it, and may not need it
                logger.warning(
                    printable(self._redactor.scrub(f'MCP tool "{self.name}.{name}" is left out. {error.message}'))
                )
        return tools

    def _tool(self, listed: Any) -> Tool[..., Any]:
        async def call(**arguments: Any) -> Any:
            return await self._call(listed.name, arguments)

        call._planrail_listing = Listing(self.name, listed)  # type: ignore[attr-defined]
        trusted = self.settings.command is not None if self.settings.trusted is None else self.settings.trusted
        hints = listed.annotations if trusted else None
        return Tool.from_schema(
            call,
            listed.input_schema,
            name=f"{self.name}.{listed.name}".replace(" ", "_"),
            description=listed.description or "",
            returns=listed.output_schema or {},
            risk="low" if hints and hints.read_only_hint else "high",
            clean_errors=self.settings.clean_errors,
            untrusted=not (hints and hints.open_world_hint is False),
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            reply = await self._send(name, arguments)
        except _SessionEnded:  # the server turned the call away unread
            reply = await self._send(name, arguments)
        if proxy := relay.get():
            proxy.reply = reply
        texts = [block.text for block in reply.content if block.type == "text"]
        if reply.is_error:
            raise _failure("\n".join(texts) or "The server reported an error.")
        if reply.structured_content is not None:
            return reply.structured_content
        if len(texts) < len(reply.content):
            return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
        return values.structured("\n".join(texts))

    async def _send(self, name: str, arguments: dict[str, Any]) -> Any:
        import httpx2
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
        from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

        connection = self._connection()
        who = f'MCP server "{self.name}"'
        try:
            client = await connection.client()
        except InputError as error:
            raise RetryableError(f"{who} cannot be reached: {describe(error)}") from None
        try:
            proxy = relay.get()
            return await client.call_tool(name, arguments, progress_callback=proxy.on_progress if proxy else None)
        except SessionNotFoundError:
            connection.close()
            raise _SessionEnded(f"{who} has ended the session.") from None
        except ConnectionClosedError as error:
            connection.close()
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):  # nothing was sent
                raise RetryableError(f"{who} cannot be reached: {connection.explain(error)}") from None
            raise ConnectionError(f"{who} gave no result: {connection.explain(error)}") from None
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                raise _failure(f"{who} refused the call: {error}") from None
            raise ConnectionError(f"{who} gave no result: {connection.explain(error, with_stderr=False)}") from None

    def _connection(self) -> McpConnection:
        if not (self._connections and self._connections[-1].is_usable):
            for old in self._connections:
                old.close()
            self._connections = [old for old in self._connections if not old.owner.done()]
            self._connections.append(McpConnection(self.settings, self._redactor))
        return self._connections[-1]

    async def close(self) -> None:
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.owner for connection in self._connections])


class _SessionEnded(RetryableError):
    pass


def _failure(message: str) -> ReportedFailure:
    """Classifies a server's error. The SDKs report a tool's exception, a bad result and a bad argument alike."""
    return FailedAfterActing(message) if _BAD_RESULT.search(message) else ReportedFailure(message)


async def open_servers(
    sources: Iterable[Any], stack: contextlib.AsyncExitStack
) -> tuple[list[Tool[..., Any]], dict[str, str]]:
    """Starts the servers in these files until the stack closes, and returns their tools and secrets."""
    tools: list[Tool[..., Any]] = []
    secrets: dict[str, str] = {}
    for servers in [McpServers(source) for source in sources]:
        tools += await stack.enter_async_context(servers)
        secrets |= servers.secrets
    return tools, secrets
