"""`planrail list`: lists runs, newest first."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from planrail.cli.store import open_journal
from planrail.cli.ui.output import Output, Piece, local_time, state_piece
from planrail.journal.index import CONVERSATION
from planrail.journal.records import RunSummary
from planrail.text import shorten


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=50, metavar="N")


def handle(options: Namespace, out: Output) -> int:
    with open_journal(options) as journal:
        runs = journal.runs(options.limit)
        idle = {run.id for run in runs if run.state == "pending" and journal.index.host_of(run.id) == CONVERSATION}
    if not runs:
        out.line(f"There are no runs in {journal.path}.")
    rows: list[list[Piece]] = [
        [
            run.id,
            ("dim", local_time(run.created)),
            state_piece("idle" if run.id in idle else run.state),
            _remarks(run),
            shorten(run.goal, 60),
        ]
        for run in runs
    ]
    out.table([] if out.as_json else rows)
    out.document([asdict(run) for run in runs])
    return 0


def _remarks(run: RunSummary) -> str:
    return ", ".join(filter(None, [run.reason, "rollback requested" if run.rolled_back else None]))
