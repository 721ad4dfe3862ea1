"""MCP servers, over stdio and streamable HTTP, as sources of tools."""

import asyncio
import contextlib
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import IO, Any, Self
from urllib.parse import unquote

from pydantic import ConfigDict, Field, model_validator

from planrail import values
from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError, RetryableError, describe
from planrail.plans.document import Name, Seconds
from planrail.redaction import SHORTEST, Redactor
from planrail.text import printable, shorten
from planrail.tools.failures import FailedAfterActing, ReportedFailure
from planrail.tools.tool import Tool

MAX_TOOLS = 10_000
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|cookie|auth(?!or(?!i[sz]))|(^|_)(pat|pass)$", re.IGNORECASE
)
_SETTING_NAME = re.compile(r"[_-](path|file|dir|mode|type|enabled)$|max_tokens", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_ERROR_LINE = re.compile(r"\w*Error\b.*:|npm error (?!A complete log)")
_BAD_RESULT = re.compile(r"Output validation error|Invalid structured content|no structured content was provided")

logger = logging.getLogger("planrail")


class McpServerSettings(Shape):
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
    clean_errors: bool = False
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

    servers: dict[str, McpServerSettings] = Field(alias="mcpServers")


class McpServers:
    """`async with McpServers("mcp.json") as tools:` starts the servers, gives their tools, and stops them after."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        document = dict(source) if isinstance(source, Mapping) else read_document(source)
        listed = validated(_ServersFile, document, "MCP servers").servers
        self.secrets: dict[str, str] = {}
        self._servers = [
            _Server(name, self._expanded(name, settings), self._scrub)
            for name, settings in listed.items()
            if not settings.disabled
        ]

    def _expanded(self, server: str, settings: McpServerSettings) -> McpServerSettings:
        """Fills in ${VARIABLE} and ${VARIABLE:-default}, and notes what must stay out of the journal."""

        def variable(match: re.Match[str]) -> str:
            value = os.environ.get(match[1]) if match[2] is None else os.environ.get(match[1]) or match[2]
            if value is None:
                raise InputError(f'MCP server "{server}" needs ${{{match[1]}}}, which is not set.', "Export it.")
            if _names_a_secret(match[1]):
                self._note(match[1], value)
            return value

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(item) for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item) for item in value]
            if not isinstance(value, str):
                return value
            text = _VARIABLE.sub(variable, value)
            for password in _URL_PASSWORD.findall(text):
                self._note(f"{server}.password", password)
                self._note(f"{server}.password", unquote(password))
            return text

        filled = McpServerSettings.model_validate(expand(settings.model_dump()))
        for name, value in (filled.env | filled.headers).items():
            if _names_a_secret(name):
                self._note(f"{server}.{name}", re.sub(r"(?i)^(bearer|basic|token) +", "", value))
        return filled

    def _note(self, name: str, secret: str) -> None:
        if len(secret) >= SHORTEST and secret not in self.secrets.values():
            self.secrets[f"{name}.{len(self.secrets)}" if name in self.secrets else name] = secret

    def _scrub(self, text: str) -> str:
        return str(Redactor(self.secrets).scrub(text))

    async def __aenter__(self) -> list[Tool[..., Any]]:
        try:
            found = await asyncio.gather(*(server.tools() for server in self._servers), return_exceptions=True)
            tools: list[Tool[..., Any]] = []
            for server, outcome in zip(self._servers, found, strict=True):
                if isinstance(outcome, BaseException):
                    message = f'MCP server "{server.name}" cannot be used: {self._scrub(describe(outcome))}'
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

    def __init__(self, name: str, settings: McpServerSettings, scrub: Callable[[str], str]) -> None:
        self.name, self.settings, self._scrub = name, settings, scrub
        self._connections: list[_Connection] = []  # the last is in use; the others are still closing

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
            except InputError as error:  # the user cannot mend it, and may not need it
                logger.warning(printable(self._scrub(f'MCP tool "{self.name}.{name}" is left out. {error.message}')))
        return tools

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
            clean_errors=self.settings.clean_errors,
            untrusted=not (hints and hints.open_world_hint is False),
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            reply = await self._send(name, arguments)
        except _SessionEnded:  # the server turned the call away unread
            reply = await self._send(name, arguments)
        texts = [block.text for block in reply.content if block.type == "text"]
        if reply.is_error:
            raise _failure("\n".join(texts) or "The server reported an error.")
        if reply.structured_content is not None:
            return reply.structured_content
        if len(texts) < len(reply.content):
            return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
        return _structured("\n".join(texts))

    async def _send(self, name: str, arguments: dict[str, Any]) -> Any:
        import httpx2
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
        from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

        connection, who = self._connection(), f'MCP server "{self.name}"'
        try:
            client = await connection.client()
        except InputError as error:
            raise RetryableError(f"{who} cannot be reached: {describe(error)}") from None
        try:
            return await client.call_tool(name, arguments)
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

    def _connection(self) -> "_Connection":
        if not (self._connections and self._connections[-1].is_usable):
            for old in self._connections:
                old.close()
            self._connections = [old for old in self._connections if not old.owner.done()]
            self._connections.append(_Connection(self.settings, self._scrub))
        return self._connections[-1]

    async def close(self) -> None:
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.owner for connection in self._connections])


class _SessionEnded(RetryableError):
    pass


class _Connection:
    """Has a task of its own, because the client must be closed by the task that opened it."""

    def __init__(self, settings: McpServerSettings, scrub: Callable[[str], str]) -> None:
        self.settings, self._scrub = settings, scrub
        self._client: Any = None
        self._fault = "it was stopped."
        self._http_status = 0
        self._output: Any = None  # the stream of a local server's messages
        self._stderr: IO[str] | None = None
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self.owner = asyncio.create_task(self._own())
        self.owner.add_done_callback(lambda _: self._settled.set())

    @property
    def is_usable(self) -> bool:
        """Noticing that a server died while idle spares the next write from being left in doubt."""
        has_died = self._client is not None and self._output and not self._output.statistics().open_send_streams
        return not (has_died or self._closing.is_set() or self.owner.done())

    async def client(self) -> Any:
        try:
            await asyncio.wait_for(self._settled.wait(), self.settings.startup_timeout)
        except TimeoutError:
            seconds = self.settings.startup_timeout
            self._fault = f"it did not answer within {seconds:g} s (startup_timeout){self._said()}"
            self.close()
        if self._client is None:
            raise InputError(self._fault)
        return self._client

    def close(self) -> None:
        # Only once: a second cancellation would cut short the stopping of the process.
        if self._client is None and not self._closing.is_set():
            self.owner.cancel()
        self._closing.set()

    def explain(self, error: BaseException, *, with_stderr: bool = True) -> str:
        from mcp import MCPError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = describe(error)
        if isinstance(error, MCPError):
            text = describe(error.__cause__) if error.__cause__ else str(error)
        status = f" (HTTP {self._http_status})" if self._http_status >= 400 else ""
        return shorten(" ".join(self._scrub(text).split()), 400) + status + (self._said() if with_stderr else "")

    def _said(self) -> str:
        """The line of a local server's stderr that is likeliest to name the cause."""
        if self._stderr is None or self._stderr.closed:
            return ""
        file = self._stderr.fileno()  # read in place: the server shares the file's position
        tail = os.pread(file, 2**16, max(0, os.fstat(file).st_size - 2**16))
        lines = self._scrub(tail.decode(errors="replace")).strip().splitlines()
        telling = [line for line in lines if _ERROR_LINE.match(line)] or lines
        return f"; it said: {shorten(telling[-1].strip(), 300)}" if telling else ""

    async def _own(self) -> None:
        from mcp import Client

        # The library logs a traceback for each fault that is reported here in one line.
        for name in ("mcp", "client"):
            if not (library := logging.getLogger(name)).handlers:
                library.addHandler(logging.NullHandler())
        with tempfile.TemporaryFile("w+") as self._stderr:
            try:
                async with Client(self._transport(self._stderr), validate_tool_results=False) as self._client:
                    self._settled.set()
                    await self._closing.wait()
            except Exception as error:
                self._fault = self.explain(error)

    @contextlib.asynccontextmanager
    async def _transport(self, stderr: IO[str]) -> AsyncIterator[Any]:
        settings = self.settings
        if settings.command is not None:
            from mcp import StdioServerParameters, stdio_client

            server = StdioServerParameters(
                command=settings.command, args=settings.args, env=settings.env, cwd=settings.cwd
            )
            async with stdio_client(server, errlog=stderr) as streams:  # type: ignore[arg-type]
                self._output = streams[0]
                yield streams
            return
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note(response: httpx2.Response) -> None:  # the library's errors leave the status out
            if response.request.method == "POST":
                self._http_status = response.status_code

        timeout = httpx2.Timeout(30, read=None)
        async with (
            httpx2.AsyncClient(headers=settings.headers, timeout=timeout, event_hooks={"response": [note]}) as http,
            streamable_http_client(
                settings.url or "",
                http_client=http,
                max_sse_event_size=values.MAX_VALUE_BYTES,
                keep_open_on_network_error=True,  # so that each call learns whether it was sent
            ) as streams,
        ):
            yield streams


def _failure(message: str) -> ReportedFailure:
    """The SDKs report a tool's own exception, and a result that breaks its schema, just as they do a bad argument."""
    return FailedAfterActing(message) if _BAD_RESULT.search(message) else ReportedFailure(message)


def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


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
