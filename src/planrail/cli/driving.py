"""What the commands that drive a run share: progress, questions at the terminal, and the closing report."""

from argparse import Namespace
from collections.abc import Callable

from planrail.checks.plan import located
from planrail.cli.chatting import chat_to_resume, take_turn
from planrail.cli.options import acting_person
from planrail.cli.store import store_flag, store_of, tenant_of
from planrail.cli.ui import prompts
from planrail.cli.ui.diagnostics import show_diagnostics
from planrail.cli.ui.output import Output
from planrail.cli.ui.progress import Progress
from planrail.cli.ui.summary import show_ending, show_steps
from planrail.cli.workspace import overrides_of
from planrail.core.view import Run
from planrail.documents.files import Document
from planrail.errors import PlanrailError, with_message
from planrail.project.stored_run import StoredRun
from planrail.runtime.blocking import BlockingRuntime
from planrail.runtime.inbox import run_of
from planrail.runtime.runtime import coordinator_of
from planrail.text import call_text

EXIT_STATUSES = {"succeeded": 0, "failed": 1}
WAITING = 3  # the exit status of a run in any other state


def stored_run(options: Namespace) -> StoredRun:
    """The run that the command names, or whose request it names."""
    request = getattr(options, "request", None)
    id = options.run if request is None else run_of(request[0] if isinstance(request, list) else request)
    return StoredRun(id, store_of(options), overrides_of(options))


def record_and_resume(options: Namespace, out: Output, record: Callable[[BlockingRuntime, str], Run]) -> int:
    """The answer is recorded before any tool is loaded, so that a broken tools file cannot lose it."""
    stored = stored_run(options)
    with stored.runtime_without_tools() as runtime:
        asked = runtime.get(stored.id).requests if stored.is_conversation else []
        run = record(runtime, acting_person(options))
    is_undoing = run.rolled_back and bool(run.open_risks)
    if stored.is_conversation and not (is_undoing or stored.is_a_projects_chat):
        named = getattr(options, "request", None)
        for request in asked:  # a conversation's ids are the same in every store, so say what this one's was
            if request.tool and request.id in (named if isinstance(named, list) else [named]):
                out.line(f"{request.id}: {call_text(request.tool, request.arguments or {})}")
        out.line("Recorded. The agent learns of it when it repeats its call, or its conversation is resumed.")
        report(options, out, run)
        return 0
    if options.no_resume:
        out.line("Recorded.")
        report(options, out, run)
        return 0
    try:
        return resume(options, out, stored)
    except PlanrailError as error:
        raise with_message(error, f"Your answer is recorded. {error.message}") from None


def resume(options: Namespace, out: Output, stored: StoredRun) -> int:
    with stored.runtime() as runtime:
        if (chat := chat_to_resume(runtime, stored.id)) is None:
            return report(options, out, drive(options, out, runtime, lambda: runtime.resume(stored.id)))
        try:
            turn = take_turn(options, out, runtime, chat)
        except KeyboardInterrupt:
            out.line(f"Resume it with: planrail resume {stored.id}{store_flag(options)}")
            raise
        out.document(runtime.get(stored.id).to_dict())
        return EXIT_STATUSES.get(turn.state, WAITING)


def drive(options: Namespace, out: Output, runtime: BlockingRuntime, begin: Callable[[], Run]) -> Run:
    """Calls `begin`, and then on a terminal asks each open request and resumes the run."""
    progress, left_for_later = Progress(out, runtime), set[str]()
    person = acting_person(options)
    try:
        with progress:
            run = begin()
        while out.can_ask and (
            request := next((r for r in run.requests if r.id not in left_for_later and r.kind != "event"), None)
        ):
            if len(batch := prompts.batch_of(request, run, person, left_for_later)) > 1:
                left_for_later.update(prompts.ask_together(out, runtime, batch, person))
            elif person in request.approved_by or not prompts.ask(out, runtime, request, person):
                left_for_later.add(request.id)
                continue
            with progress:
                run = runtime.resume(run.id)
    except KeyboardInterrupt:
        if followed := coordinator_of(runtime).temporal.last_followed:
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
            out.line(f"Resume it with: planrail resume {progress.run_id}{store_flag(options)}")
        raise
    return run


def report(options: Namespace, out: Output, run: Run, file: Document | None = None) -> int:
    """Shows where the run is, and returns the exit status."""
    if any(diagnostic.severity == "error" for diagnostic in run.diagnostics):
        out.line()
        show_diagnostics(
            out, located(run.diagnostics, file) if file and not run.usage["decisions"] else run.diagnostics
        )
    elif run.state == "failed" and run.steps:
        out.line()
        show_steps(out, run)
    out.line()
    show_ending(out, run, store_flag(options), tenant_of(options, run))
    out.document(run.to_dict())
    if run.conversation is not None and not (run.requests or run.state in EXIT_STATUSES):
        return 0
    return EXIT_STATUSES.get(run.state, WAITING)
