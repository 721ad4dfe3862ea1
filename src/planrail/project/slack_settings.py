"""The settings for approvals in Slack."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from planrail.documents.shapes import Shape
from planrail.project.addresses import LOOPBACK, Address
from planrail.text import brief, printable
from planrail.tools.context import DEFAULT_TENANT


def _id(first_letters: str, what: str) -> AfterValidator:
    """Names will not do: people can change them, and take each other's."""

    def check(text: str) -> str:
        if not re.fullmatch(f"[{first_letters}][A-Z0-9]{{2,}}", text):
            raise ValueError(f"{brief(text)} is not a Slack {what} id. Give one such as {first_letters[0]}0123456789.")
        return text

    return AfterValidator(check)


def _name(text: str) -> str:
    if not text.strip() or printable(text) != text:
        raise ValueError(f"{brief(text)} cannot be a name. Give a name.")
    return text.strip()


def _encrypted(url: str) -> str:
    if (parts := urlsplit(url)).scheme != "https" and parts.hostname not in LOOPBACK:
        raise ValueError("The token would be sent unencrypted. Use https.")
    return url


Name = Annotated[str, AfterValidator(_name)]


class SlackPerson(Shape):
    name: Name
    roles: list[str] = Field(default_factory=list)


class Slack(Shape):
    workspace: Annotated[str, _id("T", "workspace")]
    channel: Annotated[str, _id("CG", "channel")]
    people: dict[Annotated[str, _id("UW", "member")], SlackPerson] = Field(default_factory=dict)
    tenant: Name = DEFAULT_TENANT
    token_env: str = "SLACK_BOT_TOKEN"
    signing_secret_env: str = "SLACK_SIGNING_SECRET"
    messages_per_run: int = Field(default=5, ge=1)
    api_url: Annotated[Address, AfterValidator(_encrypted)] = "https://slack.com/api/"
