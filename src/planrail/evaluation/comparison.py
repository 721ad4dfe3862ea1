"""Runs every planner on every case under equal conditions, and writes the report."""

import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planrail.errors import InputError, ModelError, describe
from planrail.evaluation import page, suites
from planrail.evaluation.case import Case
from planrail.evaluation.summary import TrialRecord, summarise
from planrail.evaluation.trial import RETRY, WORKFLOW, Conditions, run_trial
from planrail.evaluation.trial_store import TrialStore
from planrail.planners.builtin.routing import states_a_problem
from planrail.runtime.runtime import Runtime, coordinator_of

_MAX_OUTAGES = 3  # in a row


@dataclass(frozen=True)
class TrialJob:
    suite: str
    case: str
    planner: str
    repeat: int
    conditions: Conditions
    folder: Path
    memory: Path


@dataclass(frozen=True)
class Comparison:
    suite: str
    cases: Sequence[Case]
    planners: Sequence[str]
    conditions: Conditions
    repeats: int = 1
    jobs: int = 1
    versions: Mapping[str, str] = field(default_factory=dict)  # of planners: a trial of another version is run again

    def check(self) -> None:
        """Finds a wrong name or a missing model before any time is spent."""
        for planner in self.planners:
            if (name := planner.removesuffix(RETRY)) != WORKFLOW:
                planners = coordinator_of(Runtime(**self.conditions.arguments(name))).bundles.configured
                is_formal = all(case.achieve or states_a_problem(case.inputs) for case in self.cases)
                planners.for_new_run(has_plan=False, has_facts=is_formal)
            elif all(case.reference is None for case in self.cases):
                raise InputError("No case has a reference plan, so there is no workflow to run.", "Give them one.")

    def run(
        self, store: TrialStore, model: str | None, on_trial: Callable[[int, int, TrialRecord], None]
    ) -> dict[str, Any]:
        """Runs the trials that `store` lacks, and writes the report.

        `on_trial` is called as each trial ends, with how many are done, of how many.
        """
        marks = {(c.id, p): suites.mark_of(c, self.versions.get(p)) for c in self.cases for p in self.planners}
        wanted = [
            (case.id, planner, repeat)
            for repeat in range(1, self.repeats + 1)
            for planner in self.planners  # one planner's prompts share a prefix, which providers cache
            for case in self.cases
            if case.reference is not None or planner.removesuffix(RETRY) != WORKFLOW
        ]
        done = {_key(trial): trial for trial in store.trials if trial["mark"] == marks.get(_key(trial)[:2])}
        jobs = [
            TrialJob(
                suite=self.suite,
                case=case,
                planner=planner,
                repeat=n,
                conditions=self.conditions,
                folder=store.place(planner, case, str(n)),
                memory=store.place(planner) / "memory.db",
            )
            for case, planner, n in wanted
            if (case, planner, n) not in done
        ]
        not_run = []
        outages = 0
        with closing(self._results(jobs)) as results:
            for number, trial in enumerate(results, len(wanted) - len(jobs) + 1):
                on_trial(number, len(wanted), trial)
                outages = outages + 1 if "error" in trial else 0
                if outages == _MAX_OUTAGES:
                    raise ModelError(trial["error"], "Run the command again to go on: finished trials are kept.")
                if outages:
                    not_run.append(trial)
                else:
                    marked = {**trial, "mark": marks[_key(trial)[:2]]}
                    store.add(marked)
                    done[_key(marked)] = marked
        for job in jobs:  # only now, since repeats of a case share the folder
            with suppress(OSError):
                job.folder.parent.rmdir()
        trials = [done[key] for key in wanted if key in done]
        report = {
            "suite": suites.title(self.suite),
            "model": model,
            "budget": self.conditions.budget.model_dump(),
            "repeats": self.repeats,
            "cases": {case.id: case.goal for case in self.cases},
            **summarise(trials, self.planners, self.repeats),
            "trials": trials,
            "not_run": not_run,
        }
        store.write("report.json", json.dumps(report, ensure_ascii=False, indent=2) + "\n")
        store.write("report.html", page.render(report))
        return report

    def _results(self, jobs: list[TrialJob]) -> Generator[TrialRecord, None, None]:
        """Runs the jobs in processes, not threads, since each trial has a current folder of its own."""
        if self.jobs == 1 or len(jobs) < 2:
            yield from map(_run_job, jobs)
            return
        spawn = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(min(self.jobs, len(jobs)), spawn, initializer=_exit_with_parent)
        try:
            yield from (future.result() for future in as_completed([pool.submit(_run_job, job) for job in jobs]))
        except BrokenProcessPool:
            raise InputError("A trial's process died.", "Run the command again with --jobs 1 to see which.") from None
        finally:
            workers = list(pool._processes.values())
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.terminate()


def _key(trial: TrialRecord) -> tuple[str, str, int]:
    return trial["case"], trial["planner"], trial["repeat"]


def _run_job(job: TrialJob) -> TrialRecord:
    case = suites.load(job.suite)[job.case]
    named = {"case": job.case, "group": case.group, "planner": job.planner, "repeat": job.repeat}
    try:
        return {**named, **run_trial(case, job.planner, job.conditions, job.folder, job.memory)}
    except ModelError as error:  # no fault of the planner's, so it is not counted
        return {**named, "error": describe(error)}


def _exit_with_parent() -> None:
    def leave() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave, daemon=True).start()
