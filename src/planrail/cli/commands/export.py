"""`planrail export`: writes the tools, facts and goal facts as PDDL."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace, situation_of
from planrail.errors import InputError
from planrail.solvers import write_pddl


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_situation(parser)
    parser.add_argument("folder", metavar="FOLDER", help="for domain.pddl and problem.pddl")


def handle(options: Namespace, out: Output) -> int:
    workspace, folder = load_workspace(options), Path(options.folder)
    workspace.require_tools()
    given, catalog = situation_of(options, workspace), workspace.catalog()
    if not any(spec.effects for spec in catalog.specs.values()):
        raise InputError("No tool has effects, so there is nothing to write.", "Declare effects=[…] on the tools.")
    texts = write_pddl(catalog, facts=given["facts"], achieve=given["achieve"], inputs=given["inputs"])
    files = [folder / "domain.pddl", folder / "problem.pddl"]
    if taken := [str(file) for file in files if file.exists()]:
        raise InputError(f"{taken[0]} exists already.", "Remove it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, encoding="utf-8")
    out.line(f"Wrote {files[0]} and {files[1]}.")
    out.document({"domain": str(files[0]), "problem": str(files[1])})
    return 0
