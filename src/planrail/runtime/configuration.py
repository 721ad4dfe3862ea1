"""A runtime's tools, policy, budget and secrets, and the `setup` in which a run's journal records them."""

import contextlib
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from planrail.core import events as e
from planrail.core.config import DEFAULT_POLICY, KnownTools
from planrail.core.state import ENDED, RunState
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.journal.records import History
from planrail.plans import definitions
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy, Rule
from planrail.runtime.secrets import Secrets
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.context import Principal, named
from planrail.tools.options import imported

McpSource = str | os.PathLike[str] | Mapping[str, Any]
Who = str | Principal


class Configuration:
    """Where `policy` or `budget` is None, a new run gets the default and a stored run keeps its own."""

    def __init__(
        self,
        tools: Catalog | Iterable[Entry],
        mcp: McpSource | Sequence[McpSource] | None,
        tool_options: Mapping[str, Mapping[str, Any]] | None,
        policy: Policy | Mapping[str, Any] | None,
        budget: Budget | Mapping[str, Any] | None,
        secrets: Iterable[str] | Mapping[str, str],
    ) -> None:
        self.budget = validated(Budget, budget, "The budget") if isinstance(budget, Mapping) else budget
        self.policy = validated(Policy, policy, "The policy") if isinstance(policy, Mapping) else policy
        rules = enumerate(self.policy.rules if self.policy else (), 1)
        self._checks = {number: _check_of(number, rule) for number, rule in rules if rule.check}
        self.secrets = Secrets(secrets)
        self._mcp = list(mcp) if isinstance(mcp, list | tuple) else [] if mcp is None else [mcp]
        self._own_tools, self._tool_options = Catalog(tools), tool_options or {}
        self.secrets.hide(self._own_tools._secrets)
        self._catalog = None if self._mcp else self._own_tools.with_options(self._tool_options)
        self._tool_setup: e.Json | None = None
        self.known_tools: KnownTools | None = None  # once they have been written into a setup

    async def start_mcp_servers(self, stack: contextlib.AsyncExitStack) -> None:
        """The servers run until `stack` is closed."""
        if self._catalog is None:
            from planrail.tools.adapters.mcp import open_servers

            tools, hidden = await open_servers(self._mcp, stack)
            self.secrets.hide(hidden)
            self._catalog = Catalog([*self._own_tools.entries, *tools]).with_options(self._tool_options)
            stack.callback(self._forget_mcp_tools)

    def _forget_mcp_tools(self) -> None:
        self._catalog = None

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None:
            raise InputError("The MCP servers are not running.", "Use the runtime inside `async with`.")
        return self._catalog

    @property
    def available_tools(self) -> Catalog:
        """The catalog, or all but the MCP tools while their servers are not running."""
        return self._catalog or self._own_tools

    def requester(self, who: Who) -> Principal:
        return named((self.policy or DEFAULT_POLICY)._principal(who))

    def person(self, state: RunState, who: Who) -> Principal:
        """Someone who acts on a stored run, with the roles that the policy in force gives them."""
        return named((self.policy or Policy.model_validate(state.setup.get("policy", {})))._principal(who))

    def check(self, number: int, name: str) -> Any:
        """With no policy of its own, a runtime has only the name that a stored run recorded."""
        return self._checks[number] if self.policy else imported(name)

    def tool_setup(self) -> e.Json:
        """The part of a run's setup that does not depend on its planners."""
        if self._tool_setup is None:
            catalog, policy = self.catalog, self.policy or DEFAULT_POLICY
            if self.policy:
                self.policy._idle_rules(catalog.specs)
            self.known_tools = KnownTools([spec.to_dict() for spec in catalog.specs.values()], catalog.specs)
            setup = {
                "tools": self.known_tools.recorded,
                "schemes": sorted(catalog._resources),
                "probes": sorted(catalog._probes),
                "resolving": catalog._resolving,
                "bound": catalog._bound_for(policy._conditions) or None,
                "policy": self.policy and self.policy.model_dump(exclude_defaults=True),
                "budget": self.budget and self.budget.model_dump(),
            }
            self.secrets.refuse_in(setup["tools"], "A tool's description or default")
            self.secrets.refuse_in(setup["bound"], "A bound value that a rule or criterion reads")
            self._tool_setup = {name: value for name, value in setup.items() if value is not None}
        return {**self._tool_setup, "folder": os.getcwd()}


def _check_of(number: int, rule: Rule) -> Any:
    """One that could not be called is refused now, and not on the day that it would deny everything."""
    try:
        function = imported(rule.check)
        inspect.signature(function).bind({}, None)
    except ValueError as error:
        raise InputError(f"Policy rule {number}: {error}") from None
    except TypeError as error:
        message = f"Policy rule {number}: its check does not fit: {error}."
        raise InputError(message, "Write check(arguments, context).") from None
    return function


def tools_needed(state: RunState, history: History) -> set[str]:
    """The names of the tools that resuming this run could call."""
    needed = set(definitions.tools_in(_steps_left(state)))
    needed |= {call.intent.tool for call in (*state.calls.running.values(), *state.calls.unknown.values())}
    if state.undo.queue or any(isinstance(message, e.RollbackRequested) for _, message in history.inbox):
        needed |= {call.intent.tool for call in state.calls.possibly_in_effect()}
    if not (state.plan.version or state.ended) and isinstance(given := state.started.plan, dict):
        known = {spec["name"] for spec in state.setup.get("tools", ())}
        needed |= known.intersection(definitions.tools_in(given.get("steps")))
    return needed - {definitions.ASK}


def asks_a_model(state: RunState) -> bool:
    return any("ask" in step for step in definitions.walk(_steps_left(state)))


def _steps_left(state: RunState) -> list[e.Json]:
    return [state.plan.definitions[id] for id, step in state.plan.steps.items() if step.state not in ENDED]
