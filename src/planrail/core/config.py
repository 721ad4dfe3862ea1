"""A run's recorded setup, read into the objects that the core works with."""

from collections.abc import Mapping
from typing import NamedTuple

from planrail.core.call_equality import with_numbers_as_given
from planrail.core.events import Json
from planrail.core.principals import requester
from planrail.core.state import RunState
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.tools.spec import ToolSpec, spec_named

DEFAULT_POLICY, _DEFAULT_BUDGET = Policy.model_construct(), Budget.model_construct()


class KnownTools(NamedTuple):
    """A runtime's tools. The runs that have recorded these same ones share their compiled validators."""

    recorded: list[Json]
    specs: Mapping[str, ToolSpec]


class RunConfig:
    def __init__(self, state: RunState, known_tools: KnownTools | None = None) -> None:
        setup = state.setup
        tools = setup.get("tools", [])
        if known_tools and known_tools.recorded == tools:
            self.specs = known_tools.specs
        else:
            known = {data["name"]: data for data in known_tools.recorded} if known_tools else {}
            self.specs = {
                data["name"]: known_tools.specs[data["name"]]
                if known_tools and known.get(data["name"]) == data
                else ToolSpec.from_dict(data)
                for data in tools
            }
        limits = {**setup.get("budget", {}), **state.raised_limits}
        self.policy = Policy.model_validate(setup["policy"]) if setup.get("policy") else DEFAULT_POLICY
        self.budget = Budget.model_validate(limits) if limits else _DEFAULT_BUDGET
        self.principal = requester(state)
        self.folder: str = setup.get("folder", "/")
        self.versioned = {"file", "git", *setup.get("schemes", ())}
        self.probed: set[str] = set(setup.get("probes", ()))
        self.resolving: set[str] = set(setup.get("resolving", ()))  # tools whose validators may change arguments
        self.validating: set[str] = set(setup.get("validating", ()))  # in place of their schemas, in a conversation
        # By tool, what its partial binds and conditions read. A runtime with no policy does not know what rules read.
        first, latest = state.first_setup.get("bound", {}), setup.get("bound", {})
        self.bound: dict[str, Json] = {tool: first.get(tool, {}) | latest.get(tool, {}) for tool in first | latest}
        self.planners: list[str] = setup.get("planners", [])
        self.workers: dict[str, list[str]] = setup.get("workers", {})  # the tools that each is limited to

    def spec(self, name: str | None) -> ToolSpec | None:
        return spec_named(self.specs, name)

    def for_conditions(self, tool: str, requested: Json | None, arguments: Json) -> Json:
        """A call's arguments as rules and criteria read them."""
        readable: Json = arguments if requested is None else with_numbers_as_given(requested, arguments)
        return self.bound[tool] | readable if tool in self.bound else readable
