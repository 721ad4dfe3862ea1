"""Compares planners and bundles on a suite, under a project's model, policy and budget."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planrail import values
from planrail.evaluation.case import Case
from planrail.evaluation.comparison import Comparison
from planrail.evaluation.trial import BUNDLE, RETRY, Conditions
from planrail.evaluation.trial_store import TrialStore
from planrail.policy.budget import Budget
from planrail.project.workspace import Workspace
from planrail.rollout.bundle import Bundle


@dataclass(frozen=True, kw_only=True)
class Experiment:
    suite: str
    cases: Sequence[Case]
    planners: Sequence[str] = ()
    bundles: Sequence[Bundle] = ()
    name: str  # of its default folder
    purpose: str | None = None  # trials that its folder holds already must have had the same one


def conditions(workspace: Workspace, bundles: Iterable[Bundle] = ()) -> Conditions:
    config = workspace.config
    return Conditions(
        config.budget or Budget(),
        {**workspace.planning(), "policy": config.policy, "secrets": config.secrets},
        {BUNDLE + bundle.name: bundle.arguments() for bundle in bundles},
    )


def run_experiment(
    workspace: Workspace,
    experiment: Experiment,
    folder: Path,
    on_trial: Callable[[int, int, dict[str, Any]], None],
    *,
    repeats: int,
    jobs: int,
    restart: bool,
) -> dict[str, Any]:
    """Runs the trials that `folder` does not hold yet, and returns the report."""
    config, planning, suite = workspace.config, workspace.planning(), experiment.suite
    model = (workspace.origin["model"] or config.model) if experiment.planners else None
    versions = {name: _version(name.removesuffix(RETRY), planning) for name in experiment.planners}
    versions |= {BUNDLE + bundle.name: bundle.digest for bundle in experiment.bundles}
    shared = conditions(workspace, experiment.bundles)
    comparison = Comparison(suite, experiment.cases, list(versions), shared, repeats, jobs, versions)
    comparison.check()
    # Digests, since settings can hold keys.
    setup = {"suite": suite, "model": model, "purpose": experiment.purpose} | {
        f"{key} setting": _digest(getattr(config, key))
        for key in ("model_settings", "model_price", "budget", "policy", "planning")
    }
    with TrialStore(folder, setup, restart=restart) as trials:
        return comparison.run(trials, model, on_trial)


def _digest(setting: Any) -> str:
    return values.digest(re.sub(r" at 0x\w+", "", repr(setting)))


def _version(name: str, planning: dict[str, Any]) -> str:
    """A digest of the planner's settings, those of the sub-planners that it may use, and the files that they name."""
    own = [given for other, given in planning["planners"].items() if other == name or given.get("description")]
    named = [part for s in (planning["planning"] or {}, *own) for part in (s.get("machine"), *s.get("plans", ()))]
    return _digest([own, [Path(part).read_bytes() for part in named if isinstance(part, str) and Path(part).is_file()]])
