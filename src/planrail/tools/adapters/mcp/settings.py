"""One server's entry in a file of MCP servers."""

import json
from typing import Annotated, Any, Self

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, model_validator

from planrail.documents.shapes import Shape
from planrail.plans.document import Seconds

_CURSOR_CALLBACK_PORT = 8787

_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if type(value) in (int, float, bool) else value)]
_Scopes = Annotated[list[str], BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)]


class OAuthSettings(Shape):
    model_config = ConfigDict(extra="ignore")

    client_id: _Text | None = Field(default=None, validation_alias=AliasChoices("clientId", "CLIENT_ID"))
    client_secret: str | None = Field(default=None, validation_alias=AliasChoices("clientSecret", "CLIENT_SECRET"))
    callback_port: int | None = Field(default=None, alias="callbackPort", ge=0, le=65535)
    scopes: _Scopes | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_registered_for_cursor(cls, data: Any) -> Any:
        is_cursors = isinstance(data, dict) and "CLIENT_ID" in data
        return {"callbackPort": _CURSOR_CALLBACK_PORT, **data} if is_cursors else data


class McpServerSettings(Shape):
    model_config = ConfigDict(extra="ignore")  # the file is shared with other clients, which add their own keys

    command: str | None = None
    args: list[_Text] = Field(default_factory=list)
    env: dict[str, _Text | None] = Field(default_factory=dict)  # None takes away what the env file gives
    env_file: str | None = Field(None, alias="envFile")
    cwd: str | None = None
    sandboxed: bool = Field(False, alias="sandboxEnabled")
    url: str | None = None
    headers: dict[str, _Text] = Field(default_factory=dict)
    headers_helper: str | None = Field(None, alias="headersHelper")
    oauth: OAuthSettings = Field(default_factory=OAuthSettings)
    type: str | None = None
    trusted: bool | None = None
    clean_errors: bool = False
    startup_timeout: Seconds = 60

    @model_validator(mode="before")
    @classmethod
    def _in_one_spelling(cls, data: Any) -> Any:
        """Cursor calls it `auth`. Other clients put a word or a boolean under either key."""
        if not isinstance(data, dict):
            return data
        return data | {"oauth": next((data[key] for key in ("oauth", "auth") if isinstance(data.get(key), dict)), {})}

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError('A server needs exactly one of "command" and "url". Add or remove one.')
        return self

    @property
    def obstacle(self) -> str | None:
        """Why this server, which another client can use, is left out."""
        if self.sandboxed:
            return "It asks for a sandbox (sandboxEnabled), and Planrail has none."
        scheme = (self.url or "").partition("://")[0].lower()
        if scheme in ("ws", "wss", "unix", "pipe") or self.type == "ws":
            return "Planrail speaks stdio and HTTP, not WebSocket, and not over a Unix socket or named pipe."
        return None


class Switch(Shape):
    """Read first, since the rest of an entry that is switched off need not be valid."""

    model_config = ConfigDict(extra="ignore")

    disabled: bool = False
    enabled: bool = True
