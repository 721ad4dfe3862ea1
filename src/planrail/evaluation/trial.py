"""Runs one planner on one case, in a new folder with a store of its own."""

import asyncio
import contextlib
import shutil
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planrail.core import events as e
from planrail.core.log_lines import format_event
from planrail.core.view import Run
from planrail.errors import InputError, ModelError, describe
from planrail.evaluation.case import Case, Trial
from planrail.evaluation.faults import Injector
from planrail.evaluation.measures import TrialEvidence, measure
from planrail.evaluation.simulated_user import SimulatedUser, verdict
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories
from planrail.journal.records import History
from planrail.policy.budget import Budget
from planrail.runtime.runtime import Runtime, coordinator_of
from planrail.text import shorten
from planrail.tools.catalog import Catalog

WORKFLOW = "workflow"  # the case's reference plan, with no planner
RETRY, BUNDLE = "+retry", "bundle:"
_MAX_ATTEMPTS = 3
_SHARED_LIMITS = ("max_steps", "max_decisions", "max_tokens", "max_planning_tokens", "max_cost", "max_seconds")
_STORE = "runs.db"


@dataclass(frozen=True)
class Conditions:
    """What is held equal for every planner. `options` are further arguments of Runtime."""

    budget: Budget = field(default_factory=Budget)
    options: Mapping[str, Any] = field(default_factory=dict)
    bundles: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each brings its own model and settings

    def arguments(self, planner: str) -> dict[str, Any]:
        return {**self.options, **self.bundles.get(planner, {"planner": None if planner == WORKFLOW else planner})}


def run_trial(case: Case, planner: str, conditions: Conditions, folder: Path, memory: Path) -> dict[str, Any]:
    """Runs a trial and measures it. `memory` is the store that passes a planner's lessons from trial to trial."""
    shutil.rmtree(folder, ignore_errors=True)  # of a trial that was interrupted
    store = folder / _STORE
    _copy_memories(memory, store)
    evidence, run = perform(case, planner, conditions, folder)
    _copy_memories(store, memory)
    with _suite_errors(case, "reference"):
        record = {"success": evidence.success, "measures": measure(evidence)}
    record |= {"state": str(run.state), "reason": run.reason, "detail": run.detail}
    if evidence.success:
        shutil.rmtree(folder, ignore_errors=True)
        return record
    return {**record, "run": run.id, "store": str(store), "story": _log_lines(evidence.histories)}


def rehearse(case: Case, planner: str, conditions: Conditions) -> TrialEvidence:
    """Runs a trial in a temporary folder, and leaves nothing behind."""
    with tempfile.TemporaryDirectory(prefix="planrail-") as folder:
        return perform(case, planner, conditions, Path(folder))[0]


def perform(case: Case, planner: str, conditions: Conditions, folder: Path) -> tuple[TrialEvidence, Run]:
    (folder / "world").mkdir(parents=True)
    store = folder / _STORE
    injector = Injector(case.faults)
    with contextlib.chdir(folder / "world"):
        with _suite_errors(case, "environment"):
            world = case.environment()
            catalog = injector.inject(Catalog(getattr(world, "tools", world)))
        user = SimulatedUser(case, world, injector)
        began = time.monotonic()
        with _suite_errors(case, "run"):
            runs = asyncio.run(_attempts(case, planner, conditions, catalog, user, store))
        seconds = time.monotonic() - began
        with contextlib.closing(Journal(store)) as journal:
            histories = [journal.read(run.id) for run in runs]
        evidence = TrialEvidence(case, histories, user.questions, bool(injector.fired), catalog, seconds=seconds)
        if outage := next((d.error for d in evidence.events(e.Decided) if d.passing), None):
            raise ModelError(outage)
        calls = [
            (c.intent.tool, c.requested_arguments) for c in evidence.calls if c.status == "returned" or c.took_effect
        ]
        with _suite_errors(case, "success test"):
            evidence.success = asyncio.run(verdict(case.success, Trial(runs[-1], world, calls, user.questions)))
    return evidence, runs[-1]


async def _attempts(
    case: Case, planner: str, conditions: Conditions, catalog: Catalog, user: SimulatedUser, store: Path
) -> list[Run]:
    """Runs the case, and retries it for a "+retry" planner.

    A retry is told why the last run failed. It meets the world as that run left it, with the budget that is left.
    """
    name = planner.removesuffix(RETRY)
    budget = conditions.budget
    goal = case.goal
    options = {**conditions.arguments(name), **({"policy": case.policy} if case.policy is not None else {})}
    plan = case.reference if name == WORKFLOW else None
    runs: list[Run] = []
    while True:
        async with Runtime(catalog, store=store, budget=budget, **options) as runtime:
            run = await runtime.run(goal, plan=plan, inputs=case.inputs, facts=case.facts, achieve=case.achieve)
            run = await user.answer_until_ended(runtime, run)
            runs.append(run)
            spent = coordinator_of(runtime).journal.read(run.id).state().usage.by_limit()
        left = {n: limit - spent[n] for n in _SHARED_LIMITS if (limit := getattr(budget, n)) is not None}
        is_final = run.state == "succeeded" or run.reason in ("denied", "rejected")
        if name == planner or is_final or len(runs) == _MAX_ATTEMPTS or min(left.values()) <= 0:
            return runs
        budget = budget.model_copy(update=left)
        goal = f"{goal}\nAn earlier attempt failed: {shorten(run.detail or '', 300)}"


@contextlib.contextmanager
def _suite_errors(case: Case, part: str) -> Iterator[None]:
    """Reports an error as the suite's own, so that it does not count as a planner's failure."""
    try:
        yield
    except InputError as error:
        raise InputError(f'In the {part} of case "{case.id}": {error.message}', error.hint) from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        problem = (
            f'The {part} of case "{case.id}" raised {describe(error)} ({Path(frame.filename).name}:{frame.lineno})'
        )
        raise InputError(problem, "Fix the suite, and run the command again: finished trials are kept.") from None


def _copy_memories(source: Path, target: Path) -> None:
    with contextlib.closing(Journal(source)) as old, contextlib.closing(Journal(target)) as new:
        Memories(new).add(reversed(Memories(old).newest()))


def _log_lines(histories: list[History]) -> list[str]:
    lines = []
    for history in histories:
        state = history.state()
        for event in (event for turn in history.turns for event in turn.events):
            lines += [f"{step}: {text}" if step else text for _, step, text in format_event(state, event)]
    return lines if len(lines) <= 400 else [*lines[:200], "…", *lines[-200:]]
