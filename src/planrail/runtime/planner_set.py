"""Finds a run's planner by name, and turns whatever it does into an observation."""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from planrail import tracing, values
from planrail.core.commands import AskPlanner
from planrail.core.events import Decided, Json
from planrail.core.planner_api import Meter, OutOfBudget, Planner, PlannerContext, Role, as_document
from planrail.documents.shapes import validated
from planrail.errors import FINAL_MODEL_ERRORS, InputError, ModelError, PlanrailError, ToolFailed, describe
from planrail.journal.memories import Memories
from planrail.models import asking
from planrail.models.base import Model
from planrail.models.provider_settings import is_pydantic_ai_model
from planrail.models.providers import model_named
from planrail.models.replies import UnreadableReply
from planrail.planners import registry
from planrail.planners.builtin.function import PolicyPlanner
from planrail.planners.builtin.state_machine import MachinePlanner
from planrail.planners.deps import PlannerDeps
from planrail.planners.middleware.pipeline import Equipped, NextStep, refuse_false_success
from planrail.planners.saved_plans import SavedPlans
from planrail.planners.settings import Definition, ModelChoice, Planning
from planrail.plans.sub_plans import with_sub_plans
from planrail.rollout.provenance import basis_of
from planrail.runtime.local import threads
from planrail.runtime.secrets import Secrets
from planrail.text import suggest
from planrail.tools.catalog import Catalog
from planrail.tools.context import StepContext
from planrail.tools.spec import ASK_SPEC, ToolSpec
from planrail.tools.tool import Tool, tool

_ROLES: tuple[Role, ...] = ("planning", "execution", "judging")


