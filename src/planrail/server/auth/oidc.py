"""Signs people in with an OpenID Connect provider: the authorization code flow with PKCE, on Authlib."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App

from planrail.errors import InputError, describe
from planrail.project.sign_in_settings import Oidc, is_secure
from planrail.redaction import Redactor
from planrail.server.auth.attempts import Attempt, refused
from planrail.server.auth.claims import ALGORITHMS, LEEWAY, UnverifiedEmail, principal_of, sign_in_time
from planrail.server.auth.permissions import READ, START, Caller
from planrail.server.errors import ApiError, logger
from planrail.text import printable, shorten

_SECONDS = 15
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_SEE_THE_LOG = "Tell an administrator. The service's log has the cause."


class Provider:
    def __init__(self, settings: Oidc, recent_seconds: float) -> None:
        self.settings, self._recent_seconds = settings, recent_seconds
        variable = settings.client_secret_env
        self._secret = os.environ.get(variable, "").strip() if variable else None
        if self._secret == "":
            raise InputError(
                f"Signing in with {settings.issuer} needs {variable}, which is not set.",
                "Set it to the client's secret, or remove client_secret_env if the client is a public one.",
            )
        self.secrets = {variable: self._secret} if variable and self._secret else {}
        self._tls = httpx2.create_ssl_context()

    async def address(self, attempt: Attempt, redirect_uri: str) -> str:
        """Where to send the browser."""
        ask_anew: dict[str, Any] = {} if attempt.purpose == "enter" else {"prompt": "login", "max_age": "0"}
        async with self._client() as client:
            made = await client.create_authorization_url(
                redirect_uri, state=attempt.state, nonce=attempt.nonce, code_verifier=attempt.verifier, **ask_anew
            )
        return str(made["url"])

    async def caller(self, attempt: Attempt, code: str, redirect_uri: str) -> Caller:
        async with self._client() as client:
            token = await client.fetch_access_token(redirect_uri, code=code, code_verifier=attempt.verifier)
            if not (identity := await client.parse_id_token(token, attempt.nonce, leeway=LEEWAY)):
                raise ValueError("it sent no ID token")
            more: dict[str, Any] = {}
            if self.settings.userinfo and "userinfo_endpoint" in client.server_metadata:
                more = await client.userinfo(token={**token, "userinfo": identity})  # which checks that it is theirs
        return self._person(_merged(identity, more), self._signed_in(attempt, identity))

    def _person(self, claims: dict[str, Any], signed_in: float | None) -> Caller:
        try:
            caller = Caller(principal_of(claims, self.settings), signed_in=signed_in)
        except UnverifiedEmail:
            self._log('The name is an email address, and the claim "email_verified" is not true.')
            problem = "The identity provider has not verified your email address."
            raise ApiError(403, problem, "Verify it there, or ask an administrator.") from None
        except (ValueError, InputError) as error:
            self._log(f"The reply is refused: {describe(error)} Its claims are: {', '.join(sorted(claims))}.")
            raise ApiError(403, "The identity provider gave no usable name or tenant for you.", _SEE_THE_LOG) from None
        if not (caller.may(READ) or caller.may(START)):
            name, roles = caller.principal.name, ", ".join(caller.principal.roles)
            held = f"Your roles there are: {roles}." if roles else "It gave no roles for you."
            problem = f"The identity provider knows you as {name}, who has no permission to use this console."
            raise ApiError(403, problem, f"{held} Ask an administrator for access.")
        return caller

    def _signed_in(self, attempt: Attempt, identity: dict[str, Any]) -> float | None:
        """Whoever holds the browser can take prompt=login out of the address, so only auth_time shows it was obeyed."""
        at = sign_in_time(identity)
        if identity.get("auth_time") is None and attempt.purpose != "enter" and self.settings.trust_prompt_login:
            return time.time()
        if attempt.purpose == "confirm" and at is None:
            self._log(
                "The ID token has no usable auth_time, which a critical approval needs. "
                "If the provider cannot send one, set server.oidc.trust_prompt_login."
            )
            raise refused("The identity provider did not say when you signed in.", _SEE_THE_LOG)
        if attempt.purpose == "confirm" and at is not None and time.time() - at > self._recent_seconds:
            raise refused("The identity provider did not have you sign in again.", "Sign out there, then try again.")
        return at

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[StarletteOAuth2App]:
        """Discovery is read each time: sign-ins are few, and nobody is then sent to a provider that is down."""
        try:
            async with asyncio.timeout(_SECONDS):
                yield await self._discover()
        except Exception as error:  # a reply of the wrong shape can raise anything
            self._log(describe(error))
            if isinstance(error, AuthlibBaseError) and error.error == "invalid_grant":
                raise refused("This sign-in has been used already, or has expired.") from None
            is_down = isinstance(error, httpx2.HTTPStatusError) and error.response.is_server_error
            if is_down or isinstance(error, httpx2.TransportError | TimeoutError):
                hint = "Try again later, or use a token."
                raise ApiError(503, "The identity provider is not answering.", hint) from None
            raise refused("The identity provider's reply cannot be accepted.", _SEE_THE_LOG) from None

    async def _discover(self) -> StarletteOAuth2App:
        settings = self.settings
        scope = " ".join(dict.fromkeys(["openid", *settings.scopes]))
        client = StarletteOAuth2App(
            StarletteIntegration("oidc"),
            client_id=settings.client_id,
            client_secret=self._secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": scope, "code_challenge_method": "S256", "verify": self._tls, "timeout": _SECONDS},
        )
        found = await client.load_server_metadata()
        for name in (*_ENDPOINTS, *found.keys() & {"userinfo_endpoint"}):
            if not is_secure(found.get(name, "")):
                raise ValueError(f"its {name} is not an https address")
        found["id_token_signing_alg_values_supported"] = ALGORITHMS
        methods = found.get("token_endpoint_auth_methods_supported", ())
        if self._secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return client

    def _log(self, text: str) -> None:
        text = shorten(printable(Redactor(self.secrets).scrub(text)), 1000)
        logger.error(f"A sign-in with {self.settings.issuer} failed. {text}")


def _merged(identity: dict[str, Any], userinfo: dict[str, Any]) -> dict[str, Any]:
    """The ID token's claims win. An email address counts as verified only where a source says so of that address."""
    claims = {**userinfo, **identity}
    sources = [it for it in (identity, userinfo) if it.get("email") == claims.get("email") and "email_verified" in it]
    return claims | {"email_verified": sources[0]["email_verified"] if sources else False}
