"""The ${...} variables of Claude Code, VS Code and Cursor. One that cannot be filled in is an error."""

import os
import re
from pathlib import Path
from typing import Any

from planrail.errors import InputError
from planrail.tools.adapters.mcp.secrets import FoundSecrets, names_a_secret

_VARIABLE = re.compile(r"\$\{((?:[^{}]|\{[^{}]*\})*+)(\}?)")  # a default may hold another variable
_OF_THE_ENVIRONMENT = re.compile(r"(?:env:)?(\w+)(?::-(.*))?", re.DOTALL)


class Variables:
    def __init__(self, folder: Path, inputs: Any, secrets: FoundSecrets) -> None:
        self._folder, self._secrets = folder, secrets
        declared = inputs if isinstance(inputs, list) else []
        self._inputs = {str(entry.get("id")): entry for entry in declared if isinstance(entry, dict)}
        self._predefined = {
            **dict.fromkeys(["workspaceFolder", "workspaceRoot", f"workspaceFolder:{folder.name}"], str(folder)),
            **dict.fromkeys(["workspaceFolderBasename", "workspaceRootFolderName"], folder.name),
            **dict.fromkeys(["pathSeparator", "/"], os.sep),
            "userHome": os.path.expanduser("~"),
            "cwd": os.getcwd(),
        }

    def fill(self, server: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(server, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(server, item) for item in value]
        if not isinstance(value, str):
            return value
        text = _VARIABLE.sub(lambda match: self._value(server, match), value)
        self._secrets.add_passwords_in(server, text)
        return text

    def _value(self, server: str, match: re.Match[str]) -> str:
        name = match[1]
        if not match[2]:  # the text is not quoted, since it may be a password
            raise InputError(f'MCP server "{server}" has a "${{" that is never closed.', 'Add the "}".')
        if name in self._predefined:
            return self._predefined[name]
        if name.startswith("input:"):
            return self._input(server, name.removeprefix("input:"))
        if not (variable := _OF_THE_ENVIRONMENT.fullmatch(name)):
            raise InputError(
                f'MCP server "{server}" uses {match[0]}, which Planrail cannot fill in.',
                "Write its value, or ${NAME} for an environment variable.",
            )
        name, default = variable.groups()
        value = os.environ.get(name)
        if value is None and name in ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT"):
            return str(self._folder)
        if not value and default is not None:
            value = self.fill(server, default)
        if value is None:
            raise InputError(f'MCP server "{server}" needs ${{{name}}}, which is not set.', "Export it.")
        if names_a_secret(name):
            self._secrets.add(name, value)
        return value

    def _input(self, server: str, id: str) -> str:
        """VS Code would ask. A service has nobody to ask, so the answer comes from the environment."""
        declared = self._inputs.get(id, {})
        name = "PLANRAIL_INPUT_" + re.sub(r"\W", "_", id).upper()
        value = os.environ.get(name)
        if value is None and isinstance(declared.get("default"), str | int):
            rest = Variables(self._folder, None, self._secrets)  # without the inputs, so that none refers to itself
            value = rest.fill(server, str(declared["default"]))
        if value is None:
            raise InputError(f'MCP server "{server}" needs ${{input:{id}}}, which has no default.', f"Export {name}.")
        if declared.get("password") or names_a_secret(name):
            self._secrets.add(name, value)
        return value
