"""Lists the tools of MCP servers, calls them, and says truthfully whether a failed call may have taken effect."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from planrail.errors import InputError, RetryableError, ToolFailed, describe
from planrail.redaction import Redactor
from planrail.text import printable
from planrail.tools.adapters.mcp.configuration import McpConfiguration, Source
from planrail.tools.adapters.mcp.connection import McpConnection
from planrail.tools.adapters.mcp.elicitation import to_visit
from planrail.tools.adapters.mcp.results import failure, result_of
from planrail.tools.adapters.mcp.settings import McpServerSettings
from planrail.tools.tool import Tool

if TYPE_CHECKING:
    from planrail.tools.adapters.mcp.credentials import Credentials

MAX_TOOLS = 10_000
_STARTED_FROM = "PLANRAIL_MCP_STARTED_FROM"  # the files whose servers led to this process, one to a line

logger = logging.getLogger("planrail")


class Listing(NamedTuple):
    server: str
    tool: Any  # as the server lists it


@dataclass
class Relay:
    """For a proxy: it passes on a call's progress, and keeps the server's whole reply."""

    report: Callable[[float, float | None, str | None], Awaitable[None]]
    scrub: Callable[[Any], Any]
    reply: dict[str, Any] | None = None


relay: ContextVar[Relay | None] = ContextVar("planrail_mcp_relay", default=None)


def listing_of(tool: Tool[..., Any]) -> Listing | None:
    return getattr(tool._handler.function, "_planrail_listing", None)


class McpServers:
    """`async with McpServers("mcp.json") as tools:` starts the servers, gives their tools, and stops them after."""

    def __init__(self, source: Source) -> None:
        configuration = McpConfiguration(source)
        self.secrets = configuration.secrets
        if configuration.file:
            _refuse_a_cycle(os.path.realpath(configuration.file), configuration.servers.values())
        redactor = Redactor(self.secrets)
        self._servers = [_Server(*entry, redactor, configuration.file) for entry in configuration.servers.items()]

    async def __aenter__(self) -> list[Tool[..., Any]]:
        try:
            found = await asyncio.gather(*(server.tools() for server in self._servers), return_exceptions=True)
            tools: list[Tool[..., Any]] = []
            for server, outcome in zip(self._servers, found, strict=True):
                if isinstance(outcome, BaseException):
                    message = f'MCP server "{server.name}" cannot be used: {server.scrub(describe(outcome))}'
                    hint = "Check its command, cwd or address, and that it starts by itself."
                    raise InputError(message, "" if isinstance(outcome, ToolFailed | RetryableError) else hint)
                tools += outcome
        except BaseException:
            await self.__aexit__()
            raise
        return tools

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


def _refuse_a_cycle(file: str, servers: Iterable[McpServerSettings]) -> None:
    """A proxy that is given its client's own file, which lists the proxy, would start itself without end."""
    earlier = os.environ.get(_STARTED_FROM, "").splitlines()
    if file in earlier:
        raise InputError(f"{file} starts a Planrail that reads the same file. List the real servers in another.")
    for settings in servers:
        settings.env[_STARTED_FROM] = "\n".join([*earlier, file])


