"""The settings for an identity provider."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from planrail.documents.shapes import Shape
from planrail.plans.document import Names
from planrail.project.addresses import LOOPBACK, Address
from planrail.tools.context import DEFAULT_TENANT


def is_secure(address: str) -> bool:
    parts = urlsplit(address)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)


class ClaimMapping(Shape):
    name_claim: str = "sub"
    roles_claim: str = "roles"
    permissions_claim: str = "permissions"
    tenant_claim: str | None = None
    tenant: str = DEFAULT_TENANT
    grants: dict[str, Names] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_tenant(self) -> Self:
        if {"tenant", "tenant_claim"} <= self.model_fields_set:
            raise ValueError('"tenant" and "tenant_claim" do not go together. Remove one.')
        return self


class Jwt(ClaimMapping):
    issuer: str
    audience: str
    jwks_url: Address

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not is_secure(self.jwks_url):
            raise ValueError("Keys fetched over plain HTTP could be anyone's. Give jwks_url as https://…")
        return self


class Oidc(ClaimMapping):
    issuer: Address
    client_id: str = Field(min_length=1)
    client_secret_env: str | None = Field(default=None, min_length=1)
    label: str = Field(default="single sign-on", min_length=1)
    scopes: Names = Field(default=["openid", "profile", "email"])
    userinfo: bool = True
    trust_prompt_login: bool = False

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not is_secure(self.issuer):
            raise ValueError("A provider reached over plain HTTP could be anyone. Give issuer as https://…")
        return self
