"""The commands that move runs out of a store: `copy`, `archive` and `prune`."""

import contextlib
import time
from argparse import Namespace
from pathlib import Path

from planrail.cli.options import require_at_least
from planrail.cli.ui.output import Output
from planrail.errors import InputError, Refused
from planrail.journal import prune
from planrail.journal.archive import write_archive
from planrail.journal.copy import copy_store
from planrail.journal.db.base import without_password
from planrail.journal.journal import Journal
from planrail.project.discovery import find_store
from planrail.text import count, listed


def copy_command(options: Namespace, out: Output) -> int:
    runs = copy_store(find_store(options), options.target)
    out.line(f"Copied {count(runs, 'run')} to {without_password(options.target)}. The old store can now only be read.")
    out.document({"runs": runs})
    return 0


def archive_command(options: Namespace, out: Output) -> int:
    with contextlib.closing(Journal(find_store(options))) as journal:
        if not (runs := list(_chosen(options, journal))):
            raise Refused("There are no such runs, so nothing was written.")
        write_archive(journal, runs, Path(options.file))
    out.line(f"Wrote {count(len(runs), 'run')} to {options.file}.")
    out.document({"runs": runs, "file": options.file})
    return 0


def prune_command(options: Namespace, out: Output) -> int:
    if not options.runs and options.older_than is None:
        raise InputError("Say which runs to delete.", "Name them, or pass --older-than DAYS.")
    with contextlib.closing(Journal(find_store(options))) as journal:
        chosen = _chosen(options, journal)
        done = [run for run in chosen if prune.is_settled(journal, run)]
        if done and not options.dry_run:
            if options.archive:
                write_archive(journal, done, Path(options.archive))
            done = prune.prune(journal, {run: chosen[run] for run in done})
    kept = sorted(chosen.keys() - set(done))
    archived = f", after writing them to {options.archive}" * bool(done and options.archive)
    out.line(f"{'Would delete' if options.dry_run else 'Deleted'} {count(len(done), 'run')}{archived}.")
    if kept:
        out.line(("yellow", f"Kept, since they have not ended or a call's outcome is open: {listed(kept)}"))
    out.document({"deleted": done, "kept": kept, "dry_run": options.dry_run})
    return 1 if kept and options.runs else 0


def _chosen(options: Namespace, journal: Journal) -> dict[str, int]:
    require_at_least(options, older_than=0)
    for run in options.runs:
        journal.read(run)
    before = None if options.older_than is None else time.time() - options.older_than * 86_400
    return prune.last_turns(journal, before, options.tenant, options.runs)
