"""`planrail case`: writes a run as a case to evaluate planners on."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.store import read_planned_run
from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.evaluation.recording import case_of


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="default: cases/RUN.yaml")


def handle(options: Namespace, out: Output) -> int:
    history = read_planned_run(options, options.run)
    file = Path(options.output or Path("cases", f"{options.run}.yaml"))
    if file.suffix not in (".yaml", ".yml"):
        raise InputError(f"{file} is not a name for a case.", "End it in .yaml.")
    case, text = case_of(history)
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(file, "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise InputError(f"{file} is there already.", "Name another with -o.") from None
    out.line(f"Wrote {file}. It holds the run's goal, inputs and results: read it before you share it.")
    if not case.get("achieve"):
        out.line(("yellow", "The run had no goal facts, so say under `expect` which calls a right run makes."))
    out.line(("cyan", f"  planrail eval {shlex.quote(str(file))}"))
    out.document({"file": str(file), "case": case})
    return 0
