"""`planrail forget`: deletes lessons or plans from memory."""

from argparse import ArgumentParser, Namespace

from planrail.cli.store import open_journal
from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.journal.memories import Memories
from planrail.text import count


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("memory", metavar="ID", nargs="*")
    parser.add_argument("--all", action="store_true")


def handle(options: Namespace, out: Output) -> int:
    if bool(options.memory) == options.all:
        raise InputError("Say what to forget.", "Give ids from `planrail memories`, or --all, but not both.")
    with open_journal(options) as journal:
        memories = Memories(journal)
        ids = list(dict.fromkeys(options.memory)) or [memory.id for memory in memories.newest()]
        memories.forget(ids)
    out.line(f"Forgot {count(len(ids), 'item')}.")
    out.document({"forgotten": ids})
    return 0
