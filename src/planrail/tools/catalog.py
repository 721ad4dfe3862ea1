"""The tools, resources and probes that a run may use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from planrail.errors import InputError
from planrail.text import brief, suggest
from planrail.tools.bound import read_by
from planrail.tools.probes import Probe, Resource
from planrail.tools.spec import ToolSpec
from planrail.tools.tool import Tool

Entry = Tool[..., Any] | Resource | Probe


class Catalog:
    """Tools by name. Iterating gives the tools; `entries` adds the resources and probes."""

    def __init__(self, entries: "Iterable[Entry] | Catalog" = ()) -> None:
        self._tools: dict[str, Tool[..., Any]] = {}
        self._resources: dict[str, Resource] = {}
        self._probes: dict[str, Probe] = {}
        for entry in entries.entries if isinstance(entries, Catalog) else entries:
            if isinstance(entry, Tool):
                _put(self._tools, entry.name, entry, "tools are named")
            elif isinstance(entry, Resource):
                _put(self._resources, entry.scheme, entry, "resources have the scheme")
            elif isinstance(entry, Probe):
                _put(self._probes, entry.pattern[0], entry, "probes answer for")
            else:
                raise InputError(f"{getattr(entry, '__name__', brief(entry))} is not a tool.", "Mark it with @tool.")

    @property
    def entries(self) -> list[Entry]:
        return [*self._tools.values(), *self._resources.values(), *self._probes.values()]

    @property
    def _secrets(self) -> dict[str, str]:
        """The credentials that tools made from a document hold."""
        held = (getattr(tool._handler.function, "_planrail_secrets", {}) for tool in self)
        return {name: secret for each in held for name, secret in each.items()}

    @property
    def _resolving(self) -> list[str]:
        """The tools whose own types may change, or add to, the arguments that a plan gives."""
        return sorted(tool.name for tool in self if tool._resolves)

    def _bound_for(self, rules: Sequence[tuple[str, str | None]]) -> dict[str, dict[str, Any]]:
        """Maps each tool to the bound values that its criteria or these rules, each a pattern and `when`, read."""
        found = {}
        for tool in (tool for tool in self if tool._bound_values):
            conditions = [when for pattern, when in rules if when and fnmatchcase(tool.name, pattern)]
            if read := read_by([*conditions, *tool.spec.success_criteria], tool._bound_values):
                found[tool.name] = read
        return found

    @cached_property
    def specs(self) -> Mapping[str, ToolSpec]:
        return {name: tool.spec for name, tool in self._tools.items()}

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool[..., Any]:
        return self._tools[name]

    def with_options(self, options: Mapping[str, Mapping[str, Any]]) -> "Catalog":
        """A copy with options set on each tool that a name, or a pattern such as `git.*`, matches."""
        tools = dict(self._tools)
        for pattern, changes in options.items():
            names = [name for name in tools if fnmatchcase(name, pattern)]
            if not names:
                raise InputError(f'Options are set for "{pattern}", but no tool matches.', suggest(pattern, tools))
            for name in names:
                tools[name] = tools[name].with_options(**changes)
        return Catalog([*tools.values(), *self._resources.values(), *self._probes.values()])


def _put(table: dict[str, Any], key: str, entry: Entry, clash: str) -> None:
    if table.setdefault(key, entry) is not entry:
        raise InputError(f'Two {clash} "{key}".', "Rename or remove one of them.")
