"""`planrail log`: prints a run's events in words. It only reads the journal, and loads no tools."""

import shlex
from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.store import read_run, store_flag
from planrail.cli.ui.output import Output, local_time
from planrail.cli.ui.summary import show_value
from planrail.core.events import Turn, encode
from planrail.core.log_lines import format_event
from planrail.core.state import RunState
from planrail.errors import InputError
from planrail.plans.definitions import is_part_of
from planrail.text import LEVEL_STYLES, suggest


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    parser.add_argument("--step", metavar="ID", help="only this step, with its whole result")


def handle(options: Namespace, out: Output) -> int:
    history = read_run(options, options.run)
    state, entries = history.state(), []
    if options.step and not any(
        is_part_of(task.key, options.step)
        for task in (*state.plan.tasks.values(), *(it.task for it in state.calls.all))
    ):
        raise InputError(f'Run {state.id} has no step "{options.step}".', _hint(options.step, state))
    if (earlier := state.started.retries) and options.step and not out.as_json:
        command = f"planrail log {earlier} --step {shlex.quote(options.step)}{store_flag(options)}"
        out.line(("dim", f"What came before this retry: {command}"))
    waiting = [Turn(getattr(message, "at", state.updated), [message]) for _, message in history.inbox]
    for turn in (*history.turns, *waiting):
        for event in turn.events:
            lines = [
                line for line in format_event(state, event) if not options.step or is_part_of(line.step, options.step)
            ]
            if lines or not options.step:
                entries.append({"at": turn.at, **encode(event)})
            if not out.as_json:
                for level, step, text in lines:
                    label = f"{step}: " if step else ""
                    out.line(("dim", f"{local_time(turn.at)}  "), ("bold", label), (LEVEL_STYLES[level], text))
    if (task := state.plan.tasks.get(options.step)) and task.result is not None and not out.as_json:
        out.line()
        show_value(out, task.result)
    out.document(entries)
    return 0


def _hint(name: str, state: RunState) -> str:
    tasks = state.plan.tasks.values()
    paths = dict.fromkeys([*state.plan.steps, *(task.path for task in tasks)])
    inside = [path for path in paths if path.endswith(f"/{name}")]
    return suggest(name, inside or ([task.key for task in tasks] if "[" in name else paths))
