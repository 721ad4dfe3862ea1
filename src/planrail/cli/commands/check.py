"""Commands that run nothing: tools, check, plan and schema."""

from argparse import Namespace
from typing import Any

from planrail.checks.plan import check
from planrail.cli.ui.output import Output, Piece
from planrail.cli.ui.preview import show_diagnostics, show_preview
from planrail.errors import InputError
from planrail.plans.document import Plan, plan_schema, read_plan
from planrail.plans.references import parse, references
from planrail.policy.rules import Policy, judge
from planrail.project.discovery import find_store
from planrail.project.project import Project
from planrail.text import count, shorten


def schema_command(options: Namespace, out: Output) -> int:
    out.document(plan_schema(), always=True)
    return 0


def tools_command(options: Namespace, out: Output) -> int:
    project = Project(options)
    project.require_tools()
    policy = project.config.policy or Policy()
    listing = []
    for spec in project.catalog().specs.values():
        verdict = judge(policy, spec, policy._principal(project.person), {})
        listing.append({"risk": spec.risk, **spec.to_dict(), "denied": verdict.denied, "approvers": verdict.approvers})
        if out.as_json:
            continue
        parameters = [f"{name}{'' if name in spec.takes.required else '?'}" for name in spec.takes.fields]
        gate: Piece = (
            ("red", f"  denied: {verdict.reason}")
            if verdict.denied
            else ("red", "  needs approval" * bool(verdict.approvers))
        )
        out.line(
            ("bold", spec.name),
            f"({', '.join(parameters)})  ",
            ("dim" if spec.risk == "low" else "yellow", spec.risk),
            gate,
        )
        facts = [
            f"{word} {', '.join(texts)}"
            for word, texts in (("needs", spec.preconditions), ("gives", spec.effects))
            if texts
        ]
        for note in filter(None, [shorten(spec.description.strip().split("\n")[0], 110), "; ".join(facts)]):
            out.line(("dim", f"    {note}"))
    out.document(listing)
    return 0


def check_command(options: Namespace, out: Output) -> int:
    if options.more or options.plan.lower().endswith(".pddl"):
        from planrail.cli.commands.solve import check_pddl

        return check_pddl([options.plan, *options.more], out)
    file = read_plan(options.plan)
    project = Project(options)
    if file.value.get("steps"):
        project.require_tools()
    report = check(
        file, project.catalog(), policy=project.config.policy, budget=project.config.budget, **project.situation()
    )
    show_diagnostics(out, report.diagnostics)
    if report.ok and not out.as_json:
        show_preview(out, Plan.model_validate(file.value).to_dict(), report, mark_unsourced=False)
    verdict = "is valid" if report.ok else f"has {count(len(report.errors), 'error')}"
    out.line(("green" if report.ok else "red", f"{options.plan} {verdict}."))
    out.document(report.to_dict())
    return 0 if report.ok else 1


def require_plan_format(output: str | None) -> None:
    if output and not output.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"Cannot tell the format of {output}.", "End it in .yaml or .json.")


def plan_command(options: Namespace, out: Output) -> int:
    from planrail.cli.ui.progress import Progress

    project = Project(options)
    project.require_tools()
    require_plan_format(options.output)
    situation, goal = project.situation(), options.goal
    with project.runtime(find_store(options), here=True) as runtime:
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
