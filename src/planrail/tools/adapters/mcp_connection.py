"""One connection to an MCP server, over stdio or streamable HTTP."""

import asyncio
import contextlib
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator
from typing import IO, Any

from planrail import values
from planrail.errors import InputError, describe
from planrail.redaction import Redactor
from planrail.text import shorten
from planrail.tools.adapters.mcp_settings import McpServerSettings

_ERROR_LINE = re.compile(r"\w*Error\b.*:|npm error (?!A complete log)")


class McpConnection:
    """A client in a task of its own, because it must be closed by the task that opened it."""

    def __init__(self, settings: McpServerSettings, redactor: Redactor) -> None:
        self.settings = settings
        self._redactor = redactor
        self._client: Any = None
        self._fault = "it was stopped."
        self._http_status = 0
        self._output: Any = None  # the stream of a local server's messages
        self._stderr: IO[str] | None = None
        self._opened_or_failed = asyncio.Event()
        self._closing = asyncio.Event()
        self.owner = asyncio.create_task(self._hold_open())
        self.owner.add_done_callback(lambda _: self._opened_or_failed.set())

    @property
    def is_usable(self) -> bool:
        """Whether a call can be sent. Noticing a server that died while idle avoids an unknown write."""
        has_died = self._client is not None and self._output and not self._output.statistics().open_send_streams
        return not (has_died or self._closing.is_set() or self.owner.done())

    async def client(self) -> Any:
        try:
            await asyncio.wait_for(self._opened_or_failed.wait(), self.settings.startup_timeout)
        except TimeoutError:
            seconds = self.settings.startup_timeout
            self._fault = f"it did not answer within {seconds:g} s (startup_timeout){self._stderr_excerpt()}"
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
        return (
            shorten(" ".join(self._redactor.scrub(text).split()), 400)
            + status
            + (self._stderr_excerpt() if with_stderr else "")
        )

    def _stderr_excerpt(self) -> str:
        """Quotes the line of a local server's stderr that is likeliest to name the cause."""
        if self._stderr is None or self._stderr.closed:
            return ""
        file = self._stderr.fileno()  # read in place: the server shares the file's position
        tail = os.pread(file, 2**16, max(0, os.fstat(file).st_size - 2**16))
        lines = self._redactor.scrub(tail.decode(errors="replace")).strip().splitlines()
        errors = [line for line in lines if _ERROR_LINE.match(line)] or lines
        return f"; it said: {shorten(errors[-1].strip(), 300)}" if errors else ""

    async def _hold_open(self) -> None:
        from mcp import Client

        # The library logs a traceback for each fault that is reported here in one line.
        for name in ("mcp", "client"):
            if not (library := logging.getLogger(name)).handlers:
                library.addHandler(logging.NullHandler())
        with tempfile.TemporaryFile("w+") as self._stderr:
            try:
                async with Client(self._transport(self._stderr), validate_tool_results=False) as self._client:
                    self._opened_or_failed.set()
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
