"""What a caller asks of a new run, and the event that starts it."""

import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from planrail import values
from planrail.checks.plan import ANONYMOUS, PlanSource, parse_facts, starting_atoms
from planrail.compiler.plan_files import read_plan_file, with_plan_files
from planrail.core import events as e
from planrail.core.planner_api import as_document
from planrail.errors import InputError
from planrail.planners.builtin.routing import SOLVE_IT, states_a_problem
from planrail.plans.definitions import walk
from planrail.runtime.configuration import Who
from planrail.runtime.engine import EngineContext
from planrail.text import brief


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    goal: str | None = None
    plan: PlanSource | None = None
    inputs: Mapping[str, Any] | None = None
    facts: Iterable[str] = ()
    achieve: Iterable[str] = ()
    principal: Who = ANONYMOUS
    key: str | None = None
    replan: bool = True  # if not, the run has no planner, whichever is configured

    def with_defaults(self, defaults: "RunRequest") -> "RunRequest":
        """Adds the inputs and facts of `defaults`, and its goal facts if this asks for nothing of its own."""
        achieve = _fact_texts(self.achieve)
        has_own_goal = achieve or self.goal or self.plan is not None
        return replace(
            self,
            inputs={**(defaults.inputs or {}), **(self.inputs or {})},
            facts=[*defaults.facts, *_fact_texts(self.facts)],
            achieve=achieve if has_own_goal else defaults.achieve,
        )


def start_event(request: RunRequest, context: EngineContext, origin: e.Json | None) -> e.RunStarted:
    """Checks the request, and chooses the run's id, bundle and planner. Nothing is stored."""
    goal, plan, inputs = request.goal, request.plan, dict(request.inputs or {})
    if goal is not None and not isinstance(goal, str):
        raise InputError(f"The goal must be text, not {type(goal).__name__}.", "Pass a plan as plan=….")
    facts, achieve = _fact_texts(request.facts), _fact_texts(request.achieve)
    starting_atoms(facts)
    goal = (goal or "").strip()
    if not goal and plan is None:
        if not (achieve or states_a_problem(inputs)):
            raise InputError(
                "There is nothing to do.", "Give a goal in words, facts to achieve, or a plan.", code="no_goal"
            )
        goal = ", ".join(achieve) or SOLVE_IT
    if callable(plan):
        raise InputError("A function is not yet a plan.", "Compile it first: Plan.from_python(function, tools).")
    if isinstance(plan, str | os.PathLike):
        document = read_plan_file(plan, lambda: context.config.catalog).value
    else:
        document = with_plan_files(as_document(plan), None, lambda: context.config.catalog)
    given = {"goal": goal, "plan": document, "inputs": inputs or None, "facts": facts or None}
    for name, value in given.items():
        given[name] = values.to_json(value, f"The run's {name}")
        context.config.secrets.refuse_in(given[name], f"The run's {name}")
    who = context.config.requester(request.principal)
    bundle, track = context.bundles.for_new_run(who, has_plan=plan is not None)
    planner = None
    if not request.replan:
        _require_whole(given["plan"])
    # In a project, a given plan runs as it is unless a planner or a bundle was named outside planrail.yaml.
    elif plan is None or origin is None or origin["planner"] or bundle:
        has_facts = bool(achieve) or states_a_problem(inputs)
        planner = context.bundles.planners(bundle).for_new_run(has_plan=plan is not None, has_facts=has_facts)
    # A key decides the id, so the store's one row for each id settles any race between repeats.
    id = secrets.token_hex(6) if request.key is None else values.digest([who.tenant, who.name, request.key])[:16]
    return e.RunStarted(
        run=id,
        principal=who.to_dict(),
        achieve=achieve or None,
        bundle=bundle,
        track=track,
        planner=planner,
        origin=origin,
        asks_ahead=True,
        by_name=isinstance(request.principal, str),
        **given,
    )


def _require_whole(plan: Any) -> None:
    """A step that names its own planner would be planned even in a run that has none."""
    if not isinstance(plan, dict):
        raise InputError("With no replanning, a run needs a plan.", "Give one, or allow replanning.")
    hint = "Name a tool for each step, or allow replanning."
    if plan.get("partial") is True:
        raise InputError("This plan is partial, so it needs a planner.", hint)
    for step in walk(plan.get("steps")):
        if step.get("planner") or (step.get("goal") is not None and step.get("parts") is None):
            raise InputError(f"Step {brief(step.get('id'))} is left to a planner.", hint)


def require_same_request(first: e.RunStarted, repeat: e.RunStarted) -> None:
    """Returning the first run for another request would pass its result off as that one's."""
    # The service records a digest of the body, which holds even if the configured inputs have since changed.
    digests = [(started.origin or {}).get("request") for started in (first, repeat)]
    if None in digests:
        digests = [values.digest([it.goal, it.plan, it.inputs, it.facts, it.achieve]) for it in (first, repeat)]
    if digests[0] != digests[1]:
        raise InputError("This idempotency key was used for another request.", "Use a new key.", code="key_reused")


def _fact_texts(facts: Iterable[str]) -> list[str]:
    return [str(fact) for fact in parse_facts(facts)]
