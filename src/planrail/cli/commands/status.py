"""Commands that only read the journal. They load no tools."""

import contextlib
from argparse import Namespace
from dataclasses import asdict

from planrail.cli.ui.output import Output, Piece, local_time, state_piece
from planrail.cli.ui.preview import show_diagnostics
from planrail.cli.ui.summary import show_ending, show_steps, show_value
from planrail.core.events import Turn, encode
from planrail.core.log_lines import format_event
from planrail.core.view import view
from planrail.errors import InputError
from planrail.journal.index import WORKERS
from planrail.journal.journal import Journal
from planrail.journal.records import History, RunSummary
from planrail.project.discovery import find_store, store_flag
from planrail.text import listed, shorten, suggest


def read_run(options: Namespace, run: str) -> History:
    with contextlib.closing(Journal(find_store(options))) as journal:
        return journal.read(run)


def status_command(options: Namespace, out: Output) -> int:
    with contextlib.closing(Journal(find_store(options))) as journal:
        run = view(state := journal.read(options.run).state())
        is_under_way = run.state in ("planning", "executing") or (state.undo.queue and not run.requests)
        abandoned = is_under_way and not journal.is_driven(run.id) and journal.index.host_of(run.id) != WORKERS
        problem = journal.index.problem_of(run.id) if state.is_unfinished or run.requests else None
        awaited = journal.locks.awaited_by(run.id) if is_under_way and not abandoned else []
    if not out.as_json:
        about = f"plan version {run.plan_version}" + f", bundle {run.bundle}" * bool(run.bundle)
        out.line(("bold", f"Goal: {run.goal or '(none stated)'}"), ("dim", f"  ({about})"))
        show_steps(out, run)
        out.line()
        show_diagnostics(out, [diagnostic for diagnostic in run.diagnostics if diagnostic.severity == "error"])
        show_ending(out, run, store_flag(options))
    if problem:
        out.line(("yellow", problem))
    if awaited:
        out.line(("yellow", f"It waits for a lock that another call holds: {listed(awaited)}"))
    if abandoned:
        out.line(("yellow", f"Its process is gone. Carry on with: planrail resume {run.id}{store_flag(options)}"))
    out.document(run.to_dict())
    return 0


def log_command(options: Namespace, out: Output) -> int:
    history = read_run(options, options.run)
    state, entries = history.state(), []
    if (
        options.step
        and options.step not in state.plan.tasks
        and all(call.task.step != options.step for call in state.calls.all)
    ):
        raise InputError(f'Run {state.id} has no step "{options.step}".', suggest(options.step, state.plan.steps))
    waiting = [Turn(getattr(message, "at", state.updated), [message]) for _, message in history.inbox]
    for turn in (*history.turns, *waiting):
        for event in turn.events:
            lines = [
                line
                for line in format_event(state, event)
                if not options.step or options.step in (line[1], (line[1] or "").split("[")[0])
            ]
            if lines or not options.step:
                entries.append({"at": turn.at, **encode(event)})
            for style, step, text in lines if not out.as_json else ():
                out.line(("dim", f"{local_time(turn.at)}  "), ("bold", f"{step}: " if step else ""), (style, text))
    if (task := state.plan.tasks.get(options.step)) and task.result is not None and not out.as_json:
        out.line()
        show_value(out, task.result)
    out.document(entries)
    return 0


def _remarks(run: RunSummary) -> str:
    return ", ".join(filter(None, [run.reason, "rollback requested" * run.rolled_back]))


def list_command(options: Namespace, out: Output) -> int:
    with contextlib.closing(Journal(find_store(options))) as journal:
        runs = journal.runs(options.limit)
    if not runs:
        out.line(f"There are no runs in {journal.path}.")
    rows: list[list[Piece]] = [
        [run.id, ("dim", local_time(run.created)), state_piece(run.state), _remarks(run), shorten(run.goal, 60)]
        for run in runs
    ]
    out.table([] if out.as_json else rows)
    out.document([asdict(run) for run in runs])
    return 0
