"""Reads a file of MCP servers as Claude Desktop, Claude Code, VS Code and Cursor write it."""

import io
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from planrail.documents.files import read_document, read_text
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.redaction import without_scheme
from planrail.text import printable
from planrail.tools.adapters.mcp.secrets import FoundSecrets, names_a_secret
from planrail.tools.adapters.mcp.settings import McpServerSettings, Switch
from planrail.tools.adapters.mcp.variables import Variables

Source = str | os.PathLike[str] | Mapping[str, Any]

# VS Code also nests them: in settings.json, a .code-workspace file and devcontainer.json.
_SECTIONS = ((), ("mcp",), ("settings", "mcp"), ("customizations", "vscode", "mcp"))
_WITH_VARIABLES = {"command", "args", "env", "env_file", "cwd", "url", "headers", "oauth"}

logger = logging.getLogger("planrail")


class McpConfiguration:
    """The settings of each enabled server, or of `only` one, and the secrets in them."""

    def __init__(self, source: Source, only: str | None = None) -> None:
        self.file = None if isinstance(source, Mapping) else os.path.abspath(source)
        where = "MCP servers" if isinstance(source, Mapping) else os.fspath(source)
        self._project = _project_of(Path(self.file)) if self.file else None
        self._folder = self._project or Path.cwd()
        entries, inputs = _entries(dict(source) if isinstance(source, Mapping) else _read(where), self._folder, where)
        self.secrets = FoundSecrets()
        self._variables = Variables(self._folder, inputs, self.secrets)
        self.servers: dict[str, McpServerSettings] = {}
        for name, entry in entries.items():
            if only not in (None, name):
                continue
            what = f'{where}, server "{name}"'
            if not isinstance(entry, Mapping):
                raise InputError(f"{what} must be an object.", 'Write it as {"command": ...} or {"url": ...}.')
            if (switch := validated(Switch, dict(entry), what)).disabled or not switch.enabled:
                continue
            settings = validated(McpServerSettings, dict(entry), what)
            if settings.obstacle:
                logger.warning(printable(f'MCP server "{name}" is left out. {settings.obstacle}'))
            else:
                self.servers[name] = self._completed(name, settings)

    def _completed(self, server: str, given: McpServerSettings) -> McpServerSettings:
        filled = given.model_dump() | self._variables.fill(server, given.model_dump(include=_WITH_VARIABLES))
        filled["cwd"] = self._path(filled["cwd"] or "") if filled["cwd"] or self._project else None
        if given.command is not None:
            filled["command"] = os.path.expanduser(filled["command"])
            if given.env_file:
                filled["env"] = self._env_file(server, self._path(filled["env_file"])) | filled["env"]
        elif not re.match(r"(?i)https?://[^/]", filled["url"]):
            raise InputError(f'The url of MCP server "{server}" must start with http:// or https:// and a host.')
        settings = McpServerSettings.model_validate(filled)
        query = parse_qsl((settings.url or "").partition("?")[2])
        own = [*settings.env.items(), *settings.headers.items(), *query, ("secret", settings.oauth.client_secret)]
        for name, value in own:
            if value and names_a_secret(name):
                self.secrets.add(f"{server}.{name}", without_scheme(value))
        return settings

    def _path(self, path: str) -> str:
        return str(self._folder / os.path.expanduser(path))

    def _env_file(self, server: str, path: str) -> dict[str, str | None]:
        from dotenv import dotenv_values

        try:
            found = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
        except InputError as error:
            raise InputError(f'The envFile of MCP server "{server}": {error.message}', error.hint) from None
        for value in found.values():
            self.secrets.add_passwords_in(server, value or "")
        return found


def _project_of(file: Path) -> Path | None:
    """The folder that a project's file is for. A user's own file is for whichever folder they work in."""
    if file.parent.name in (".vscode", ".cursor", ".devcontainer"):
        return None if file.parent.parent == Path(os.path.expanduser("~")) else file.parent.parent
    return file.parent if file.name == ".mcp.json" or file.suffix == ".code-workspace" else None


def _read(name: str) -> Any:
    if not name.lower().endswith((".json", ".jsonc", ".code-workspace")):
        return read_document(name).value
    import rapidjson

    class Decoder(rapidjson.Decoder):
        def start_object(self) -> Any:
            return []

        def end_object(self, pairs: Any) -> Any:
            found: dict[str, Any] = {}
            for key, value in pairs:
                if key in found:
                    raise InputError(f'{name} has the key "{printable(key)}" twice in one object.', "Remove one.")
                found[key] = value
            return found

    text = read_text(name) + "\n"  # ends a comment on the last line
    if text.isspace():
        return None
    try:
        return Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except rapidjson.JSONDecodeError as error:
        place, _, fault = str(error).partition(": ")
        line = text.encode().count(b"\n", 0, int(place.split()[-1])) + 1
        hint = "JSON needs straight double quotes, and \\\\ for each backslash."
        if text.lstrip().startswith("```"):
            hint = "Remove the ``` lines round it."
        raise InputError(f"{name}:{line} is not valid JSON: {fault}", hint) from None
    except (RecursionError, UnicodeError) as error:
        raise InputError(f"Cannot read {name}: {error}.") from None


def _entries(document: Any, folder: Path, where: str) -> tuple[dict[str, Any], Any]:
    """The servers' entries, and VS Code's `inputs`."""
    own = _at(document, "projects", str(folder)) or _at(document, "projects", folder.as_posix())  # in ~/.claude.json
    sections = [section for section in (*(_at(document, *path) for path in _SECTIONS), own) if section]
    lists = [(key, section[key]) for section in sections for key in ("servers", "mcpServers") if key in section]
    if not lists and _at(document) and all({"command", "url"} & _at(entry).keys() for entry in document.values()):
        return document, None  # a Claude Code plugin may leave out the outer key
    if not lists:
        raise InputError(f'{where} has neither "mcpServers" nor "servers".', "List the servers under one of them.")
    entries: dict[str, Any] = {}
    for key, listed in lists:
        if not isinstance(listed, Mapping):
            raise InputError(f'{where}: "{key}" must be an object.', 'Write it as {"name": {"command": ...}}.')
        entries |= {str(name): entry for name, entry in listed.items()}
    off = own.get("disabledMcpServers") or ()
    inputs = next((section["inputs"] for section in sections if "inputs" in section), None)
    return {name: entry for name, entry in entries.items() if name not in off}, inputs


def _at(value: Any, *path: str) -> Mapping[str, Any]:
    for key in path:
        value = _at(value).get(key)
    return value if isinstance(value, Mapping) else {}
