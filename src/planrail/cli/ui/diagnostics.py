"""Shows what a check found."""

from collections.abc import Iterable

from planrail.checks.report import Diagnostic
from planrail.cli.ui.output import Output

MAX_SHOWN = 200


def show_diagnostics(out: Output, diagnostics: Iterable[Diagnostic]) -> None:
    found = list(diagnostics)
    for diagnostic in found[:MAX_SHOWN]:
        head, _, rest = str(diagnostic).partition("\n")
        out.line(("red" if diagnostic.severity == "error" else "yellow", head))
        out.lines(rest + "\n")
    if len(found) > MAX_SHOWN:
        out.line(f"… and {len(found) - MAX_SHOWN:,} more; --json lists them all.")
