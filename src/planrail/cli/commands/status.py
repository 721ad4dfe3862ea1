"""`planrail status`: shows a run. It only reads the journal, and loads no tools."""

import time
from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.store import open_journal, store_flag, tenant_of
from planrail.cli.ui.diagnostics import show_diagnostics
from planrail.cli.ui.output import Output, local_time
from planrail.cli.ui.summary import show_ending, show_steps
from planrail.core.chat.progress import chat_of, has_work
from planrail.core.view import view
from planrail.journal.db.base import MAY_BE_RUNNING
from planrail.journal.index import WORKERS
from planrail.text import listed


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)


def handle(options: Namespace, out: Output) -> int:
    with open_journal(options) as journal:
        run = view(state := journal.read(options.run).state())
        is_under_way = run.state in ("planning", "executing") or (state.undo.queue and not run.requests)
        if state.conversation:
            abandoned = any(
                journal.liveness(it.process or "") not in MAY_BE_RUNNING for it in state.calls.running.values()
            )
            latest = next(reversed(chat_of(state).turns), None)
            is_with_workers = latest is not None and latest.started.host == WORKERS
            abandoned = abandoned or (has_work(state) and not (is_with_workers or journal.is_driven(run.id)))
        else:
            abandoned = (
                bool(is_under_way) and not journal.is_driven(run.id) and journal.index.host_of(run.id) != WORKERS
            )
        problem = journal.index.problem_of(run.id) if is_under_way or state.is_unfinished or run.requests else None
        awaited = journal.locks.awaited_by(run.id) if is_under_way and not abandoned else []
    if not out.as_json:
        about = f"plan version {run.plan_version}" + (f", bundle {run.bundle}" if run.bundle else "")
        if state.conversation:
            out.line(("bold", run.goal), ("dim", f"  (of {state.started.principal['name']})"))
        else:
            out.line(("bold", f"Goal: {run.goal or '(none stated)'}"), ("dim", f"  ({about})"))
        show_steps(out, run)
        out.line()
        show_diagnostics(out, [diagnostic for diagnostic in run.diagnostics if diagnostic.severity == "error"])
        show_ending(out, run, store_flag(options), tenant_of(options, run))
        if state.conversation and latest and latest.ended and latest.ended.state == "failed":
            out.line(("red", f"  Its latest turn failed ({latest.ended.reason}): {latest.ended.detail}"))
    resting = [it for it in state.plan.tasks.values() if it.state == "pending" and it.not_before > time.time()]
    if first := min(resting, key=lambda task: task.not_before, default=None):
        out.line(("dim", f'Step "{first.key}" waits until {local_time(first.not_before)}.'))
    if problem:
        out.line(("yellow", problem))
    if awaited:
        out.line(("yellow", f"It waits for a lock that another call holds: {listed(awaited)}"))
    if abandoned:
        out.line(("yellow", f"Its process is gone. Resume it with: planrail resume {run.id}{store_flag(options)}"))
    out.document(run.to_dict())
    return 0
