"""Risk: what policy denies, who must approve, what cannot be undone, and what touches sensitive data."""

import re
from collections.abc import Iterator
from typing import Any

from planrail import values
from planrail.checks.label_flow import LabelFlow
from planrail.checks.report import CallPreview, Diagnostic
from planrail.checks.situation import ExpectedCall, Situation, at
from planrail.checks.structure import Structure
from planrail.plans.graph import Graph, Node, paths_in
from planrail.plans.references import Computed, Text, is_known, spelled
from planrail.policy.labels import Label
from planrail.policy.verdicts import Verdict, as_enforced, judge, stricter
from planrail.tools.resources import display
from planrail.tools.spec import ToolSpec


def assess(structure: Structure, situation: Situation, *, previews: bool) -> tuple[list[Diagnostic], list[CallPreview]]:
    flow = LabelFlow(structure.graph, situation)
    stated = f"{situation.goal_text} {values.dumps(dict(situation.inputs))}" if previews else ""
    everywhere = {"inputs": structure.inputs, "principal": situation.principal.to_dict()}
    denials: dict[Node, Diagnostic] = {}
    calls = []
    for call in structure.calls:
        node = call.node
        spec = call.spec
        if node.root.id in situation.begun:
            continue
        known = everywhere
        # A missing argument is already reported, and a rule that cannot read one would call it a denial.
        if situation.policy.rules and all(name in call.arguments for name in spec.takes.required):
            known = {"arguments": situation.bound.get(spec.name, {}) | call.arguments, **everywhere}
        labels = flow.on_arguments.get(node, [])
        labelled = flow.labelled_arguments(node) if labels else None
        verdict = as_enforced(situation.policy, _verdict(situation, spec, known, labels, labelled))
        if verdict.denied and node not in denials:
            hint = "Only a change of policy or permissions can allow it."
            denials[node] = at(node, "permission_denied", f"{spec.name} is denied: {verdict.reason}.", hint)
        if previews:
            calls.append(
                _preview(
                    structure.graph,
                    call,
                    verdict,
                    labels,
                    situation.folder,
                    stated,
                    _repeats(call, structure, situation),
                )
            )
    return list(denials.values()), calls


def _verdict(
    situation: Situation, spec: ToolSpec, known: dict[str, Any], labels: list[Label], labelled: list[str] | None
) -> Verdict:
    def ask(variables: dict[str, Any]) -> Verdict:
        return judge(situation.policy, spec, situation.principal, variables, labels, labelled)

    verdict = ask(known)
    if verdict.faulty and spec.name in situation.resolving:  # the rule may read a default that is added at the gate
        known = {name: value for name, value in known.items() if name != "arguments"}
        verdict = ask(known)
    if situation.callers_inputs is not None and situation.policy._reads("inputs"):
        return stricter(verdict, ask(known | {"inputs": situation.callers_inputs}))
    return verdict


def _repeats(call: ExpectedCall, structure: Structure, situation: Situation) -> str | None:
    """The budget bounds a list that nothing else does."""
    if not call.stands_for_many:
        return None
    loops = [level.node for level in call.position if level.item == "*"]
    left = max(int(situation.budget.max_steps - situation.spent.get("max_steps", 0)), 0)
    most = 1
    for node in loops:
        bounds = (
            left,
            node.step.repeat.max if node.step.repeat else None,
            node.step.max_items,
            structure.most_items.get(node.path),
        )
        most *= min(bound for bound in bounds if bound is not None)
    return (
        f"once for each {'round' if all(node.step.repeat for node in loops) else 'item'}, at most {min(most, left):,}"
    )


def _preview(
    graph: Graph,
    call: ExpectedCall,
    verdict: Verdict,
    labels: list[Label],
    folder: str,
    stated: str,
    repeats: str | None,
) -> CallPreview:
    spec = call.spec
    reads, writes = spec.resources(call.arguments, folder)
    risky = spec.has_side_effects or verdict.approvers > 0
    return CallPreview(
        step=call.node.path,
        tool=spec.name,
        arguments=spelled(call.arguments),
        known=is_known(call.arguments) and not (repeats and (call.inside or call.node.step.repeat)),
        risk=spec.risk,
        reads=[display(str(name), folder) for name in reads],
        writes=[display(str(name), folder) for name in writes],
        approvers=verdict.approvers,
        roles=list(verdict.roles),
        reason=verdict.reason,
        undecided=list(verdict.undecided),
        reversible=not spec.has_side_effects or spec.can_undo,
        sensitive=spec.sensitive or any(label == "sensitive" for label, _ in labels),
        unsourced=[
            name for name in call.node.arguments if risky and not is_stated(_as_written(call, name, graph), stated)
        ],
        repeats=repeats,
        source=str(line) if (line := graph.source_line(call.node.path)) else None,
    )


def _as_written(call: ExpectedCall, name: str, graph: Graph) -> Any:
    """An argument's template or, where a `compute` or a sub-plan's input may hide a literal, its value."""
    template = call.node.arguments[name]
    for path in paths_in(template):
        if path.root == "inputs" and any(level.node.step.plan for level in call.inside):
            return [template, call.arguments.get(name)]
        for level in reversed(call.position):
            if source := graph.holding(level.node).nodes.get(path.root):
                if source.kind == "compute":
                    return [template, call.arguments.get(name)]
                break
    return template


def is_stated(template: Any, stated: str) -> bool:
    """Whether every literal in an argument appears in this text, as a whole word or number."""
    return all(_appears(literal, stated) for literal in _literals(template))


def _literals(template: Any) -> Iterator[str | float]:
    if isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from _literals(part)
    elif isinstance(template, Computed):
        yield from _literals([it.strip() if isinstance(it, str) else it for it in template.expression.constants])
    elif isinstance(template, Text):
        yield from (part.strip() for part in template.parts if isinstance(part, str))
    elif isinstance(template, str | int | float) and not isinstance(template, bool):
        yield template


def _appears(literal: str | float, stated: str) -> bool:
    if isinstance(literal, str):
        if literal.casefold() not in stated.casefold():
            return False
        return not literal or bool(re.search(rf"(?i)(?<![A-Za-z0-9]){re.escape(literal)}(?![A-Za-z0-9])", stated))
    numbers = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", stated)
    return any(float(number.replace(",", "")) == abs(literal) for number in numbers)
