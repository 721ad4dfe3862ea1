"""The `server` section of planrail.yaml."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from planrail.documents.shapes import Shape
from planrail.plans.document import Names, Seconds
from planrail.tools.context import DEFAULT_TENANT

LOOPBACK = ("localhost", "127.0.0.1", "::1")

Count = Annotated[int, Field(ge=1)]
Notice = Literal["request.opened", "request.closed", "run.ended", "turn.ended"]


def _address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("This is not an address. Write it as https://host/path.")
    return text


Address = Annotated[str, AfterValidator(_address)]


class Limits(Shape):
    body_bytes: Count = 1_000_000
    requests_per_second: Count = 100
    streams_each: Count = 20
    streams: Count = 500
    active_runs: Count = 500


class Jwt(Shape):
    issuer: str
    audience: str
    jwks_url: Address
    name_claim: str = "sub"
    roles_claim: str = "roles"
    permissions_claim: str = "permissions"
    tenant_claim: str | None = None
    tenant: str = DEFAULT_TENANT
    grants: dict[str, Names] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        parts = urlsplit(self.jwks_url)
        if parts.scheme != "https" and parts.hostname not in LOOPBACK:
            raise ValueError("Keys fetched over plain HTTP could be anyone's. Give jwks_url as https://…")
        if {"tenant", "tenant_claim"} <= self.model_fields_set:
            raise ValueError('"tenant" and "tenant_claim" do not go together. Remove one.')
        return self


class Webhook(Shape):
    url: Address
    secret_env: str
    events: list[Notice] = Field(default=["request.opened", "run.ended"], min_length=1)
    tenant: str | None = None


class ServerSettings(Shape):
    limits: Limits = Field(default_factory=Limits)
    jwt: Jwt | None = None
    webhooks: dict[str, Webhook] = Field(default_factory=dict)
    recent_sign_in: Seconds = 300
    session_seconds: Seconds = 12 * 3600
    shutdown_seconds: float = Field(default=20, ge=0, le=3600)
