"""planrail.yaml together with what overrides it: the inside of a `Project`, which the commands use directly."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from planrail.documents.files import Document, read_document
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.planners.settings import Planning
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.project.config import Config
from planrail.project.discovery import beside, import_from_beside, read_config
from planrail.project.server_settings import ServerSettings
from planrail.tools.adapters.openapi.loading import openapi_tools
from planrail.tools.adapters.programs import program_tool
from planrail.tools.adapters.python import load_tools
from planrail.tools.agent_tools import AgentTools
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.tool import Tool

if TYPE_CHECKING:  # a check needs neither, and starts sooner without them
    from planrail.runtime.run_request import RunRequest
    from planrail.runtime.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class Overrides:
    config: str | None = None  # the file to read
    tools: Sequence[str] = ()
    mcp: Sequence[str] = ()
    model: str | None = None
    planner: str | None = None
    bundle: str | None = None
    temporal: str | None = None


class Workspace:
    """`origin` is what a stored run records of the workspace that started it. Overrides take its place."""

    def __init__(self, overrides: Overrides, origin: dict[str, Any] | None = None) -> None:
        recorded = origin or {}
        path = overrides.config or recorded.get("config")
        self._file = read_config(path) if path or origin is None else _config_in(origin["folder"])
        self._bundle = overrides.bundle or None
        self.config = self._read_settings()
        self.temporal = overrides.temporal or self.config.temporal or None
        self.origin: dict[str, Any] = {
            "folder": recorded.get("folder") or os.getcwd(),
            "config": self._file and os.path.abspath(self._file.name),
            "tools": [*map(os.path.abspath, overrides.tools)] or recorded.get("tools", []),
            "mcp": [*map(os.path.abspath, overrides.mcp)] or recorded.get("mcp", []),
            "model": overrides.model or recorded.get("model"),
            "planner": overrides.planner or recorded.get("planner"),
        }

    def _read_settings(self) -> Config:
        if not (self._file and self._file.value):
            return Config()
        import_from_beside(self._file)
        return validated(Config, self._file)

    def _paths(self, name: str) -> list[str]:
        configured = [beside(self._file, path) for path in getattr(self.config, name)] if self._file else []
        return list(dict.fromkeys(map(os.path.normpath, [*configured, *self.origin[name]])))

    @property
    def has_tools(self) -> bool:
        return bool(self._paths("tools") or self._paths("mcp") or self.config.programs or self.config.openapi)

    @property
    def server_settings(self) -> ServerSettings:
        return self.config.server or ServerSettings()

    def require_tools(self) -> None:
        if not self.has_tools:
            raise InputError("No tools are loaded.", "List their files under tools: in planrail.yaml.", code="no_tools")

    def _own_tools(self) -> list[Entry]:
        folder = beside(self._file, "") if self._file else os.getcwd()
        tools = [entry for path in self._paths("tools") for entry in load_tools(_short(path))]
        tools += [program_tool(name, program, folder) for name, program in self.config.programs.items()]
        for name, api in self.config.openapi.items():
            tools += openapi_tools(
                name, _short(os.path.join(folder, api.document)), **api.model_dump(exclude={"document"})
            )
        return tools

    @property
    def tool_options(self) -> dict[str, dict[str, Any]]:
        return {pattern: options.given() for pattern, options in self.config.tool_options.items()}

    def probes(self) -> list[Any]:
        """The probes and resources that the tools' files define."""
        entries = [entry for path in self._paths("tools") for entry in load_tools(_short(path))]
        return [entry for entry in entries if not isinstance(entry, Tool)]

    def catalog(self) -> Catalog:
        """For looking at the tools, not for calling them: any MCP server is stopped again."""
        if not self._paths("mcp"):
            return Catalog(self._own_tools()).with_options(self.tool_options if self.has_tools else {})
        from planrail.runtime.blocking import as_blocking

        with as_blocking(self.runtime(":memory:")) as runtime:
            return runtime.catalog

    def runtime(
        self,
        store: str,
        *,
        with_tools: bool = True,
        with_planner: bool = True,
        with_temporal: bool = True,
        keep_settings: bool = False,
    ) -> "Runtime":
        """With `keep_settings`, where the configuration sets no policy or budget, a stored run keeps its own."""
        from planrail.checks.plan import parse_facts
        from planrail.runtime.runtime import Runtime, coordinator_of

        config, planning = self.config, self.planning()
        is_overridden = bool(self.origin["planner"] or self.origin["model"])
        if self._bundle and not is_overridden:
            planning["model"] = None
        runtime = Runtime(
            self._own_tools() if with_tools else (),
            store=store,
            planner=self.origin["planner"] or (config.planner if with_planner and not self._bundle else None),
            budget=config.budget or (None if keep_settings else Budget()),
            policy=config.policy or (None if keep_settings else Policy()),
            mcp=self._paths("mcp") if with_tools else (),
            tool_options=self.tool_options
            if with_tools and self.has_tools
            else None,  # with no tools, they are an agent's
            secrets=config.secrets,
            temporal=self.temporal if with_temporal and store != ":memory:" else None,
            bundle=self._bundle,
            **planning,
        )
        coordinator = coordinator_of(runtime)
        coordinator.bundles.follows_rollout = not is_overridden  # what is rolled out overrides the file
        coordinator.origin = coordinator.conversations.origin = self.origin
        coordinator.conversations.starting_facts = [str(fact) for fact in parse_facts(config.facts)]
        if not self.has_tools:
            coordinator.conversations.agent_tools = AgentTools(self.tool_options)
        return runtime

    def planning(self) -> dict[str, Any]:
        """The arguments of Runtime that set up its planners."""
        from planrail.models.providers import model_named

        config = self.config
        name, price = self.origin["model"] or config.model, config.model_price
        return {
            "model": name and model_named(name, config.model_settings, (price.input, price.output) if price else None),
            "planning": config.planning and self._with_whole_paths(config.planning),
            "planners": {name: self._with_whole_paths(given) for name, given in config.planners.items()},
        }

    def planning_as_written(self) -> tuple[dict[str, Any], str]:
        """For a bundle, with the folder that its paths start from."""
        config, written = self.config, (self._file and self._file.value) or {}
        name, price = self.origin["model"] or config.model, config.model_price
        given = {
            "planner": self.origin["planner"] or config.planner or "auto",
            "model": name and {"name": name, "settings": config.model_settings, "price": price and price.model_dump()},
            **{key: written.get(key) for key in ("planning", "planners")},
        }
        return given, beside(self._file, "") if self._file else os.getcwd()

    def _with_whole_paths(self, settings: Planning) -> dict[str, Any]:
        def whole(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(whole, value))
            return beside(self._file, value) if self._file and isinstance(value, str) else value

        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        return {name: whole(value) if name in ("plans", "machine") else value for name, value in given.items()}

    def inputs(self) -> dict[str, Any]:
        """The inputs that every run starts with."""
        configured = self.config.inputs
        if isinstance(configured, str) and self._file:
            configured = read_inputs(beside(self._file, configured))
        if not isinstance(configured, dict | None):
            raise InputError(
                "inputs in the configuration must be a mapping, or a file's name.", "Write inputs: {name: value}."
            )
        return dict(configured or {})

    def defaults(self) -> "RunRequest":
        """The inputs and facts that every run starts with, and what to achieve if nothing is asked."""
        from planrail.runtime.run_request import RunRequest

        return RunRequest(inputs=self.inputs(), facts=self.config.facts, achieve=self.config.achieve)


def _config_in(folder: str) -> Document | None:
    path = os.path.join(folder, "planrail.yaml")
    return read_config(path) if os.path.exists(path) else None


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def read_inputs(path: str) -> dict[str, Any]:
    inputs = read_document(path).value
    if not isinstance(inputs, dict | None):
        raise InputError(
            f"{path} does not hold inputs.", 'Write a mapping of names to values, such as {"source": "app"}.'
        )
    return inputs or {}
