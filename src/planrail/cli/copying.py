"""The `copy` command."""

from argparse import Namespace

from planrail.cli.location import find_store
from planrail.cli.output import Output
from planrail.journal.database import without_password
from planrail.journal.moving import copy_store
from planrail.text import count


def copy_command(options: Namespace, out: Output) -> int:
    runs = copy_store(find_store(options), options.target)
    out.line(f"Copied {count(runs, 'run')} to {without_password(options.target)}. The old store can now only be read.")
    out.document({"runs": runs})
    return 0
