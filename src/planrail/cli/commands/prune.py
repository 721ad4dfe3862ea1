"""`planrail prune`: deletes ended runs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.store import open_journal, selected_runs
from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.journal import prune
from planrail.journal.archive import write_archive
from planrail.text import count, listed


def add_options(parser: ArgumentParser) -> None:
    shared.add_run_filter(parser)
    parser.add_argument("--archive", metavar="FILE", help="write them to NAME.db or NAME.jsonl first")
    parser.add_argument("--dry-run", action="store_true", help="only count them")


def handle(options: Namespace, out: Output) -> int:
    if not options.runs and options.older_than is None:
        raise InputError("Say which runs to delete.", "Name them, or pass --older-than DAYS.")
    with open_journal(options) as journal:
        chosen = selected_runs(options, journal)
        settled = [run for run in chosen if prune.is_settled(journal, run)]
        done = [run for family in prune.whole_families(journal, settled) for run in family]
        if done and not options.dry_run:
            if options.archive:
                write_archive(journal, done, Path(options.archive))
            done = prune.prune(journal, {run: chosen[run] for run in done})
    kept = sorted(chosen.keys() - set(done))
    archived = f", after writing them to {options.archive}" if done and options.archive else ""
    out.line(f"{'Would delete' if options.dry_run else 'Deleted'} {count(len(done), 'run')}{archived}.")
    if kept:
        why = "they have not ended, have a call in doubt, or a retry ties them to a run that stays"
        out.line(("yellow", f"Kept, since {why}: {listed(kept)}"))
    out.document({"deleted": done, "kept": kept, "dry_run": options.dry_run})
    return 1 if kept and options.runs else 0
