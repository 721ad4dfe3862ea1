"""Shows a recorded decision beside another planner's."""

from typing import Any

from planrail.cli.ui.output import Output


def show_both_sides(out: Output, comparison: dict[str, Any], *names: str) -> None:
    for name, side in zip(names, (comparison["recorded"], comparison["candidate"]), strict=True):
        out.line("  ", ("bold", f"{name}: "), side["said"])
        if side["why"]:
            out.line(("yellow", f"    {side['verdict'].replace('_', ' ')}: {side['why']}"))
