"""Freezes a project's planner as a bundle, and evaluates bundles."""

import time
from dataclasses import asdict, dataclass
from typing import Any, Self

from planrail import values
from planrail.errors import InputError
from planrail.evaluation import suites
from planrail.evaluation.comparison import Comparison
from planrail.evaluation.trial import BUNDLE
from planrail.project.experiments import Experiment, conditions
from planrail.project.workspace import Workspace
from planrail.rollout.bundle import Bundle, freeze
from planrail.rollout.state import Rollout, RolloutState
from planrail.runtime.secrets import Secrets


def create_bundle(
    workspace: Workspace, rollout: Rollout, name: str, *, suite: str, pass_rate: float, by: str
) -> tuple[Bundle, int]:
    """Returns the stored bundle, and how many cases its suite has. Creating an equal one again changes nothing."""
    suite = suites.located(suite)
    cases = list(suites.load(suite).values())
    given, folder = workspace.planning_as_written()
    Comparison(suite, cases, [given["planner"]], conditions(workspace)).check()
    bundle = freeze(name, given, folder, (suite, suites.digest_of(suite)), pass_rate, by)
    Secrets(workspace.config.secrets).refuse_in(asdict(bundle), "The bundle")
    Comparison(suite, cases, [BUNDLE + bundle.name], conditions(workspace, [bundle])).check()
    if rollout.releases.add_bundle(asdict(bundle)):
        return bundle, len(cases)
    if (stored := Bundle.load(rollout.releases, bundle.name)).digest != bundle.digest:
        raise InputError(f'There is a bundle "{stored.name}" already, and none changes.', "Use a new name.")
    return stored, len(cases)


@dataclass(frozen=True, kw_only=True)
class BundleEvaluation:
    """One run of a bundle's suite, beside the live bundle: `prepare` it, run its `experiment`, and `record` that."""

    bundle: Bundle
    number: int
    live: str | None
    live_fault: str | None  # why the live bundle cannot run, and so is left out
    experiment: Experiment

    @classmethod
    def prepare(cls, rollout: Rollout, name: str) -> Self:
        releases, live = rollout.releases, (rollout.now() or RolloutState()).live
        bundle = Bundle.load(releases, name)
        if bundle.suite_digest != suites.digest_of(bundle.suite):
            raise InputError(f'{bundle.suite} has changed since "{bundle.name}" was made.', "Make a new bundle.")
        baseline = Bundle.load(releases, live) if live and live != bundle.name else None
        fault = baseline.fault() if baseline else None
        number = len(releases.findings(bundle.name, "evaluation")) + 1
        # So that it resumes from its own trials only, and never passes on another evaluation's.
        unique_name = f"{bundle.name}-{values.digest([bundle.created, number])[:6]}"
        experiment = Experiment(
            suite=bundle.suite,
            cases=list(suites.load(bundle.suite).values()),
            bundles=[baseline, bundle] if baseline and not fault else [bundle],
            name=unique_name,
            purpose=unique_name,
        )
        return cls(bundle=bundle, number=number, live=live, live_fault=fault, experiment=experiment)

    def record(self, rollout: Rollout, report: dict[str, Any]) -> dict[str, Any]:
        """Stores the verdict on the experiment's report, and returns it."""
        rates = {
            name.removeprefix(BUNDLE): results["measures"]["completion"]["value"]
            for name, results in report["planners"].items()
        }
        verdict = {**self.bundle.verdict(rates), "baseline": self.live, "rates": rates, "at": time.time()}
        rollout.releases.note(self.bundle.name, "evaluation", verdict, verdict["at"], number=self.number)
        return verdict
