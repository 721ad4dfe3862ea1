"""Options and planrail.yaml, put together into what a command needs."""

import getpass
import os
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic import Field, model_validator

from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError
from planrail.planners.settings import Definition, Planning, Price
from planrail.plans.document import Names
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.project.discovery import beside, import_from_beside, read_config
from planrail.project.server_settings import ServerSettings
from planrail.tools.adapters.openapi.loading import Api, openapi_tools
from planrail.tools.adapters.programs import Program, program_tool
from planrail.tools.adapters.python import load_tools
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.options import Options

if TYPE_CHECKING:
    from planrail.evaluation.trial import Conditions
    from planrail.rollout.bundle import Bundle
    from planrail.runtime.blocking import BlockingRuntime


class Config(Shape):
    tools: Names = Field(default_factory=list)
    mcp: Names = Field(default_factory=list)
    programs: dict[str, Program] = Field(default_factory=dict)
    openapi: dict[str, Api] = Field(default_factory=dict)
    tool_options: dict[str, Options] = Field(default_factory=dict)
    inputs: Any = None  # a mapping, or the name of a file
    facts: Names = Field(default_factory=list)
    achieve: Names = Field(default_factory=list)
    model: str | None = None
    model_settings: dict[str, Any] = Field(default_factory=dict)
    model_price: Price | None = None
    planner: str | None = None
    planning: Planning | None = None
    planners: dict[str, Definition] = Field(default_factory=dict)
    store: str | None = None
    temporal: str | None = None
    secrets: Names = Field(default_factory=list)
    policy: Policy | None = None
    budget: Budget | None = None
    server: ServerSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_the_options_are_spelt(cls, data: Any) -> Any:
        plural = {one: f"{one}s" for one in ("input", "fact") if f"{one}s" not in data}
        return {plural.get(key, key): value for key, value in data.items()}


class Project:
    """`origin` is what a run remembers of the command that started it. Options given now take its place."""

    def __init__(self, options: Namespace, origin: dict[str, Any] | None = None) -> None:
        self._given = {name: value for name, value in vars(options).items() if value}
        remembered = origin or {}
        path = self._given.get("config") or remembered.get("config")
        self._file = read_config(path) if path or origin is None else self._default_config(origin["folder"])
        self.config = self._read_settings()
        self.origin: dict[str, Any] = {
            "folder": remembered.get("folder") or os.getcwd(),
            "config": self._file and os.path.abspath(self._file.name),
            **{
                name: [*map(os.path.abspath, self._given.get(name, ()))] or remembered.get(name, [])
                for name in ("tools", "mcp")
            },
            **{name: self._given.get(name) or remembered.get(name) for name in ("model", "planner")},
        }

    @staticmethod
    def _default_config(folder: str) -> Any:
        path = os.path.join(folder, "planrail.yaml")
        return read_config(path) if os.path.exists(path) else None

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

    def require_tools(self) -> None:
        if not self.has_tools:
            raise InputError(
                "No tools are loaded.", "Pass --tools FILE.py or --mcp FILE.json, or start with: planrail init"
            )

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
    def _tool_options(self) -> dict[str, dict[str, Any]]:
        return {pattern: options.given() for pattern, options in self.config.tool_options.items()}

    def catalog(self) -> Catalog:
        """For looking at the tools, not for calling them: any MCP server is stopped again."""
        if not self._paths("mcp"):
            return Catalog(self._own_tools()).with_options(self._tool_options)
        with self.runtime(":memory:") as runtime:
            return runtime.catalog

    def runtime(
        self, store: str, *, with_tools: bool = True, keep_settings: bool = False, here: bool = False
    ) -> "BlockingRuntime":
        """`keep_settings`: where the configuration sets no policy or budget, the run keeps the one that it has.

        `here`: it has no use for workers.
        """
        from planrail.runtime.blocking import BlockingRuntime

        config, planning, bundle = self.config, self.planning(), self._given.get("bundle")
        is_chosen = bool(self.origin["planner"] or self.origin["model"])
        if bundle and not is_chosen:
            planning["model"] = None
        runtime = BlockingRuntime(
            self._own_tools() if with_tools else (),
            store=store,
            planner=self.origin["planner"] or (None if self._given.get("plan") or bundle else config.planner),
            budget=config.budget or (None if keep_settings else Budget()),
            policy=config.policy or (None if keep_settings else Policy()),
            mcp=self._paths("mcp") if with_tools else (),
            tool_options=self._tool_options if with_tools else None,
            secrets=config.secrets,
            temporal=None if here or store == ":memory:" else self.temporal,
            bundle=bundle,
            **planning,
        )
        runtime._runtime._versions.follows_rollout = not is_chosen  # what is rolled out overrides the file
        runtime._runtime._origin = self.origin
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

    def conditions(self, bundles: Iterable["Bundle"] = ()) -> "Conditions":
        """For trials of a suite."""
        from planrail.evaluation.trial import BUNDLE, Conditions

        config = self.config
        return Conditions(
            config.budget or Budget(),
            {**self.planning(), "policy": config.policy, "secrets": config.secrets},
            {BUNDLE + bundle.name: bundle.arguments() for bundle in bundles},
        )

    def _with_whole_paths(self, settings: Planning) -> dict[str, Any]:
        def whole(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(whole, value))
            return beside(self._file, value) if self._file and isinstance(value, str) else value

        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        return {name: whole(value) if name in ("plans", "machine") else value for name, value in given.items()}

    def situation(self) -> dict[str, Any]:
        """The arguments that `check`, `plan` and `run` share."""
        configured = self.config.inputs
        if isinstance(configured, str) and self._file:
            configured = _read_inputs(beside(self._file, configured))
        if not isinstance(configured, dict | None):
            raise InputError(
                "inputs in the configuration must be a mapping, or a file's name.", "Write inputs: {name: value}."
            )
        from_file = _read_inputs(self._given["inputs"]) if "inputs" in self._given else {}
        # A goal or a plan given now takes the place of the configured goal.
        has_own_goal = self._given.keys() & {"achieve", "goal", "plan"}
        return {
            "inputs": {**(configured or {}), **from_file, **pairs(self._given.get("input", ()), "--input")},
            "facts": [*self.config.facts, *self._given.get("fact", ())],
            "achieve": self._given.get("achieve", []) if has_own_goal else self.config.achieve,
            "principal": self.person,
        }

    @property
    def temporal(self) -> str | None:
        return self._given.get("temporal") or self.config.temporal

    @property
    def person(self) -> str:
        return str(self._given.get("person") or login_name())


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "anonymous"


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def _read_inputs(path: str) -> dict[str, Any]:
    inputs = read_document(path).value
    if not isinstance(inputs, dict | None):
        raise InputError(
            f"{path} does not hold inputs.", 'Write a mapping of names to values, such as {"source": "app"}.'
        )
    return inputs or {}


def pairs(words: Iterable[str], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise InputError(f'{option} "{word}" is not a name and a value.', f"Write {option} name=value.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} two values.", f'For a list, write {option} \'{name}=["a", "b"]\'.')
    return found
