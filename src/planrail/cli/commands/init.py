"""`planrail init`: writes a starter project."""

import json
from argparse import ArgumentParser, Namespace
from importlib import resources
from pathlib import Path

from planrail.cli.ui.output import Output
from planrail.errors import Refused
from planrail.plans.document import plan_schema
from planrail.text import listed

_NAMES = ("tools.py", "planrail.yaml", "publish_page.py", "plan.yaml", "notes.md")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".")


def handle(options: Namespace, out: Output) -> int:
    folder, source = Path(options.folder), resources.files("planrail.cli") / "starter_files"
    files = {name: (source / f"{name}.txt").read_text(encoding="utf-8") for name in _NAMES}
    files["plan.schema.json"] = json.dumps(plan_schema(), indent=2) + "\n"
    if taken := [name for name in files if (folder / name).exists()]:
        raise Refused(
            f"{folder} already has {listed(taken)}; nothing was written.", "Name a new folder: planrail init my-agent"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    out.line(f"Wrote {listed(files)}. Try:")
    commands = ["planrail tools", 'planrail run --achieve "published(notes)"', "planrail run --plan publish_page.py"]
    if options.folder != ".":
        commands.insert(0, f"cd {folder}")
    for command in commands:
        out.line(("cyan", f"  {command}"))
    out.document({"folder": str(folder), "files": list(files)})
    return 0
