"""Commands that start a run, answer it or carry it on."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator

from planrail.checks.plan import located
from planrail.cli.ui import prompts
from planrail.cli.ui.output import Output
from planrail.cli.ui.preview import show_diagnostics
from planrail.cli.ui.progress import Progress
from planrail.cli.ui.summary import show_ending, show_steps
from planrail.core.events import RunStarted
from planrail.core.view import Run
from planrail.documents.files import Document
from planrail.errors import InputError, PlanrailError
from planrail.journal.index import WORKERS
from planrail.journal.journal import Journal
from planrail.planners.builtin.routing import states_a_problem
from planrail.plans.document import read_plan
from planrail.project.discovery import find_store, store_flag
from planrail.project.project import Project, login_name, pairs
from planrail.runtime.answers import run_of
from planrail.runtime.blocking import BlockingRuntime

_STATUSES = {"succeeded": 0, "failed": 1}
_WAITING = 3

Act = Callable[[BlockingRuntime, str], Run]


def run_command(options: Namespace, out: Output) -> int:
    if (options.goal or "").lower().endswith((".yaml", ".yml", ".json")) and os.path.isfile(options.goal):
        raise InputError(f"{options.goal} is a file, not a goal.", f"Write: planrail run --plan {options.goal}")
    file = read_plan(options.plan) if options.plan else None
    project = Project(options)
    situation = project.situation()
    has_problem = states_a_problem(situation["inputs"])
    if not (file or options.goal or situation["achieve"] or has_problem):
        raise InputError("There is nothing to run.", 'Give a goal in words, --achieve "a_fact(x)", or --plan FILE.')
    only_solves = has_problem or (options.planner or project.config.planner) == "constraints"
    if file.value.get("steps") if file else not only_solves:
        project.require_tools()
    if options.dry_run:
        from planrail.cli.commands.dry_run import dry_run

        return dry_run(project, find_store(options), options.goal, file, out)
    with project.runtime(find_store(options)) as runtime:
        run = _drive(
            options, out, runtime, lambda: runtime.run(options.goal, plan=file.value if file else None, **situation)
        )
        return _report(options, out, run, file)  # a shadow may yet keep the runtime open


def approve_command(options: Namespace, out: Output) -> int:
    edits = pairs(options.set, "--set")
    return _record(options, out, lambda runtime, by: runtime.approve(options.request, by=by, edits=edits))


def reject_command(options: Namespace, out: Output) -> int:
    return _record(options, out, lambda runtime, by: runtime.reject(options.request, by=by, comment=options.comment))


def answer_command(options: Namespace, out: Output) -> int:
    return _record(options, out, lambda runtime, by: runtime.answer(options.request, options.text, by=by))


def resolve_command(options: Namespace, out: Output) -> int:
    result = prompts.parse_result(options.result)
    return _record(
        options,
        out,
        lambda runtime, by: runtime.resolve(options.request, happened=options.happened, result=result, by=by),
    )


def amend_command(options: Namespace, out: Output) -> int:
    changes = {"goal": options.goal, "achieve": options.new_facts or None, "constraint": options.constraint}
    limits = pairs(options.budget, "--budget")
    return _record(options, out, lambda runtime, by: runtime.amend(options.run, budget=limits, by=by, **changes))


def resume_command(options: Namespace, out: Output) -> int:
    with _Existing(options).runtime() as runtime:
        return _report(options, out, _drive(options, out, runtime, lambda: runtime.resume(options.run)))


def cancel_command(options: Namespace, out: Output) -> int:
    with BlockingRuntime(store=find_store(options)) as runtime:  # it must work even if the tools or settings are broken
        run = runtime.cancel(options.run, by=options.person or login_name())
    _report(options, out, run)
    if run.state not in _STATUSES:
        out.line("The cancellation is recorded. The process that drives the run has not acted on it yet.")
    return 1 if run.state in _STATUSES and run.reason != "cancelled" else 0


def rollback_command(options: Namespace, out: Output) -> int:
    with _Existing(options).runtime() as runtime:
        run = _drive(options, out, runtime, lambda: runtime.rollback(options.run, by=options.person or login_name()))
    _report(options, out, run)
    return _WAITING if run.requests else 1 if run.open_risks else 0


class _Existing:
    """A run that an earlier command or a program started, with the tools and settings that it remembers."""

    def __init__(self, options: Namespace) -> None:
        request = getattr(options, "request", None)
        self.id = options.run if request is None else run_of(request[0] if isinstance(request, list) else request)
        self.store = find_store(options)
        with contextlib.closing(Journal(self.store)) as journal:
            started = journal.read(self.id).turns[0].events[0]
            self._is_with_workers = journal.index.host_of(self.id) == WORKERS
        assert isinstance(started, RunStarted)
        if started.bundle and (getattr(options, "model", None) or getattr(options, "planner", None)):
            raise InputError(f'Run {self.id} keeps its bundle, "{started.bundle}".', "Leave out --model and --planner.")
        origin = None if self._is_with_workers else started.origin  # that folder may be on another machine
        self.project, self.by_program = Project(options, origin), origin is None

    def recorder(self) -> BlockingRuntime:
        return self.project.runtime(self.store, with_tools=False, keep_settings=self.by_program)

    @contextlib.contextmanager
    def runtime(self) -> Iterator[BlockingRuntime]:
        if self._is_with_workers or self.project.temporal:
            with self.recorder() as runtime:
                yield runtime
            return
        if self.by_program and not self.project.has_tools:
            raise InputError(
                f"Run {self.id} was started by a program, which has its tools.", "Resume it there, or pass --tools."
            )
        folder = self.project.origin["folder"]
        if not os.path.isdir(folder):
            raise InputError(
                f"Run {self.id} works in {folder}, which is gone.", "Put the folder back, or cancel the run."
            )
        with contextlib.chdir(folder), self.project.runtime(self.store, keep_settings=self.by_program) as runtime:
            yield runtime


def _record(options: Namespace, out: Output, act: Act) -> int:
    """The answer is recorded before any tool is loaded, so that a broken tools file cannot lose it."""
    existing = _Existing(options)
    with existing.recorder() as runtime:
        run = act(runtime, existing.project.person)
    if options.no_resume:
        out.line("Recorded.")
        _report(options, out, run)
        return 0
    try:
        with existing.runtime() as runtime:
            return _report(options, out, _drive(options, out, runtime, lambda: runtime.resume(existing.id)))
    except PlanrailError as error:
        raise type(error)(f"Your answer is recorded. {error.message}", error.hint) from None


def _drive(options: Namespace, out: Output, runtime: BlockingRuntime, begin: Callable[[], Run]) -> Run:
    progress, left_for_later = Progress(out, runtime), set()
    person = getattr(options, "person", None) or login_name()
    try:
        with progress:
            run = begin()
        while out.can_ask and (request := next((r for r in run.requests if r.id not in left_for_later), None)):
            if person in request.approved_by or not prompts.ask(out, runtime, request, person):
                left_for_later.add(request.id)
                continue
            with progress:
                run = runtime.resume(run.id)
    except KeyboardInterrupt:
        if followed := runtime._runtime._handover.followed:
            out.line(
                (
                    "yellow",
                    f"The workers go on with it. To stop it: planrail cancel {followed}{store_flag(options)}",
                )
            )
            raise
        out.line(("yellow", "Stopping. Calls in flight get a few seconds to end."))
        runtime.close()
        if progress.run_id:
            out.line(f"Carry on with: planrail resume {progress.run_id}{store_flag(options)}")
        raise
    return run


def _report(options: Namespace, out: Output, run: Run, file: Document | None = None) -> int:
    if any(diagnostic.severity == "error" for diagnostic in run.diagnostics):
        out.line()
        show_diagnostics(
            out, located(run.diagnostics, file) if file and not run.usage["decisions"] else run.diagnostics
        )
    elif run.state == "failed" and run.steps:
        out.line()
        show_steps(out, run)
    out.line()
    show_ending(out, run, store_flag(options))
    out.document(run.to_dict())
    return _STATUSES.get(run.state, _WAITING)
