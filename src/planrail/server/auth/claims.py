"""What an identity provider's claims say about a person."""

import contextlib
import time
from typing import Any

from planrail.project.sign_in_settings import ClaimMapping
from planrail.text import printable
from planrail.tools.context import Principal, named

# No HS256: whoever can check such a signature can also make one.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
LEEWAY = 30


class UnverifiedEmail(ValueError):
    """Anyone could have typed a colleague's address."""


def principal_of(claims: dict[str, Any], mapping: ClaimMapping) -> Principal:
    name = _text(claims, mapping.name_claim)
    if mapping.name_claim == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise UnverifiedEmail("its email address is not verified")
    roles = _names(claims, mapping.roles_claim)
    granted = [permission for role in roles for permission in mapping.grants.get(role, ())]
    permissions = dict.fromkeys([*_names(claims, mapping.permissions_claim), *granted])
    tenant = _text(claims, mapping.tenant_claim) if mapping.tenant_claim else mapping.tenant
    return named(Principal(name, tuple(roles), tuple(permissions), tenant))


def sign_in_time(claims: dict[str, Any]) -> float | None:
    at = claims.get("auth_time")
    return at if isinstance(at, int | float) and at <= time.time() + LEEWAY else None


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
