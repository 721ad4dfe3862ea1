"""`planrail replay`: rebuilds a run from its journal, or tries another planner on it. It never calls a tool."""

import asyncio
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from planrail.cli import options as shared
from planrail.cli.store import read_run, store_flag, store_of
from planrail.cli.ui.decisions import show_both_sides
from planrail.cli.ui.output import Output
from planrail.cli.ui.summary import show_value
from planrail.core.events import Turn, encode
from planrail.core.planning.decision_log import recorded_decisions
from planrail.errors import InputError, ModelError
from planrail.runtime.replay import replay
from planrail.text import count, listed


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    how = parser.add_mutually_exclusive_group()
    against = "put its questions to that bundle, or with no name to the configured planner; this calls their model"
    how.add_argument("--against", nargs="?", const="", metavar="BUNDLE", help=against)
    how.add_argument("--decision", type=int, metavar="N", help="show what the planner had, and said, for that one")
    shared.add_planner(parser)
    shared.add_tools(parser)


def handle(options: Namespace, out: Output) -> int:
    if options.against is None and (options.model or options.planner or options.tools or options.mcp):
        raise InputError("A plain replay uses only the journal.", "To try another planner or tools, add --against.")
    turns = read_run(options, options.run).turns
    if options.decision is not None:
        return _show_decision(options, out, turns)
    if options.against is not None:
        return _against(options, out, turns)
    found = replay(turns)
    if found["identical"]:
        out.line(("green", f"Identical: all {found['turns']:,} turns give the recorded decisions again."))
    else:
        out.line(("red", f"Turn {found['differs_at']} of {found['turns']} differs. --json shows both versions."))
    out.document(found)
    return 0 if found["identical"] else 1


def _against(options: Namespace, out: Output, turns: list[Turn]) -> int:
    from planrail.cli.workspace import overrides_of
    from planrail.project.workspace import Workspace
    from planrail.runtime.blocking import as_blocking
    from planrail.runtime.runtime import coordinator_of
    from planrail.runtime.shadow import replay_against

    if not recorded_decisions(turns):
        raise InputError(f"No planner decided anything in run {options.run}.", "Replay it without --against.")
    workspace = Workspace(replace(overrides_of(options), bundle=options.against))
    specs = [spec.to_dict() for spec in workspace.catalog().specs.values()] if options.tools or options.mcp else None
    with as_blocking(workspace.runtime(store_of(options), with_tools=False, with_temporal=False)) as runtime:
        other = coordinator_of(runtime).bundles.planners(options.against or None)
        other.for_new_run(has_plan=False, has_facts=True)
        found = asyncio.run(replay_against(turns, other, specs))
    if outage := found.get("candidate", {}).get("outage"):
        raise ModelError(outage)
    name = options.against or "the configured planner"
    if found["identical"]:
        out.line(("green", f"Identical: {name} gives the run's {count(found['decisions'], 'decision')} again."))
    else:
        out.line(("red", f"Decision {found['differs_at']} is the first to differ."), ("dim", f"  ({found['trigger']})"))
        show_both_sides(out, found, "recorded", options.against or "now")
    parts = {is_so: [part for part, changed in found["changed"].items() if changed == is_so] for is_so in (True, False)}
    out.line(
        ("bold", "Changed: "),
        listed(parts[True]) or "nothing",
        ("dim", f"  Unchanged: {listed(parts[False]) or 'nothing'}"),
    )
    if not found["identical"]:
        out.line(("cyan", f"  planrail replay {options.run} --decision {found['differs_at']}{store_flag(options)}"))
    out.document(found)
    return 0 if found["identical"] else 1


def _show_decision(options: Namespace, out: Output, turns: list[Turn]) -> int:
    asked = {question.number: question for question in recorded_decisions(turns)}
    if not (question := asked.get(options.decision)):
        raise InputError(
            f"The run has no decision {options.decision}.", f"It has: {listed(map(str, asked)) or 'none'}."
        )
    context, decided = question.context, question.decided
    basis = {name: value for name, value in (decided.basis or {}).items() if name != "tools"}
    observed = {
        **{name: getattr(context, name) for name in ("goal", "constraints", "inputs", "facts", "achieve", "answers")},
        "plan": context.plan and context.plan.to_dict(),
        "steps": {id: vars(step) for id, step in context.steps.items()},
        "refusals": [[found.to_dict() for found in refusal.diagnostics] for refusal in context.refusals],
        "remaining": context.remaining,
    }
    record = {
        "number": question.number,
        "trigger": question.asked.trigger,
        "basis": basis,
        "tools": [spec.to_dict() for spec in context.tools],
        "observed": observed,
        **{name: getattr(decided, name) for name in ("decision", "error", "usage")},
        "verdict": question.verdict and encode(question.verdict),
    }
    if not out.as_json:
        show_value(out, record)
    out.document(record)
    return 0
