"""MCP servers, over stdio and streamable HTTP, as sources of tools."""

import asyncio
import contextlib
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import IO, Any, Self

from pydantic import ConfigDict, Field, model_validator

from planrail import values
from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError, RetryableError, ToolFailed, describe
from planrail.plans.document import Name, Seconds
from planrail.tools.tool import Tool

MAX_TOOLS = 10_000
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("key|token|secret|passw|credential|auth", re.IGNORECASE)


class ServerSettings(Shape):
    model_config = ConfigDict(extra="ignore")  # the file is shared with other clients, which add their own keys

    command: str | None = None
    args: list[Name] = Field(default_factory=list)
    env: dict[str, Name] = Field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    type: str | None = None
    disabled: bool = False
    trusted: bool | None = None
    startup_timeout: Seconds = 60

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError('A server needs exactly one of "command" and "url". Add one.')
        if self.type == "sse":
            raise ValueError("The older SSE transport is not supported. Use the server's streamable HTTP address.")
        return self


class _ServersFile(Shape):
    model_config = ConfigDict(extra="ignore")

    servers: dict[str, ServerSettings] = Field(alias="mcpServers")


class McpServers:
    """`async with McpServers("mcp.json") as tools:` starts the servers, gives their tools, and stops them after."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        document = dict(source) if isinstance(source, Mapping) else read_document(source)
        listed = validated(_ServersFile, document, "MCP servers").servers
        self.secrets: dict[str, str] = {}
        self._servers = [
            _Server(name, self._expanded(name, settings)) for name, settings in listed.items() if not settings.disabled
        ]

    def _expanded(self, server: str, settings: ServerSettings) -> ServerSettings:
        """Fills in ${VARIABLE} and ${VARIABLE:-default}, and notes what must stay out of the journal."""

        def variable(match: re.Match[str]) -> str:
            value = os.environ.get(match[1], match[2])
            if value is None:
                raise InputError(f'MCP server "{server}" needs ${{{match[1]}}}, which is not set.', "Export it.")
            if _SECRET_NAME.search(match[1]):
                self.secrets[match[1]] = value
            return value

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(item) for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item) for item in value]
            return _VARIABLE.sub(variable, value) if isinstance(value, str) else value

        filled = ServerSettings.model_validate(expand(settings.model_dump()))
        for name, value in (filled.env | filled.headers).items():
            if _SECRET_NAME.search(name):
                self.secrets[f"{server}.{name}"] = value.removeprefix("Bearer ")
        return filled

    async def __aenter__(self) -> list[Tool[..., Any]]:
        try:
            found = await asyncio.gather(*(server.tools() for server in self._servers), return_exceptions=True)
            tools: list[Tool[..., Any]] = []
            for server, outcome in zip(self._servers, found, strict=True):
                if isinstance(outcome, BaseException):
                    message = f'MCP server "{server.name}" cannot be used: {describe(outcome)}'
                    for name, secret in self.secrets.items():
                        message = message.replace(secret, f"[secret:{name}]") if secret else message
                    raise InputError(message, "Check its command or address, and that it starts by itself.")
                tools += outcome
        except BaseException:
            await self.__aexit__()
            raise
        return tools

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


class _Server:
    """One connection, owned by one task (the client must be closed by the task that opened it), made again if lost."""

    def __init__(self, name: str, settings: ServerSettings) -> None:
        self.name, self.settings = name, settings
        self._client: Any = None
        self._owner: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._connecting = asyncio.Lock()

    async def tools(self) -> list[Tool[..., Any]]:
        client = await self._connected()
        listed: dict[str, Any] = {}
        cursor: str | None = None
        cursors: set[str | None] = set()
        while cursor not in cursors:
            cursors.add(cursor)
            page = await asyncio.wait_for(client.list_tools(cursor=cursor), self.settings.startup_timeout)
            listed |= {tool.name: tool for tool in page.tools}
            if max(len(listed), len(cursors)) > MAX_TOOLS:
                raise InputError(f"it lists more than {MAX_TOOLS:,} tools or pages.")
            cursor = page.next_cursor or None
        return [self._tool(tool) for tool in listed.values()]

    def _tool(self, listed: Any) -> Tool[..., Any]:
        async def call(**arguments: Any) -> Any:
            return await self._call(listed.name, arguments)

        trusted = self.settings.command is not None if self.settings.trusted is None else self.settings.trusted
        hints = listed.annotations if trusted else None
        return Tool.from_schema(
            call,
            listed.input_schema,
            name=f"{self.name}.{listed.name}".replace(" ", "_"),
            description=listed.description or "",
            returns=listed.output_schema or {},
            risk="low" if hints and hints.read_only_hint else "high",
            untrusted=not (hints and hints.open_world_hint is False),
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError
        from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

        try:
            client = await self._connected()
        except Exception as error:
            raise RetryableError(f'MCP server "{self.name}" cannot be reached: {describe(error)}') from None
        try:
            reply = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                raise ToolFailed(f'MCP server "{self.name}" refused the call: {error}') from None
            if client is self._client and _is_lost(error):
                await self.close()
            raise ConnectionError(f'MCP server "{self.name}" gave no result: {describe(error)}') from None
        texts = [block.text for block in reply.content if block.type == "text"]
        if reply.is_error:
            raise ToolFailed("\n".join(texts) or "The server reported an error.")
        if reply.structured_content is not None:
            return reply.structured_content
        if len(texts) < len(reply.content):
            return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
        return _structured("\n".join(texts))

    async def _connected(self) -> Any:
        async with self._connecting:
            if self._client is None:
                await self.close()
                ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                self._closing = asyncio.Event()
                self._owner = asyncio.create_task(self._own(ready, self._closing))
                try:
                    await asyncio.wait_for(ready, self.settings.startup_timeout)
                except TimeoutError:
                    await self.close()
                    raise InputError(f"it did not answer within {self.settings.startup_timeout:g} s.") from None
            return self._client

    async def _own(self, ready: asyncio.Future[None], closing: asyncio.Event) -> None:
        from mcp import Client

        # The library logs a traceback for each fault that is reported here in one line.
        if not (logger := logging.getLogger("mcp")).handlers:
            logger.addHandler(logging.NullHandler())
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                async with Client(self._transport(stderr), validate_tool_results=False) as client:
                    self._client = client
                    ready.set_result(None)
                    await closing.wait()
            except Exception as error:
                stderr.seek(0)
                said = stderr.read().strip().splitlines()[-1:]
                if not ready.done():
                    ready.set_exception(InputError(describe(error) + (f"; it said: {said[0][:300]}" if said else "")))
            finally:
                if closing is self._closing:
                    self._client = None

    @contextlib.asynccontextmanager
    async def _transport(self, stderr: IO[str]) -> AsyncIterator[Any]:
        settings = self.settings
        if settings.command is not None:
            from mcp import StdioServerParameters, stdio_client

            server = StdioServerParameters(
                command=settings.command, args=settings.args, env=settings.env, cwd=settings.cwd
            )
            async with stdio_client(server, errlog=stderr) as streams:  # type: ignore[arg-type]
                yield streams
            return
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async with (
            httpx2.AsyncClient(headers=settings.headers, timeout=httpx2.Timeout(30, read=None)) as http,
            streamable_http_client(
                settings.url or "", http_client=http, max_sse_event_size=values.MAX_VALUE_BYTES
            ) as streams,
        ):
            yield streams

    async def close(self) -> None:
        owner, self._owner = self._owner, None
        if owner:
            if self._client is None:
                owner.cancel()
            self._client = None
            self._closing.set()
            await asyncio.wait([owner])


def _is_lost(error: Exception) -> bool:
    """Anything but an error that the server itself sent back."""
    from mcp import ConnectionClosedError, MCPError, SessionNotFoundError

    return isinstance(error, ConnectionClosedError | SessionNotFoundError) or not isinstance(error, MCPError)


def _structured(text: str) -> Any:
    """Servers with no output schema often send JSON as text."""
    if text.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError):
            return values.loads(text)
    return text


async def open_servers(
    sources: Iterable[Any], stack: contextlib.AsyncExitStack
) -> tuple[list[Tool[..., Any]], dict[str, str]]:
    """The tools of the servers in these files, running until the stack closes, and the secrets that they were given."""
    tools: list[Tool[..., Any]] = []
    secrets: dict[str, str] = {}
    for servers in [McpServers(source) for source in sources]:
        tools += await stack.enter_async_context(servers)
        secrets |= servers.secrets
    return tools, secrets
