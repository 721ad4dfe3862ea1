"""The settings for an identity provider."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from planrail.documents.shapes import Shape
from planrail.plans.document import Names
from planrail.project.addresses import LOOPBACK, Address
from planrail.tools.context import DEFAULT_TENANT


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


class Oidc(Shape):
    issuer: Address
