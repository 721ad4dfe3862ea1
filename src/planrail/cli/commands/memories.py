"""`planrail memories`: lists the lessons and plans that planners remember."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from planrail.cli.store import open_journal
from planrail.cli.ui.output import Output
from planrail.journal.memories import Memories
from planrail.text import shorten


def add_options(parser: ArgumentParser) -> None:
    """It has only those that every command has."""


def handle(options: Namespace, out: Output) -> int:
    with open_journal(options) as journal:
        memories = Memories(journal).newest()
    if not memories:
        out.line("Nothing is remembered. To turn memory on, set planning: {memory: true} in planrail.yaml.")
    if not out.as_json:
        for memory in memories:
            source = f"run {memory.run}{f', step {memory.step}' if memory.step else ''}"
            out.line(("bold", memory.id), f"  {memory.kind}  {shorten(memory.goal, 80)}", ("dim", f"  from {source}"))
            out.line("    ", memory.content if memory.kind == "lesson" else ", ".join(memory.tools))
    out.document([asdict(memory) for memory in memories])
    return 0
