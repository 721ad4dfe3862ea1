"""`planrail plan`: makes and checks a plan, and runs nothing."""

from argparse import ArgumentParser, Namespace
from typing import Any

from planrail.cli import options as shared
from planrail.cli.options import require_plan_format
from planrail.cli.store import store_of
from planrail.cli.ui.output import Output
from planrail.cli.ui.progress import Progress
from planrail.cli.workspace import load_workspace, situation_of
from planrail.plans.document import Plan
from planrail.plans.references import parse, references
from planrail.runtime.blocking import as_blocking


def add_options(parser: ArgumentParser) -> None:
    shared.add_goal(parser)
    shared.add_tools(parser)
    shared.add_situation(parser)
    shared.add_planner(parser)
    shared.add_bundle(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="save the plan, as JSON or YAML")


def handle(options: Namespace, out: Output) -> int:
    workspace = load_workspace(options)
    workspace.require_tools()
    require_plan_format(options.output)
    situation, goal = situation_of(options, workspace), options.goal
    with as_blocking(workspace.runtime(store_of(options), with_temporal=False)) as runtime:
        while True:
            with Progress(out, runtime, planning_only=True):
                run = runtime.plan(goal, **situation)
            if not (run.requests and out.can_ask):
                break
            request = run.requests[0]
            out.line(("yellow", request.message))
            if name := request.details.get("input"):
                situation["inputs"][name] = input("> ")
            else:
                goal = f"{goal}\n{request.message} {input('> ')}"
    if run.requests:
        name = run.requests[0].details.get("input")
        out.line(("yellow", run.requests[0].message))
        out.line(f"Plan again with --input {name}=…" if name else "Plan again, with the answer in the goal.")
    elif run.plan is None:
        out.line(("red", f"No plan ({run.reason}): "), run.detail or "")
    if run.plan is None:
        out.document(run.to_dict())
        return 3 if run.requests else 1
    plan = _as_workflow(run.plan, situation)
    if plan.partial:
        out.line(("yellow", "These are only the first steps: this planner chooses the rest from their results."))
    if options.output and not plan.partial:
        plan.save(options.output)
        out.line(
            f"Saved. Run it with: planrail run --plan {options.output}", *(f" --input {name}=…" for name in plan.inputs)
        )
    out.document(plan.to_dict())
    if options.output and plan.partial:
        out.line(("red", f"{options.output} was not written."))
        return 1
    return 0


def _as_workflow(document: dict[str, Any], situation: dict[str, Any]) -> Plan:
    """The plan with its goal facts and the inputs that it uses written in, so that it stands alone."""
    templates = parse([[step.get("arguments"), step.get("for_each")] for step in document["steps"]])
    used = [
        path.segments[0]
        for found in references(templates)
        for path in found.paths
        if path.root == "inputs" and path.segments
    ]
    inputs = {**dict.fromkeys(map(str, used)), **document.get("inputs", {})}
    achieve = list(dict.fromkeys([*document.get("achieve", ()), *situation["achieve"]]))
    return Plan.model_validate({**document, "inputs": inputs, "achieve": achieve})
