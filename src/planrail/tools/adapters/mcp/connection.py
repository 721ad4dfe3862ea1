"""One connection to an MCP server, over stdio, streamable HTTP or the older SSE."""

import asyncio
import contextlib
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from typing import IO, TYPE_CHECKING, Any

from planrail import values
from planrail.errors import InputError, describe
from planrail.text import shorten
from planrail.tools.adapters.mcp.elicitation import Visits
from planrail.tools.adapters.mcp.middleware import Middleware
from planrail.tools.adapters.mcp.settings import McpServerSettings

if TYPE_CHECKING:
    from planrail.tools.adapters.mcp.credentials import Credentials

_ERROR_LINE = re.compile(r"\w*Error\b.*:|error: |npm error (?!A complete log)")
_OTHER_TRANSPORT = (400, 404, 405)  # how a server answers the first request of a transport that it does not speak


class McpConnection:
    """A client in a task of its own, because it must be closed by the task that opened it."""

    def __init__(
        self, name: str, settings: McpServerSettings, credentials: "Credentials | None", scrub: Callable[[Any], Any]
    ) -> None:
        self.settings = settings
        self.visits = Visits(name, scrub)
        self.left_out: dict[str, str] = {}  # the tools that it lists and that cannot be called, each with why
        self._credentials, self._scrub = credentials, scrub
        self._client: Any = None
        self._fault = "it was stopped."
        self._refusal: Exception | None = None
        self._http_status = 0
        self._output: Any = None  # the stream of a local server's messages
        self._events: Any = None  # the response that carries all of an SSE server's messages
        self._stderr: str | None = None  # the path of a file
        self._opened_or_failed = asyncio.Event()
        self._closing = asyncio.Event()
        self.owner = asyncio.create_task(self._hold_open())
        self.owner.add_done_callback(lambda _: self._opened_or_failed.set())

    @property
    def is_usable(self) -> bool:
        """Whether a call can be sent. Noticing a server that died while idle avoids an unknown write."""
        has_died = self._client is not None and (
            (self._output and not self._output.statistics().open_send_streams)
            or (self._events and self._events.is_closed)
        )
        return not (has_died or self._closing.is_set() or self.owner.done())

    async def client(self) -> Any:
        try:
            await asyncio.wait_for(self._opened_or_failed.wait(), self.settings.startup_timeout)
        except TimeoutError:
            seconds = self.settings.startup_timeout
            self._fault = f"it did not answer within {seconds:g} s (startup_timeout){self._stderr_excerpt()}"
            self.close()
        if self._client is None:
            raise self._refusal or InputError(self._fault)
        return self._client

    def close(self) -> None:
        # Only once: a second cancellation would cut short the stopping of the process.
        if self._client is None and not self._closing.is_set():
            self.owner.cancel()
        self._closing.set()

    def explain(self, error: BaseException, *, with_stderr: bool = True) -> str:
        from mcp import MCPError

        error = _innermost(error)
        text = describe(error)
        if isinstance(error, MCPError):
            text = describe(error.__cause__) if error.__cause__ else str(error)
        status = f" (HTTP {self._http_status})" if self._http_status >= 400 else ""
        return (
            shorten(" ".join(self._scrub(text).split()), 400) + status + (self._stderr_excerpt() if with_stderr else "")
        )

    def _stderr_excerpt(self) -> str:
        """Quotes the line of a local server's stderr that is likeliest to name the cause."""
        if self._stderr is None:
            return ""
        with open(self._stderr, "rb") as file:  # anew, since the server shares the position of the file that it has
            file.seek(max(0, os.path.getsize(self._stderr) - 2**16))
            lines = self._scrub(file.read(2**16).decode(errors="replace")).strip().splitlines()
        errors = [line for line in lines if _ERROR_LINE.match(line)] or lines
        return f"; it said: {shorten(errors[-1].strip(), 300)}" if errors else ""

    async def _hold_open(self) -> None:
        # The library logs a traceback for each fault that is reported here in one line.
        for name in ("mcp", "client"):
            if not (library := logging.getLogger(name)).handlers:
                library.addHandler(logging.NullHandler())
        if self.settings.command is None:
            is_sse = self.settings.type == "sse"
            await self._use(self._remote(is_sse), is_sse)
            if self._client is None and self._http_status in _OTHER_TRANSPORT:
                first = self._fault
                await self._use(self._remote(not is_sse), not is_sse)
                self._fault = first
            return
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            open(os.path.join(folder, "stderr"), "a") as stderr,
        ):
            self._stderr = stderr.name
            try:
                await self._use(self._local(self.settings.command, stderr))
            finally:
                self._stderr = None

    async def _use(self, transport: Any, is_sse: bool = False) -> None:
        from mcp import Client, types

        try:
            async with Client(
                transport,
                mode="legacy" if is_sse else "auto",
                validate_tool_results=False,
                middleware=[Middleware(self.left_out.__setitem__)],
                elicitation_callback=self.visits.on_request,
                elicitation_capabilities=types.ElicitationCapability(url=types.UrlElicitationCapability()),
            ) as self._client:
                self._opened_or_failed.set()
                await self._closing.wait()
        except Exception as error:
            self._fault = self.explain(error)
            self._refusal = self._credentials.refusal(_innermost(error)) if self._credentials else None

    @contextlib.asynccontextmanager
    async def _local(self, command: str, stderr: IO[str]) -> AsyncIterator[Any]:
        from mcp import StdioServerParameters, stdio_client

        env = {name: value for name, value in self.settings.env.items() if value is not None}
        server = StdioServerParameters(command=command, args=self.settings.args, env=env, cwd=self.settings.cwd)
        async with stdio_client(server, errlog=stderr) as streams:  # type: ignore[arg-type]
            self._output = streams[0]
            yield streams

    @contextlib.asynccontextmanager
    async def _remote(self, is_sse: bool) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        async def note(response: httpx2.Response) -> None:  # the library's errors leave the status out
            if is_sse or response.request.method == "POST":
                self._http_status = response.status_code
            if is_sse and response.request.method == "GET" and response.is_success:
                self._events = response

        url, limit = self.settings.url or "", values.MAX_VALUE_BYTES
        http = httpx2.AsyncClient(
            headers=self.settings.headers,
            auth=self._credentials,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [note]},
        )
        if is_sse:
            async with sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=limit) as streams:
                yield streams
            return
        # Kept open on a network error, so that each call learns whether it was sent.
        async with (
            http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=limit, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
