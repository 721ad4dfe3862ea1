"""Checks JWTs against an identity provider's published keys."""

import asyncio
import contextlib
import time
from typing import Any

import httpx2
import jwt

from planrail.errors import InputError, describe
from planrail.project.sign_in_settings import Jwt
from planrail.server.auth.permissions import Caller
from planrail.server.errors import ApiError, logger
from planrail.text import printable, shorten
from planrail.tools.context import Principal, named

# No HS256: whoever can check such a signature can also make one.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_LEEWAY = 30
_KEYS_LAST = 600
REFETCH_SECONDS = 10  # made-up key ids must not flood the provider


class Verifier:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._keys: dict[str | None, dict[str, Any]] = {}
        self._fetched = self._tried = float("-inf")
        self._fetching = asyncio.Lock()

    async def caller(self, token: str) -> Caller:
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
            key = await self._key(header.get("kid"))
            if (algorithm := header.get("alg")) not in _ALGORITHMS or key.get("alg", algorithm) != algorithm:
                raise ValueError("its algorithm is not allowed")
            claims = jwt.decode(
                token, jwt.PyJWK(key, algorithm), _ALGORITHMS, {"require": ["exp", "iss", "aud"]},
                audience=settings.audience, issuer=settings.issuer, leeway=_LEEWAY,
            )  # fmt: skip
            return self._caller(claims)
        except (jwt.PyJWTError, ValueError, TypeError) as error:
            why = error.message if isinstance(error, InputError) else str(error)
            raise ApiError(401, f"The JWT is refused: {shorten(printable(why), 200).rstrip('.')}.") from None

    def _caller(self, claims: dict[str, Any]) -> Caller:
        settings = self._settings
        roles = _names(claims, settings.roles_claim)
        granted = [permission for role in roles for permission in settings.grants.get(role, ())]
        permissions = dict.fromkeys([*_names(claims, settings.permissions_claim), *granted])
        tenant = _text(claims, settings.tenant_claim) if settings.tenant_claim else settings.tenant
        principal = named(Principal(_text(claims, settings.name_claim), tuple(roles), tuple(permissions), tenant))
        signed_in = claims.get("auth_time")
        is_past = isinstance(signed_in, int | float) and signed_in <= time.time() + _LEEWAY
        return Caller(principal, float(claims["exp"]), signed_in if is_past else None)

    async def _key(self, id: str | None) -> dict[str, Any]:
        if id not in self._keys or time.monotonic() - self._fetched > _KEYS_LAST:
            async with self._fetching:
                if time.monotonic() - self._tried > REFETCH_SECONDS:
                    await self._fetch()
        if time.monotonic() - self._fetched > 6 * _KEYS_LAST:  # old keys outlast a short outage, but not for ever
            raise ApiError(503, "The identity provider's keys cannot be read.", "The service's log has the cause.")
        if id not in self._keys:
            raise ValueError("the provider has no key with its id")
        return self._keys[id]

    async def _fetch(self) -> None:
        try:
            async with httpx2.AsyncClient(timeout=5) as client:
                listed = (await client.get(self._settings.jwks_url)).raise_for_status().json()["keys"]
            keys = [key for key in listed if key.get("use", "sig") == "sig"]
            self._keys = {key.get("kid"): key for key in keys} | ({None: keys[0]} if len(keys) == 1 else {})
            self._fetched = time.monotonic()
        except Exception as error:
            logger.error(printable(f"Cannot fetch the identity provider's keys: {describe(error)}"))
        self._tried = time.monotonic()


def _claim(claims: dict[str, Any], name: str) -> Any:
    """A name may be a path, as in realm_access.roles, or hold dots itself, as a URL does."""
    found: Any = claims
    with contextlib.suppress(LookupError, TypeError):
        for part in [name] if name in claims else name.split("."):
            found = found[part]
        return found
    return None


def _text(claims: dict[str, Any], name: str) -> str:
    if not isinstance(value := _claim(claims, name), str):
        raise ValueError(f'it has no text in the claim "{name}"')
    return value


def _names(claims: dict[str, Any], name: str) -> list[str]:
    value = _claim(claims, name)
    listed = value.split() if isinstance(value, str) else value if isinstance(value, list) else []
    return [item for item in listed if isinstance(item, str) and printable(item) == item]
