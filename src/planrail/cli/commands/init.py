"""`planrail init`: writes a starter project."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli.starters import STARTERS
from planrail.cli.ui.output import Output
from planrail.errors import Refused
from planrail.text import listed

_DEFAULT = "plan"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", help="default: the current one")
    summaries = "; ".join(f"{name}: {summary}" for name, (summary, _) in STARTERS.items())
    parser.add_argument("--starter", choices=STARTERS, metavar="NAME", help=f"{summaries} (default: {_DEFAULT})")


def handle(options: Namespace, out: Output) -> int:
    folder, (_, make) = Path(options.folder), STARTERS[options.starter or _DEFAULT]
    files, commands, notes = make(folder)
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        flag = f" --starter {options.starter}" if options.starter else ""
        raise Refused(
            f"{folder} already has {listed(taken)}; nothing was written.",
            f"Name a new folder: planrail init my-agent{flag}",
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(text)
    if options.folder != ".":
        commands = [f"cd {shlex.quote(str(folder))}", *commands]
    out.line(f"Wrote {listed(files)}. Try:")
    for command in commands:
        out.line(("cyan", f"  {command}"))
    out.lines("\n".join(["", *notes]))
    _show_console(out)
    if options.starter is None:
        _show_others(out)
    out.document({"folder": str(folder), "files": list(files)})
    return 0


def _show_console(out: Output) -> None:
    out.lines('\nTo approve in a browser (pip install "planrail[server]"), make a token and sign in with it:')
    for command in ("planrail token create me --permission admin", "planrail serve"):
        out.line(("cyan", f"  {command}"))


def _show_others(out: Output) -> None:
    out.lines("\nOther starters, with planrail init FOLDER --starter NAME:")
    out.table([[name, summary] for name, (summary, _) in STARTERS.items() if name != _DEFAULT], indent="  ")