class _Server:
    """A server's tools, over a connection that is made again if it is lost."""

    def __init__(self, name: str, settings: McpServerSettings, redactor: Redactor, file: str | None) -> None:
        self.name = name
        self.settings = settings
        self._redactor = redactor
        self._connections: list[McpConnection] = []  # the last is in use; the others are still closing
        self._credentials: Credentials | None = None
        if settings.url is not None:
            from planrail.tools.adapters.mcp import credentials

            self._credentials = credentials.Credentials(name, settings, file)

    def scrub(self, value: Any) -> Any:
        return self._redactor.scrub(self._without_tokens(value))

    def _without_tokens(self, value: Any) -> Any:
        return self._credentials.tokens.scrub(value) if self._credentials else value

    async def tools(self) -> list[Tool[..., Any]]:
        connection = self._connection()
        listing, left_out = await self._listing(await connection.client()), connection.left_out
        tools: dict[str, Tool[..., Any]] = {}
        for name, listed in listing.items():
            try:
                tool = self._tool(listed)
            except InputError as error:  # the user cannot fix it, and may not need it
                left_out[name] = error.message
            else:
                if tools.setdefault(tool.name, tool) is not tool:
                    left_out[name] = f"Another is named {tool.name}."
        for name, why in left_out.items():
            self._warn(f'MCP tool "{self.name}.{name}" is left out. {why}')
        if not (tools or left_out):
            self._warn(f"{self._who} has no tools.")
        return list(tools.values())

    def _warn(self, message: str) -> None:
        logger.warning(printable(self.scrub(message)))

    async def _listing(self, client: Any) -> dict[str, Any]:
        from mcp import MCPError
        from mcp.types import METHOD_NOT_FOUND

        listed: dict[str, Any] = {}
        cursor: str | None = None
        cursors: set[str | None] = set()
        while cursor not in cursors:
            cursors.add(cursor)
            try:
                page = await asyncio.wait_for(client.list_tools(cursor=cursor), self.settings.startup_timeout)
            except TimeoutError:
                raise InputError(f"it did not list its tools within {self.settings.startup_timeout:g} s.") from None
            except Exception as error:
                if self._credentials and (refusal := self._credentials.refusal(error)):
                    raise refusal from None
                # It is asked even if it declares none, since some servers with tools forget to.
                declares_none = client.server_capabilities.tools is None
                if isinstance(error, MCPError) and not cursor and (declares_none or error.code == METHOD_NOT_FOUND):
                    return {}
                raise
            listed |= {tool.name: tool for tool in page.tools}
            if max(len(listed), len(cursors)) > MAX_TOOLS:
                raise InputError(f"it lists more than {MAX_TOOLS:,} tools or pages.")
            cursor = page.next_cursor or None
        return listed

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
        return result_of(reply)

    async def _send(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        connection = self._connection()
        try:
            client = await connection.client()
        except InputError as error:
            raise RetryableError(f"{self._who} cannot be reached: {describe(error)}") from None
        except (ToolFailed, RetryableError) as refusal:
            raise self._turned_away(refusal) from None
        with connection.visits.during_call() as visits:
            try:
                result = await self._exchange(client, name, arguments)
            except Exception as error:
                raise self._failure(connection, error, "".join(f" {visit}" for visit in visits)) from None
        reply = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        reply["content"] += [{"type": "text", "text": visit} for visit in visits]
        return dict(self._without_tokens(reply))

    async def _exchange(self, client: Any, name: str, arguments: dict[str, Any]) -> Any:
        proxy = relay.get()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            assert proxy
            await proxy.report(progress, total, proxy.scrub(self._without_tokens(message)))

        return await client.call_tool(name, arguments, progress_callback=on_progress if proxy else None)

    @property
    def _who(self) -> str:
        return f'MCP server "{self.name}"'

    def _turned_away(self, refusal: Exception) -> Exception:
        """Gives a new error, since several calls may share the one that ended a connection."""
        message = self.scrub(f"{self._who} did not take the call: {refusal}")
        if not isinstance(refusal, RetryableError):
            return ToolFailed(message)
        again = RetryableError(message)
        again._after = refusal._after
        return again

    def _failure(self, connection: McpConnection, error: Exception, visits: str) -> Exception:
        """Any error but ToolFailed and RetryableError leaves a write's outcome unknown."""
        import httpx2
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError, types

        who, cause = self._who, error.__cause__
        if isinstance(error, SessionNotFoundError):
            connection.close()
            return _SessionEnded(f"{who} has ended the session.")
        if self._credentials and (refusal := self._credentials.refusal(error)):
            return self._turned_away(refusal)
        if isinstance(error, ConnectionClosedError):
            connection.close()
            # A GET that cannot connect was to resume the reply to a call that the server has.
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST":
                return RetryableError(f"{who} cannot be reached: {connection.explain(error)}")
            return ConnectionError(f"{who} gave no result: {connection.explain(error)}{visits}")
        if isinstance(error, MCPError):
            said = self.scrub(str(error))
            if error.code == types.URL_ELICITATION_REQUIRED:
                wanted = error.data.get("elicitations") if isinstance(error.data, dict) else None
                return self._turned_away(ToolFailed(to_visit(wanted if isinstance(wanted, list) else ()) or said))
            if error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, types.MISSING_REQUIRED_CLIENT_CAPABILITY):
                return failure(f"{who} refused the call: {said}{visits}")
        return ConnectionError(f"{who} gave no result: {connection.explain(error, with_stderr=False)}{visits}")

    def _connection(self) -> McpConnection:
        if not (self._connections and self._connections[-1].is_usable):
            for old in self._connections:
                old.close()
            self._connections = [old for old in self._connections if not old.owner.done()]
            self._connections.append(McpConnection(self.name, self.settings, self._credentials, self.scrub))
        return self._connections[-1]

    async def close(self) -> None:
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.owner for connection in self._connections])


class _SessionEnded(RetryableError):
    pass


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
