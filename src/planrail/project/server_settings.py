"""The `server` section of planrail.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from planrail.documents.shapes import Shape
from planrail.plans.document import Seconds
from planrail.project.addresses import Address
from planrail.project.sign_in_settings import Jwt, Oidc
from planrail.project.slack_settings import Slack

Count = Annotated[int, Field(ge=1)]
Notice = Literal["request.opened", "request.closed", "run.ended", "turn.ended"]


class Limits(Shape):
    body_bytes: Count = 1_000_000
    requests_per_second: Count = 100
    streams_each: Count = 20
    streams: Count = 500
    active_runs: Count = 500


class Webhook(Shape):
    url: Address
    secret_env: str
    events: list[Notice] = Field(default=["request.opened", "run.ended"], min_length=1)
    tenant: str | None = None


class ServerSettings(Shape):
    limits: Limits = Field(default_factory=Limits)
    public_url: Address | None = None  # of the console, as people's browsers reach it
    jwt: Jwt | None = None
    oidc: Oidc | None = None
    slack: Slack | None = None
    webhooks: dict[str, Webhook] = Field(default_factory=dict)
    recent_sign_in: Seconds = 300
    session_seconds: Seconds = 12 * 3600
    shutdown_seconds: float = Field(default=20, ge=0, le=3600)
