"""The tools of an agent on another framework. Planrail has their definitions and options; the agent has their code."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from planrail.documents.shapes import validated
from planrail.errors import InputError, ToolFailed
from planrail.tools.foreign import Validator
from planrail.tools.options import Options
from planrail.tools.tool import Tool


class Definition(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]
    validates: bool  # its framework checks its arguments, and may change them


class AgentTools:
    def __init__(self, options: Mapping[str, Mapping[str, Any]]) -> None:
        """`options` are by name or pattern, and later ones win."""
        self._options = {
            name: validated(Options, given, f'The options of "{name}"').given() for name, given in options.items()
        }
        for name, given in self._options.items():
            if unusable := given.keys() & {"name", "queue"}:
                raise InputError(f'"{name}" is an agent\'s own tool, so it cannot be given a {min(unusable)}.')
        self._made: dict[str, tuple[Definition, Tool[..., Any]]] = {}

    @property
    def patterns(self) -> list[str]:
        return list(self._options)

    def tool_for(self, definition: Definition) -> Tool[..., Any]:
        known = self._made.get(definition.name)
        if known is None or known[0] != definition:
            known = self._made[definition.name] = definition, self._make(definition)
        return known[1]

    def _make(self, definition: Definition) -> Tool[..., Any]:
        def call(**arguments: Any) -> None:
            raise ToolFailed("only its own agent can call it")

        call._planrail_agent_tool = True  # type: ignore[attr-defined]
        if definition.validates:  # each call brings the real one, which may depend on its context
            call._planrail_validator = Validator(dict)  # type: ignore[attr-defined]
        options: Any = {"name": definition.name, "description": definition.description}
        for pattern, given in self._options.items():
            if fnmatchcase(definition.name, pattern):
                options |= given
        return Tool.from_schema(call, definition.schema, **options)


def is_an_agents(tool: Tool[..., Any]) -> bool:
    return hasattr(tool._handler.function, "_planrail_agent_tool")