class PlannerSet:
    def __init__(
        self,
        chosen: str | Planner | None,
        others: Mapping[str, Planner | Mapping[str, Any]],
        model: str | Mapping[str, Any] | Model | None,
        settings: Mapping[str, Any] | None,
        secrets: Secrets,
        memories: Memories,
        bundle: str | None = None,
        *,
        catalog: Callable[[], Catalog] = lambda: Catalog(()),
    ) -> None:
        self._catalog = catalog  # for saved plans in Python
        self._secrets, self._memories, self._bundle = secrets, memories, bundle
        self._bases: dict[str, Json] = {}
        self._common = validated(Planning, settings, "planning") if settings else Planning.model_construct()
        self._defined = {name: _definition(name, given) for name, given in others.items()}
        self._models: dict[str, Model] = {}  # by name and settings, so that planners share a connection
        named: Any = {"name": model} if isinstance(model, str) or is_pydantic_ai_model(model) else model
        self._model = (
            self._provided(validated(ModelChoice, named, "The model")) if isinstance(named, Mapping) else named
        )
        self.chosen = chosen if chosen is None or isinstance(chosen, str) else self._adopt(chosen)
        self._made: dict[str, Equipped] = {}
        self._agents: dict[str, Equipped] = {}  # as they take a conversation's turns
        self._shared = self._deps("", self._common)
        if self.chosen:
            self._require_name(self.chosen)
        for name in self._defined:  # a fault in a definition is found now, not halfway through a run
            self._planner(name)

    def _adopt(self, planner: Planner) -> str:
        known = (name for name, other in self._defined.items() if other.use is planner)
        name = next(known, type(planner).__name__)
        self._defined.setdefault(name, Definition(use=_checked(planner)))
        return name

    @cached_property
    def names(self) -> list[str]:
        return sorted({*registry.BUILT_IN, *registry.installed(), *self._defined})

    def _require_name(self, name: str) -> None:
        if name not in registry.BUILT_IN and name not in self.names:
            raise InputError(f'There is no planner "{name}".', suggest(name, self.names))

    @property
    def workers(self) -> dict[str, list[str]]:
        return {name: given.tools for name, given in self._defined.items() if given.tools is not None}

    def setup(self) -> Json:
        """What the core must know of these planners."""
        return {"planners": self.names, "has_model": self.has_model} | (
            {"workers": self.workers} if self.workers else {}
        )

    def basis(self, name: str) -> Json:
        """What each of that planner's decisions records of it."""
        if name not in self._bases:
            deps, given = self._planner(name).deps, self._defined.get(name)
            self._bases[name] = {"bundle": self._bundle} if self._bundle else {}
            self._bases[name] |= {
                "planner": name,
                **self._secrets.scrub(basis_of(given or Definition.model_construct(use=name), deps)),
            }
        return self._bases[name]

    def check_workers(self, tools: Collection[str]) -> None:
        """And the saved plans that had to wait for these tools."""
        for deps in (self._shared, *(planner.deps for planner in self._made.values())):
            list(deps.saved)
        for name, patterns in self.workers.items():
            if patterns and tools and not any(fnmatchcase(tool, each) for tool in tools for each in patterns):
                raise InputError(f'No tool matches the tools of the planner "{name}".', suggest(patterns[0], tools))

    def simulator(self, specs: Iterable[ToolSpec], meter: Meter) -> Any:
        name = self.chosen or ""
        deps = self._deps(name, self._defined[name].over(self._common)) if name in self._defined else self._shared
        return deps.simulator(specs, meter)

    @property
    def has_model(self) -> bool:
        return bool(self._shared.models)

    @cached_property
    def ask_tool(self) -> Tool[..., Any]:
        """What makes the calls of `ask` steps."""

        async def ask(prompt: str, returns: dict[str, Any], context: StepContext) -> Any:
            if not self.has_model:
                raise ToolFailed("it asks a model, and none is set")
            try:
                return await asking.answer(self._shared.model("execution"), prompt, returns, context._meter)
            except OutOfBudget as error:
                raise ToolFailed(f"{error.limit} is used up") from None
            except (ModelError, UnreadableReply) as error:
                raise ToolFailed(describe(error) if isinstance(error, ModelError) else str(error)) from None

        return tool(ask, risk="low", timeout=ASK_SPEC.timeout)

    @property
    def saved_names(self) -> list[str]:
        return [it.source for it in self._shared.saved if it.signature]

    def find_saved_plan(self, name: str, _: str | None = None) -> tuple[Any, str] | None:
        """For those who must not name any file that this process can read: planners, and the service's callers."""
        found = [it.plan.to_dict() for it in self._shared.saved if it.source == name]
        if any(it != found[0] for it in found):
            raise InputError(f"Several files under planning.plans are named {name}.", "Rename all but one.")
        return (found[0], name) if found else None

    def remembers(self, name: str | None) -> bool:
        return (self._defined[name].over(self._common) if name in self._defined else self._common).memory

    def for_new_run(self, *, has_plan: bool, has_facts: bool) -> str | None:
        name = self.chosen or (None if has_plan else "auto")
        if name in registry.BUILT_IN and name not in self._defined and not self.has_model:
            has_saved = name in ("auto", "saved", "hierarchical") and (self._common.plans or self._common.memory)
            if name in registry.NEED_A_MODEL or not (has_facts or has_plan or has_saved):
                if self._bundle:
                    raise InputError(
                        f'A goal in words needs a model, and the bundle "{self._bundle}" has none.',
                        'Roll out one that has, or give the runtime model="PROVIDER:NAME".',
                        code="bundle_has_no_model",
                        bundle=self._bundle,
                    )
                raise InputError(
                    "A goal in words needs a model, and none is set.",
                    'Give the runtime model="PROVIDER:NAME" (such as "openai:gpt-6.1-sol").\n'
                    'With no model, state the goal as facts (achieve=["deployed(api)"]), or give a plan (plan=…).',
                    code="no_model",
                )
        return name

    def require(self, name: str | None) -> None:
        """A run that a program's own planner began needs that planner, or one chosen in its place."""
        if name and name not in self.names and self.chosen is None:
            raise InputError(
                f'This run is planned by "{name}", which is not here.', "Resume it from the program that has it."
            )

    def _provided(self, choice: ModelChoice | Model) -> Model:
        if not isinstance(choice, ModelChoice):
            return choice
        name = choice.name if isinstance(choice.name, str) else id(choice.name)
        price = (choice.price.input, choice.price.output) if choice.price else None
        return self._models.setdefault(
            repr((name, choice.settings, price)), model_named(choice.name, choice.settings, price)
        )

    def _deps(self, name: str, settings: Planning) -> PlannerDeps:
        models = {role: self._provided(m) for role in _ROLES if (m := settings.models.get(role) or self._model)}
        self._models |= {str(id(model)): model for model in models.values()}
        if settings.judge_every and not models:
            raise InputError("judge_every needs a model to judge with.", "Set one, or leave judge_every out.")
        if settings.simulator == "model" and not models:
            raise InputError("simulator: model needs a model to guess with.", "Set one, or leave simulator out.")
        if settings.milestone_planner != "auto":
            self._require_name(settings.milestone_planner)
        workers = {name: given.description for name, given in self._defined.items() if given.description}
        workers.pop(name, None)
        saved = SavedPlans(settings.plans, self._catalog)
        return PlannerDeps(name, settings, models, saved, workers, self._memories if settings.memory else None)

    def _planner(self, name: str) -> Equipped:
        if name not in self._made:
            given = self._defined.get(name)
            deps = self._deps(name, given.over(self._common)) if given else replace(self._shared, name=name)
            self._made[name] = Equipped(self._bare(given or Definition.model_construct(use=name), deps), deps)
        return self._made[name]

    @property
    def for_turns(self) -> str:
        """`agent`, or the chosen planner if that is `agent` with settings of its own."""
        given = self._defined.get(self.chosen or "")
        return self.chosen if self.chosen and given and given.use == "agent" else "agent"

    def can_take_turns(self) -> bool:
        return bool(self._planner(self.for_turns).deps.models)

    def tools_for_turns(self, tools: Iterable[str]) -> list[str]:
        patterns = self.workers.get(self.for_turns, ["*"])
        return [tool for tool in tools if any(fnmatchcase(tool, pattern) for pattern in patterns)]

    def _agent(self, name: str) -> Equipped:
        """Critique, the drift judge and memory compare a run with its goal, and a conversation has none."""
        if name not in self._agents:
            deps = self._planner(name).deps
            settings = deps.settings.model_copy(update={"critique": False, "judge_every": None})
            deps = replace(deps, settings=settings, memories=None)
            self._agents[name] = Equipped(registry.create("agent", deps).next_step, deps)
        return self._agents[name]

    def _bare(self, given: Definition, deps: PlannerDeps) -> NextStep:
        if given.machine is not None:
            return MachinePlanner(given.machine).next_step
        if given.policy is not None:
            return _off_the_loop(PolicyPlanner(given.policy).next_step)
        if registry.is_built_in(given.use):
            return refuse_false_success(registry.create(given.use, deps).next_step)
        return _off_the_loop(_checked(_loaded(given.use) if isinstance(given.use, str) else given.use).next_step)

    async def ask(self, command: AskPlanner) -> Decided:
        context, decided = command.context._with(_written=[]), Decided(command.turn)
        basis: Json = {"tools": [spec.name for spec in context.tools]}
        try:
            name = command.planner if command.planner in self.names else self.chosen or command.planner
            name = self.for_turns if context._news else name
            planner = self._agent(name) if context._news else self._planner(name)
            basis = self.basis(name) | basis
            with tracing.span("plan", name, {"gen_ai.agent.name": name, "planrail.trigger": context.trigger}):
                answer = await planner.next_step(context)
            decision = values.to_json(as_document(answer), "The planner's decision")
            decided.decision = self._without_secrets(self._with_saved_plans(decision))
            decided.messages = self._secrets.scrub(context._written) or None
        except OutOfBudget as error:
            decided.exhausted = error.limit
        except BaseException as error:
            if threads.is_interruption(error):
                raise
            reason: Any = (
                describe(error) if isinstance(error, PlanrailError) else f"The planner raised {describe(error)}"
            )
            decided.error = self._secrets.scrub(reason.encode(errors="backslashreplace").decode())
            decided.code = error.code if isinstance(error, ModelError) else None
            decided.passing = decided.code not in (None, *FINAL_MODEL_ERRORS)
        decided.usage, decided.basis = dict(context.meter.usage) or None, basis | context.meter._basis
        return decided

    def _with_saved_plans(self, decision: Any) -> Any:
        if not (self._shared.saved and isinstance(decision, dict)):
            return decision
        if "upsert" in decision:
            decision["upsert"] = with_sub_plans({"steps": decision["upsert"]}, find=self.find_saved_plan)["steps"]
        if "plan" in decision:
            decision["plan"] = with_sub_plans(decision["plan"], find=self.find_saved_plan)
        return decision

    def _without_secrets(self, decision: Any) -> Any:
        """A call with a mark in the place of a secret is not the call that was proposed, so it is refused."""
        scrubbed = self._secrets.scrub(decision)
        if scrubbed is decision or not isinstance(decision, dict):
            return scrubbed
        if any(scrubbed.get(key) != decision.get(key) for key in ("arguments", "calls", "plan", "upsert")):
            reason = "The proposal holds a secret. Leave it out: a tool gets one itself, with context.secret(name)."
            return {"decision": "unreadable", "reason": reason, "notes": scrubbed.get("notes")}
        return scrubbed

    async def close(self) -> None:
        for model in {id(model): model for model in self._models.values()}.values():
            if closer := getattr(model, "aclose", None):
                await closer()


