"""Turns a command's options into a workspace, and into the inputs and facts of a run."""

from argparse import Namespace
from typing import Any

from planrail.cli.options import acting_person, pairs
from planrail.project.workspace import Overrides, Workspace, read_inputs


def overrides_of(options: Namespace) -> Overrides:
    """From whichever of these options the command has."""
    given = vars(options)
    return Overrides(
        config=options.config,
        tools=given.get("tools", ()),
        mcp=given.get("mcp", ()),
        model=given.get("model"),
        planner=given.get("planner"),
        bundle=given.get("bundle"),
        temporal=given.get("temporal"),
    )


def load_workspace(options: Namespace) -> Workspace:
    return Workspace(overrides_of(options))


def situation_of(options: Namespace, workspace: Workspace) -> dict[str, Any]:
    """The arguments that `check`, `plan` and `run` share, from the options of `add_situation`."""
    configured, from_file = workspace.inputs(), read_inputs(options.inputs) if options.inputs else {}
    # A goal or a plan given now takes the place of the configured goal.
    has_own_goal = any(getattr(options, name, None) for name in ("achieve", "goal", "plan"))
    return {
        "inputs": {**configured, **from_file, **pairs(options.input, "--input")},
        "facts": [*workspace.config.facts, *options.fact],
        "achieve": options.achieve if has_own_goal else workspace.config.achieve,
        "principal": acting_person(options),
    }
