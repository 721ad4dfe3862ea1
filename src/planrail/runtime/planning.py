"""Finds a run's planner by name, and turns whatever it does into an observation."""

import inspect
from collections.abc import Mapping
from typing import Any

from planrail import values
from planrail.core.commands import AskPlanner
from planrail.core.events import Decided
from planrail.core.protocol import OutOfBudget, Planner, as_document
from planrail.errors import InputError, ModelError, PlanrailError, describe
from planrail.models.base import Model
from planrail.models.providers import ProviderModel
from planrail.planners import registry
from planrail.runtime import threads
from planrail.runtime.secrets import Secrets
from planrail.text import suggest
from planrail.tools.catalog import Catalog


class Planners:
    def __init__(
        self, chosen: str | Planner | None, others: Mapping[str, Planner], model: str | Model | None, secrets: Secrets
    ) -> None:
        self._made: dict[str, Planner] = dict(others)
        self._model, self._secrets = ProviderModel(model) if isinstance(model, str) else model, secrets
        self.chosen = chosen if chosen is None or isinstance(chosen, str) else self._adopt(chosen)
        if self.chosen and self.chosen not in self.names:
            raise InputError(f'There is no planner "{self.chosen}".', suggest(self.chosen, self.names))

    def _adopt(self, planner: Planner) -> str:
        if isinstance(planner, type) or not callable(getattr(planner, "next_step", None)):
            raise InputError(f"{planner!r} is not a planner.", "Pass an object with a next_step(context) method.")
        name = next((name for name, other in self._made.items() if other is planner), type(planner).__name__)
        self._made[name] = planner
        return name

    @property
    def names(self) -> list[str]:
        return sorted({*registry.names(), *self._made})

    @property
    def has_model(self) -> bool:
        return self._model is not None

    def for_new_run(self, catalog: Catalog, *, has_plan: bool, has_facts: bool) -> str | None:
        name = self.chosen
        if name is None and not has_plan:
            name = "goal" if has_facts else registry.default_for(list(catalog.specs.values()))
        needs_model = name == "plan" or (name == "goal" and not (has_facts or has_plan))
        if needs_model and name not in self._made and self._model is None:
            raise InputError(
                "A goal in words needs a model, and none is set.",
                "Pass --model PROVIDER:NAME (such as openai:gpt-5 or ollama:qwen3), or set model: in planrail.yaml.\n"
                'With no model, state the goal as facts (--achieve "deployed(api)"), or give a plan (--plan FILE).',
            )
        return name

    def require(self, name: str | None) -> None:
        """A run that a program's own planner began needs that planner, or one chosen in its place."""
        if name and name not in self.names and self.chosen is None:
            raise InputError(
                f'This run is planned by "{name}", which is not here.', "Resume it from the program that has it."
            )

    def _planner(self, name: str) -> Planner:
        name = name if name in self.names else self.chosen or name
        if name not in self._made:
            self._made[name] = registry.create(name, self._model)
        return self._made[name]

    async def ask(self, command: AskPlanner) -> Decided:
        context, decided = command.context, Decided(command.turn)
        try:
            next_step = self._planner(command.planner).next_step
            answer = await threads.call(lambda: next_step(context), is_async=inspect.iscoroutinefunction(next_step))
            decided.decision = self._secrets.scrub(values.to_json(as_document(answer), "The planner's decision"))
        except OutOfBudget as error:
            decided.exhausted = error.limit
        except Exception as error:
            said: Any = describe(error) if isinstance(error, PlanrailError) else f"The planner raised {describe(error)}"
            decided.error = self._secrets.scrub(said.encode(errors="backslashreplace").decode())
            decided.passing = isinstance(error, ModelError)
        decided.usage = dict(context.meter.usage) or None
        return decided

    async def close(self) -> None:
        if closer := getattr(self._model, "aclose", None):
            await closer()
