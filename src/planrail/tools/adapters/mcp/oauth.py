"""Signing in to a remote server. The SDK runs the flow, and keeps and refreshes the tokens."""

import os
from collections.abc import Callable

from mcp.client.oauth import (
    AuthContext,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from planrail.errors import InputError
from planrail.text import printable
from planrail.tools.adapters.mcp.settings import McpServerSettings


def token_folder() -> str:
    """Apart from any project or store. An MCP client gives the proxy HOME, and little else of its environment."""
    return os.environ.get("PLANRAIL_OAUTH_DIR") or os.path.expanduser(os.path.join("~", ".config", "planrail", "oauth"))


def uses_oauth(settings: McpServerSettings) -> bool:
    """A credential that the entry gives is used in its place."""
    has_user = "@" in (settings.url or "").partition("://")[2].partition("/")[0]
    return settings.url is not None and not has_user and "authorization" not in map(str.lower, settings.headers)


class _Store(FileOAuthStore):
    """Makes no file before someone signs in: most servers need none, and a service may have no home to write to."""

    def __init__(self) -> None:
        self._folder = token_folder()
        super().__init__(self._folder, encryption_key=None)

    async def get(self, key: StoreKey) -> str | None:
        return await super().get(key) if os.path.isdir(self._folder) else None


def user_auth(settings: McpServerSettings, issuer: str | None = None) -> UserAuth:
    """It never opens a browser. A client's secret goes only to the issuer at which a person signed in."""
    store, oauth = _Store(), settings.oauth
    is_fixed = bool(oauth.callback_port or oauth.client_id)

    async def server_settings(context: AuthContext) -> ServerSettings:
        known = issuer
        if oauth.client_id and not known and (kept := await store.get(StoreKey(kind="tokens", context=context))):
            tokens = StoredTokens.model_validate_json(kept).tokens
            known = tokens.authorization_server.issuer if tokens else None
        client = None
        if oauth.client_id and known:
            client = RegisteredClient(issuer=known, client_id=oauth.client_id, client_secret=oauth.client_secret)
        return ServerSettings(
            client=client,
            scopes=oauth.scopes,
            redirect_uri=f"http://localhost:{oauth.callback_port or 0}/callback" if is_fixed else None,
            allow_fixed_redirect_uri=is_fixed,
        )

    return OAuthApp("Planrail", store=store, server_settings=server_settings).auth(settings.url or "", user_id="local")


async def sign_in(name: str, settings: McpServerSettings, announce: Callable[[str], None]) -> None:
    """Tells `announce` the issuer, and then waits for the person to finish in their browser."""
    if not uses_oauth(settings):
        why = "is a local command" if settings.url is None else "has a credential of its own in its entry"
        raise InputError(f'MCP server "{name}" {why}, so it has no sign-in.')
    try:
        issuer = (await user_auth(settings).discover()).authorization_server.issuer
        announce(issuer)
        await authorize_in_browser(user_auth(settings, issuer))
    except PreRegistrationRequiredError:
        raise InputError(
            f'MCP server "{name}" takes only clients that were registered beforehand.',
            "Register one with the redirect URI http://localhost:PORT/callback, and add "
            '"oauth": {"clientId": "...", "callbackPort": PORT} to its entry.',
        ) from None
    except OAuthError as error:
        raise InputError(f'Signing in to MCP server "{name}" failed: {described(error)}') from None


async def sign_out(name: str, settings: McpServerSettings) -> bool:
    """Deletes the tokens, and returns whether their issuer has also revoked them."""
    try:
        if settings.url is None or await (auth := user_auth(settings)).get_tokens() is None:
            raise InputError(f'Nobody is signed in to MCP server "{name}".')
        return await auth.delete_tokens()
    except OAuthError as error:
        raise InputError(f'Signing out of MCP server "{name}" failed: {described(error)}') from None


def described(error: OAuthError) -> str:
    return printable(f"{error} ({error.description})." if error.description else f"{error}.")
