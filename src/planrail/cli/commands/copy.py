"""`planrail copy`: moves a SQLite store's runs to PostgreSQL."""

from argparse import ArgumentParser, Namespace

from planrail.cli.store import store_of
from planrail.cli.ui.output import Output
from planrail.journal.copy import copy_store
from planrail.journal.db.base import without_password
from planrail.text import count


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="URL")


def handle(options: Namespace, out: Output) -> int:
    runs = copy_store(store_of(options), options.target)
    out.line(f"Copied {count(runs, 'run')} to {without_password(options.target)}. The old store can now only be read.")
    out.document({"runs": runs})
    return 0
