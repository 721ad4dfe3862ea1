"""`planrail archive`: exports runs to a file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.store import open_journal, selected_runs
from planrail.cli.ui.output import Output
from planrail.errors import Refused
from planrail.journal.archive import write_archive
from planrail.text import count


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="NAME.db, which opens as a store, or NAME.jsonl")
    shared.add_run_filter(parser)


def handle(options: Namespace, out: Output) -> int:
    with open_journal(options) as journal:
        if not (runs := list(selected_runs(options, journal))):
            raise Refused("There are no such runs, so nothing was written.")
        write_archive(journal, runs, Path(options.file))
    out.line(f"Wrote {count(len(runs), 'run')} to {options.file}.")
    out.document({"runs": runs, "file": options.file})
    return 0
