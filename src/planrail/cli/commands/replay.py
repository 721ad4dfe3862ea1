"""The `replay` command. It never calls a tool."""

import asyncio
from argparse import Namespace
from typing import Any

from planrail.cli.commands.status import read_run
from planrail.cli.ui.output import Output
from planrail.cli.ui.summary import show_value
from planrail.core.events import Turn, encode
from planrail.core.planning.decision_log import recorded_decisions
from planrail.errors import InputError, ModelError
from planrail.project.discovery import find_store, store_flag
from planrail.runtime.replay import replay
from planrail.text import count, listed


def replay_command(options: Namespace, out: Output) -> int:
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
    from planrail.project.project import Project
    from planrail.runtime.shadow import replay_against

    if not recorded_decisions(turns):
        raise InputError(f"No planner decided anything in run {options.run}.", "Replay it without --against.")
    project = Project(Namespace(**vars(options), bundle=options.against))
    specs = [spec.to_dict() for spec in project.catalog().specs.values()] if options.tools or options.mcp else None
    with project.runtime(find_store(options), with_tools=False, here=True) as runtime:
        other = runtime._runtime._versions.planners(options.against or None)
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


def show_both_sides(out: Output, opinion: dict[str, Any], *names: str) -> None:
    for name, side in zip(names, (opinion["recorded"], opinion["candidate"]), strict=True):
        out.line("  ", ("bold", f"{name}: "), side["said"])
        if side["why"]:
            out.line(("yellow", f"    {side['verdict'].replace('_', ' ')}: {side['why']}"))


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
