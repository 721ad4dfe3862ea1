"""Risk: what policy denies, who must approve, what cannot be undone, and what touches sensitive data."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from planrail import values
from planrail.checks.report import CallPreview, Diagnostic
from planrail.checks.situation import ExpectedCall, Situation, at
from planrail.checks.structure import Structure
from planrail.plans.graph import Graph, Node
from planrail.plans.references import Text, is_known, references, spelled
from planrail.policy.labels import Label, merge_labels, result_labels
from planrail.policy.verdicts import Verdict, as_enforced, judge, stricter
from planrail.tools.resources import display
from planrail.tools.spec import ToolSpec


def assess(structure: Structure, situation: Situation, *, previews: bool) -> tuple[list[Diagnostic], list[CallPreview]]:
    labels, on_results = _labels(structure.graph, situation)
    stated = f"{situation.goal_text} {values.dumps(dict(situation.inputs))}" if previews else ""
    everywhere = {"inputs": structure.inputs, "principal": situation.principal.to_dict()}
    denials: dict[str, Diagnostic] = {}
    calls = []
    for call in structure.calls:
        node = call.node
        spec = call.spec
        if node.id in situation.begun:
            continue
        known = everywhere
        # A missing argument is already reported, and a rule that cannot read one would call it a denial.
        if situation.policy.rules and all(name in call.arguments for name in spec.takes.required):
            known = {"arguments": situation.bound.get(spec.name, {}) | call.arguments, **everywhere}
        labelled = None
        if labels.get(node.id):
            labelled = labelled_arguments(node, bool(situation.labels.get(node.id)), on_results.get)
        verdict = as_enforced(situation.policy, _verdict(situation, spec, known, labels.get(node.id, []), labelled))
        if verdict.denied and node.id not in denials:
            hint = "Only a change of policy or permissions can allow it."
            denials[node.id] = at(node, "permission_denied", f"{spec.name} is denied: {verdict.reason}.", hint)
        if previews:
            calls.append(_preview(call, verdict, labels.get(node.id, []), situation.folder, stated))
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


def labelled_arguments(node: Node, is_tainted: bool, labels_of: Callable[[str], object]) -> list[str]:
    """Those of a step's arguments that carry labels. All do if their author `is_tainted`, by having read one."""

    def carries(template: Any) -> bool:
        roots = {path.root for reference in references(template) for path in reference.paths}
        if "item" in roots and template is not node.for_each and carries(node.for_each):
            return True
        return any(map(labels_of, roots))

    return [name for name, template in node.arguments.items() if is_tainted or carries(template)]


def _labels(graph: Graph, situation: Situation) -> tuple[dict[str, list[Label]], dict[str, list[Label]]]:
    """By step, those on its arguments and those on its result."""
    on_results: dict[str, list[Label]] = {}
    on_arguments: dict[str, list[Label]] = {}
    has_labels = any(situation.labels.values()) or any(s.untrusted or s.sensitive for s in situation.specs.values())
    if not has_labels:
        return on_arguments, on_results
    for node in graph.order:
        sources = [on_results.get(id, []) for id in node.sources]
        labels = on_arguments[node.id] = merge_labels(situation.labels.get(node.id, []), *sources)
        spec = situation.specs.get(node.step.tool or "")
        on_results[node.id] = result_labels(spec, node.id, labels) if spec else labels
    return on_arguments, on_results


def _preview(call: ExpectedCall, verdict: Verdict, labels: list[Label], folder: str, stated: str) -> CallPreview:
    spec = call.spec
    reads, writes = spec.resources(call.arguments, folder)
    risky = spec.has_side_effects or verdict.approvers > 0
    return CallPreview(
        step=call.node.id,
        tool=spec.name,
        arguments=spelled(call.arguments),
        known=is_known(call.arguments),
        risk=spec.risk,
        reads=[display(str(name), folder) for name in reads],
        writes=[display(str(name), folder) for name in writes],
        approvers=verdict.approvers,
        roles=list(verdict.roles),
        reason=verdict.reason,
        undecided=list(verdict.undecided),
        reversible=not spec.has_side_effects or spec.can_undo,
        sensitive=spec.sensitive or any(label == "sensitive" for label, _ in labels),
        unsourced=[name for name, part in call.node.arguments.items() if risky and not is_stated(part, stated)],
    )


def is_stated(template: Any, stated: str) -> bool:
    """Whether every literal in an argument appears in this text, as a whole word or number."""
    return all(_appears(literal, stated) for literal in _literals(template))


def _literals(template: Any) -> Iterator[str | float]:
    if isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from _literals(part)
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
