"""Capabilities: each step's tool exists, in the version asked for, and can be used the way the step uses it."""

from collections.abc import Iterator

from planrail.checks.report import Diagnostic
from planrail.checks.situation import Situation, at
from planrail.plans.graph import Graph, Node
from planrail.policy.verdicts import as_enforced, judge
from planrail.text import brief, suggest


def capabilities(graph: Graph, situation: Situation) -> Iterator[Diagnostic]:
    hints: dict[str, str] = {}
    for node in (*graph.nodes.values(), *graph.inner.values(), *graph.shadowed):
        step = node.step
        if node.root.id in situation.begun:
            continue
        if step.tool is None:
            yield from _of_another_kind(graph, node, situation)
        elif (spec := situation.specs.get(step.tool)) is None:
            if step.tool not in hints:
                usable = _usable(situation) if len(hints) < 50 else []
                hints[step.tool] = suggest(step.tool, usable, "Or load the tool, with --tools or --mcp.")
            yield at(node, "unknown_tool", f'There is no tool "{step.tool}".', hints[step.tool], "tool")
        elif step.version not in (None, spec.version):
            message = (
                f"The step asks for version {step.version} of {spec.name}, and the tool is version {spec.version}."
            )
            yield at(node, "unknown_version", message, "Review the step, then update its version.", "version")
        elif step.poll and not spec.idempotent:
            message = f"poll repeats a call, and {spec.name} is not idempotent."
            yield at(node, "bad_poll", message, "Poll a tool that only looks.", "poll")
        elif step.poll and not (step.success_criteria or spec.success_criteria):
            yield at(node, "bad_poll", "poll has no criteria to wait for.", "Add success_criteria.", "poll")


def _of_another_kind(graph: Graph, node: Node, situation: Situation) -> Iterator[Diagnostic]:
    step = node.step
    if step.goal is not None and node.owner:
        yield at(node, "bad_field", "No planner works inside a body or a sub-plan.", "Name a tool here.", "goal")
    elif step.goal is not None and step.parts is None and not (situation.has_planner or step.planner):
        hint = "Name a tool, or run with a planner (--planner)."
        yield at(node, "needs_planner", "This step has a goal, and the run has no planner to expand it.", hint)
    elif step.ask is not None and not situation.has_model:
        yield at(node, "needs_model", "This step asks a model, and the run has none.", "Set one (--model).", "ask")
    elif isinstance(step.plan, str):
        hint = "Name one of those under planning.plans, or write the plan itself here."
        yield at(node, "unknown_plan", f"There is no saved plan {brief(step.plan)}.", hint, "plan")
    elif step.plan and step.plan.on_failure == "compensate" and graph.plan.on_failure != "compensate":
        message = "The sub-plan undoes its effects if it fails, and this run would keep them."
        yield at(node, "bad_field", message, "Write on_failure: compensate in the outermost plan.", "plan")
    elif step.plan and step.plan.on_failure == "compensate" and (lenient := _lets_a_failure_pass(node)):
        message = f'The sub-plan undoes its effects if it fails, and "{lenient.id}" would go on with them in place.'
        yield at(node, "bad_field", message, "Remove optional and on_item_failure: continue there.", "plan")
    if step.goal is None and any(holds and it.if_false == "ask" for it, holds in node.assumptions) and step.ask is None:
        message = "Only a call can test an assumption whose if_false is ask."
        yield at(node, "bad_field", message, "Let a call test it, or write if_false: stop.")


def _lets_a_failure_pass(node: Node | None) -> Node | None:
    while node and not (node.step.optional or node.step.on_item_failure == "continue"):
        node = node.owner
    return node


def _usable(situation: Situation) -> list[str]:
    """Names the tools that a hint may suggest: none that is hidden from this principal."""
    specs = situation.specs.values()
    return [
        spec.name
        for spec in specs
        if not as_enforced(situation.policy, judge(situation.policy, spec, situation.principal, {})).denied
    ]