def _definition(name: str, given: Planner | Mapping[str, Any]) -> Definition:
    if isinstance(given, Mapping):
        return validated(Definition, given, f'The planner "{name}"')
    return Definition(use=given)


def _checked(planner: Any) -> Any:
    if isinstance(planner, type) or not callable(getattr(planner, "next_step", None)):
        raise InputError(f"{planner!r} is not a planner.", "Pass an object with a next_step(context) method.")
    return planner


def _loaded(name: str) -> Any:
    """An entry point, or "module:name". Either gives a planner, or a class or function that makes one."""
    points = registry.installed()
    if name not in points and ":" not in name:
        raise InputError(f'There is no planner "{name}" to use.', suggest(name, [*registry.BUILT_IN, *points]))
    try:
        found = points[name].load() if name in points else pkgutil.resolve_name(name)
        return found() if isinstance(found, type) or not hasattr(found, "next_step") else found
    except Exception as error:
        raise InputError(f'Cannot load the planner "{name}": {describe(error)}', "Fix or reinstall it.") from None


def _off_the_loop(next_step: Callable[[PlannerContext], Any]) -> NextStep:
    """A user's planner may block, so a sync one gets a thread."""

    async def call(context: PlannerContext) -> Any:
        return await threads.call(lambda: next_step(context), is_async=inspect.iscoroutinefunction(next_step))

    return call
