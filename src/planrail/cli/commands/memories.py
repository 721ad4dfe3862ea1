"""Commands on what planners remember."""

import contextlib
from argparse import Namespace
from dataclasses import asdict

from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.journal.journal import Journal
from planrail.journal.memories import Memories
from planrail.project.discovery import find_store
from planrail.text import count, shorten


def memories_command(options: Namespace, out: Output) -> int:
    with contextlib.closing(Journal(find_store(options))) as journal:
        memories = Memories(journal).newest()
    if not memories:
        out.line("Nothing is remembered. To turn memory on, set planning: {memory: true} in planrail.yaml.")
    for memory in memories if not out.as_json else ():
        source = f"run {memory.run}{f', step {memory.step}' if memory.step else ''}"
        out.line(("bold", memory.id), f"  {memory.kind}  {shorten(memory.goal, 80)}", ("dim", f"  from {source}"))
        out.line("    ", memory.content if memory.kind == "lesson" else ", ".join(memory.tools))
    out.document([asdict(memory) for memory in memories])
    return 0


def forget_command(options: Namespace, out: Output) -> int:
    if bool(options.memory) == options.all:
        raise InputError("Say what to forget.", "Give ids from `planrail memories`, or --all, but not both.")
    with contextlib.closing(Journal(find_store(options))) as journal:
        memories = Memories(journal)
        ids = list(dict.fromkeys(options.memory)) or [memory.id for memory in memories.newest()]
        memories.forget(ids)
    out.line(f"Forgot {count(len(ids), 'item')}.")
    out.document({"forgotten": ids})
    return 0
