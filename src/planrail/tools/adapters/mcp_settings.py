"""Reads the `mcpServers` file, with its environment variables filled in and its secrets noted."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import unquote

from pydantic import ConfigDict, Field, model_validator

from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError
from planrail.plans.document import Name, Seconds
from planrail.redaction import SHORTEST

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|cookie|auth(?!or(?!i[sz]))|(^|_)(pat|pass)$", re.IGNORECASE
)
_SETTING_NAME = re.compile(r"[_-](path|file|dir|mode|type|enabled)$|max_tokens", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")


class McpServerSettings(Shape):
    model_config = ConfigDict(extra="ignore")  # the file is shared with other clients, which add their own keys

    command: str | None = None
    args: list[Name] = Field(default_factory=list)
    env: dict[str, Name] = Field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    type: str | None = None
    disabled: bool = False
    trusted: bool | None = None
    clean_errors: bool = False
    startup_timeout: Seconds = 60

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError('A server needs exactly one of "command" and "url". Add one.')
        if self.type == "sse":
            raise ValueError("The older SSE transport is not supported. Use the server's streamable HTTP address.")
        return self


class _ServersFile(Shape):
    model_config = ConfigDict(extra="ignore")

    servers: dict[str, McpServerSettings] = Field(alias="mcpServers")


class McpConfiguration:
    """The settings of each enabled server, and the secrets in them, which must stay out of the journal."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        document = dict(source) if isinstance(source, Mapping) else read_document(source)
        listed = validated(_ServersFile, document, "MCP servers").servers
        self.secrets: dict[str, str] = {}
        self.servers = {
            name: self._expanded(name, settings) for name, settings in listed.items() if not settings.disabled
        }

    def _expanded(self, server: str, settings: McpServerSettings) -> McpServerSettings:
        """Fills in ${VARIABLE} and ${VARIABLE:-default}, and collects the secrets."""

        def variable(match: re.Match[str]) -> str:
            value = os.environ.get(match[1]) if match[2] is None else os.environ.get(match[1]) or match[2]
            if value is None:
                raise InputError(f'MCP server "{server}" needs ${{{match[1]}}}, which is not set.', "Export it.")
            if _names_a_secret(match[1]):
                self._add_secret(match[1], value)
            return value

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(item) for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item) for item in value]
            if not isinstance(value, str):
                return value
            text = _VARIABLE.sub(variable, value)
            for password in _URL_PASSWORD.findall(text):
                self._add_secret(f"{server}.password", password)
                self._add_secret(f"{server}.password", unquote(password))
            return text

        filled = McpServerSettings.model_validate(expand(settings.model_dump()))
        for name, value in (filled.env | filled.headers).items():
            if _names_a_secret(name):
                self._add_secret(f"{server}.{name}", re.sub(r"(?i)^(bearer|basic|token) +", "", value))
        return filled

    def _add_secret(self, name: str, secret: str) -> None:
        if len(secret) >= SHORTEST and secret not in self.secrets.values():
            self.secrets[f"{name}.{len(self.secrets)}" if name in self.secrets else name] = secret


def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)
