"""Puts a remote server's credentials on each request, and tells a request that was turned away from one that ran."""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
from collections.abc import AsyncGenerator
from typing import Any

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError

from planrail.errors import RetryableError, ToolFailed
from planrail.redaction import Redactor, without_scheme
from planrail.text import shorten
from planrail.tools.adapters.mcp.oauth import described, user_auth, uses_oauth
from planrail.tools.adapters.mcp.secrets import names_a_secret
from planrail.tools.adapters.mcp.settings import McpServerSettings
from planrail.tools.adapters.retry_after import LONGEST_WAIT, retry_after

_HELPER_SECONDS = 10
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_TOKEN_LENGTH = 12  # a shorter value under an ordinary name is more likely a region or a tenant
_TOKENS_REMEMBERED = 16


class _TurnedAway(OAuthError):
    """The SDK gives an OAuthError to the one call that it concerns. Its other errors leave the status out."""

    def __init__(self, message: str, status: int = 0, wait: float | None = None) -> None:
        super().__init__(message, retry_after=wait)
        self.status = status


class Credentials(httpx2.Auth):
    """`tokens` hides the credentials that were got while running, which the runtime's own secrets do not hold."""

    def __init__(self, name: str, settings: McpServerSettings, file: str | None) -> None:
        self._name, self._settings, self._file = name, settings, file
        self._oauth = user_auth(settings) if uses_oauth(settings) else None
        self._helped: dict[str, str] | None = None
        self._helping = asyncio.Lock()
        self._recent: list[str] = []
        self.tokens = Redactor()

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        helped = await self._helper_headers()
        request.headers.update(helped)
        if self._oauth and "authorization" not in map(str.lower, helped):
            async with contextlib.aclosing(self._oauth.async_auth_flow(request)) as flow:
                attempt = await anext(flow)
                with contextlib.suppress(StopAsyncIteration):
                    while True:
                        self._remember(attempt.headers.get("authorization", ""))
                        response = yield attempt
                        attempt = await flow.asend(response)
        else:
            if request.url.userinfo:  # which the client leaves to its auth, when it has one
                request = next(httpx2.BasicAuth(request.url.username, request.url.password).auth_flow(request))
            response = yield request
            if helped and response.status_code in (401, 403):
                request.headers.update(await self._helper_headers(rejected=helped))
                response = yield request
        if response.status_code in (401, 403, 429) and not _is_probe(request):
            await response.aread()
            said = shorten(" ".join(self.tokens.scrub(response.text[:10_000]).split()), 300) or response.reason_phrase
            raise _TurnedAway(
                f"HTTP {response.status_code}: {said}", response.status_code, retry_after(response.headers)
            )

    def refusal(self, error: BaseException) -> ToolFailed | RetryableError | None:
        """What to report if the error means that the server did not take the request up."""
        if not isinstance(error, OAuthError):
            return None
        if isinstance(error, OAuthUnavailableError) or (isinstance(error, _TurnedAway) and error.status == 429):
            again = RetryableError(str(error))
            again._after = error.retry_after and min(error.retry_after, LONGEST_WAIT)
            return again
        if isinstance(error, _TurnedAway):
            return ToolFailed(str(error))
        status = f" (HTTP {error.response.status_code})" if error.response is not None else ""
        command = f"planrail mcp --login {shlex.quote(self._name)} --mcp {shlex.quote(self._file or 'FILE.json')}"
        remedy = f"In a terminal, as the user that Planrail runs as, run: {command}"
        if not isinstance(error, AuthorizationRequiredError):
            return ToolFailed(f"{described(error)} {remedy}")
        if error.challenge and error.challenge.insufficient_scope:
            scopes = shorten(" ".join(error.challenge.scopes), 200)
            return ToolFailed(f'it needs more scopes{status}. Add "{scopes}" to oauth.scopes in its entry. {remedy}')
        return ToolFailed(f"it needs a person to sign in, or a key under headers{status}. {remedy}")

    def _remember(self, credential: str) -> None:
        if (token := without_scheme(credential)) and token not in self._recent:
            self._recent = [*self._recent, token][-_TOKENS_REMEMBERED:]
            self.tokens = Redactor()
            for known in reversed(self._recent):
                self.tokens.hide({f"{self._name}.token": known})

    async def _helper_headers(self, rejected: dict[str, str] | None = None) -> dict[str, str]:
        if not self._settings.headers_helper:
            return {}
        async with self._helping:
            if self._helped is None or self._helped is rejected:
                self._helped = await asyncio.to_thread(self._run_helper, self._settings.headers_helper)
                for name, value in self._helped.items():
                    if names_a_secret(name) or (len(value) >= _TOKEN_LENGTH and name.lower() not in _PLAIN_HEADERS):
                        self._remember(value)
            return self._helped

    def _run_helper(self, command: str) -> dict[str, str]:
        """As Claude Code runs it. Its output is never quoted, since it holds credentials."""
        about = {"CLAUDE_CODE_MCP_SERVER_NAME": self._name, "CLAUDE_CODE_MCP_SERVER_URL": self._settings.url or ""}
        try:
            done = subprocess.run(
                command,
                shell=True,
                cwd=self._settings.cwd,
                env=os.environ | about,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_HELPER_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise _TurnedAway(f"its headersHelper took more than {_HELPER_SECONDS} s.") from None
        except OSError as error:
            raise _TurnedAway(f"its headersHelper cannot be run: {error}.") from None
        if done.returncode:
            raise _TurnedAway(f"its headersHelper ended with status {done.returncode}.")
        headers: Any = None
        with contextlib.suppress(ValueError):
            headers = json.loads(done.stdout)
        if not (isinstance(headers, dict) and all(isinstance(v, str) and v.isprintable() for v in headers.values())):
            raise _TurnedAway("its headersHelper must print a JSON object of strings.")
        return headers


def _is_probe(request: httpx2.Request) -> bool:
    """A gateway may forbid the newest protocol's first request, and the SDK then tries the older handshake."""
    return bool(request.headers.get("mcp-method") == "server/discover")
