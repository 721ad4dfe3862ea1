"""The settings, models and saved plans that a built-in planner depends on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planrail.core.planner_api import Meter, PlannerContext, Role
from planrail.errors import ModelError
from planrail.journal.memories import Memories
from planrail.models.base import Message, Model, Reply, ask
from planrail.planners.llm import python_plans
from planrail.planners.llm.plan_language import step_schema
from planrail.planners.saved_plans import SavedPlan
from planrail.planners.settings import Planning
from planrail.tools.spec import ToolSpec

RESULT_CHARACTERS = 50_000


@dataclass(frozen=True)
class PlannerDeps:
    name: str  # the planner's own
    settings: Planning
    models: Mapping[Role, Model]
    saved: Collection[SavedPlan] = ()
    workers: Mapping[str, str] = field(default_factory=dict)  # the descriptions of sub-planners, by name
    memories: Memories | None = None

    def model(self, role: Role) -> Model:
        """Returns the model for a role, or another role's if it has none."""
        if model := self.models.get(role) or self.models.get("planning") or next(iter(self.models.values()), None):
            return model
        raise ModelError(f'The planner "{self.name}" needs a model.', "Set one, as PROVIDER:NAME.", code="no_model")

    @property
    def is_small(self) -> bool:
        """Whether the model that makes the calls gets the help that small ones need. One that does not say, does."""
        if self.settings.profile != "auto":
            return self.settings.profile == "small"
        return not self.models or bool(getattr(self.model("execution"), "is_small", True))

    @property
    def result_size(self) -> int | None:
        return self.settings.max_result_characters or (None if self.is_small else RESULT_CHARACTERS)

    @property
    def _saved_signatures(self) -> list[str]:
        return [it.signature for it in self.saved if it.signature]

    def step_schema(self, context: PlannerContext) -> dict[str, Any]:
        return step_schema(in_a_run=context._news is None, saved=self._saved_signatures)

    def python_guide(self, context: PlannerContext) -> str:
        return python_plans.guide(in_a_run=context._news is None, saved=self._saved_signatures)

    async def context_tokens(self) -> int | None:
        window = getattr(self.model("execution"), "context_tokens", None)
        return self.settings.context_tokens or (await window() if window else None)

    async def ask(
        self, context: PlannerContext, role: Role, messages: Sequence[Message], schema: dict[str, Any] | None
    ) -> Reply:
        return await ask(self.model(role), messages, schema, context.meter, role)

    def simulator(self, specs: Iterable[ToolSpec], meter: Meter) -> Any:
        if self.settings.simulator != "model":
            return self.settings.simulator
        from planrail.search.budgeted_model import BudgetedModel
        from planrail.search.simulation import guessing

        return guessing(BudgetedModel(self.model("judging"), meter).say, specs)


def role_in(context: PlannerContext) -> Role:
    """Returns the model role to use. Planning one step of a larger plan counts as executing that plan."""
    return "execution" if context.open_step else "planning"
