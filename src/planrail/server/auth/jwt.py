"""Checks JWTs against an identity provider's published keys."""

import asyncio
import time
from typing import Any

import httpx2
import jwt

from planrail.errors import InputError, describe
from planrail.project.sign_in_settings import Jwt
from planrail.server.auth.claims import ALGORITHMS, LEEWAY, principal_of, sign_in_time
from planrail.server.auth.permissions import Caller
from planrail.server.errors import ApiError, logger
from planrail.text import printable, shorten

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
            if (algorithm := header.get("alg")) not in ALGORITHMS or key.get("alg", algorithm) != algorithm:
                raise ValueError("its algorithm is not allowed")
            claims = jwt.decode(
                token, jwt.PyJWK(key, algorithm), ALGORITHMS, {"require": ["exp", "iss", "aud"]},
                audience=settings.audience, issuer=settings.issuer, leeway=LEEWAY,
            )  # fmt: skip
            return Caller(principal_of(claims, settings), float(claims["exp"]), sign_in_time(claims))
        except (jwt.PyJWTError, ValueError, TypeError) as error:
            why = error.message if isinstance(error, InputError) else str(error)
            raise ApiError(401, f"The JWT is refused: {shorten(printable(why), 200).rstrip('.')}.") from None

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
