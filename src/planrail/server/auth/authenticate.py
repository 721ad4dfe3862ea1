"""Turns a bearer token into a caller, and opens sessions."""

import hmac
import time
from typing import TYPE_CHECKING

from planrail.errors import require
from planrail.journal.tokens import Token, Tokens, digest_of
from planrail.project.server_settings import ServerSettings
from planrail.server.auth.jwt import Verifier
from planrail.server.auth.permissions import ADMIN, Caller
from planrail.server.errors import ApiError
from planrail.tools.context import Principal

if TYPE_CHECKING:
    from planrail.server.auth.oidc import Provider

_FIRST_ADMINISTRATOR = Token(Principal("admin", permissions=(ADMIN,)), id="", created=0)


class Identities:
    def __init__(self, tokens: Tokens, settings: ServerSettings, first_token: str | None) -> None:
        self.tokens, self._settings = tokens, settings
        self._first = first_token and digest_of(first_token)
        self._verifier = settings.jwt and Verifier(settings.jwt)
        self.provider: Provider | None = None
        if settings.oidc:
            require("authlib", "server")
            from planrail.server.auth import oidc

            self.provider = oidc.Provider(settings.oidc, settings.recent_sign_in)

    async def identify(self, authorization: str) -> Caller:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise ApiError(401, "There is no token.", "Send the header Authorization: Bearer TOKEN.")
        token = self._find(digest := digest_of(secret))
        if token and not token.is_session:
            return Caller(token.principal, token.expires, digest=digest)
        if token and (token.parent is None or self._find(token.parent)):
            return Caller(token.principal, token.expires, token.signed_in, session=token.id)
        if self._verifier and secret.count(".") == 2:
            return await self._verifier.caller(secret)
        if token:
            raise ApiError(401, "The token that opened this session has been revoked.", "Ask for a new one.")
        if self.tokens.is_expired_session(digest):
            raise ApiError(401, "The session has expired.", "Sign in again.")
        raise ApiError(401, "The token is unknown, revoked or expired.", "Sign in again, or ask for a new one.")

    def _find(self, digest: str) -> Token | None:
        return (
            _FIRST_ADMINISTRATOR
            if self._first and hmac.compare_digest(digest, self._first)
            else self.tokens.find(digest)
        )

    def open_session(self, caller: Caller) -> tuple[str, float]:
        """Presenting a named token is a sign-in. Otherwise only the provider can say when that was."""
        if caller.session:
            raise ApiError(403, "A session cannot open another.", "Sign in with your own token.")
        now = time.time()
        expires = min(now + self._settings.session_seconds, caller.expires or float("inf"))
        signed_in = now if caller.digest else caller.signed_in
        token = Token(caller.principal, expires, is_session=True, parent=caller.digest, signed_in=signed_in)
        return self.tokens.issue(token), expires
