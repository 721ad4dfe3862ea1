"""Budget: the plan's calls, cost, tokens, critical path and width against what is left of each limit."""

import math
from collections import Counter
from collections.abc import Iterator

from planrail.checks.report import Diagnostic, Estimate
from planrail.checks.situation import Situation
from planrail.checks.structure import Structure
from planrail.plans.graph import Graph, Node
from planrail.tools.spec import spec_named


def estimate(
    structure: Structure, graph: Graph, situation: Situation, skips: list[int], *, previews: bool
) -> tuple[list[Diagnostic], Estimate]:
    """`graph` is the flat one. Passing a limit is an error if certain, and a warning if only possible."""
    budget = situation.budget
    calls = [call for call in structure.calls if call.node.root.id not in situation.begun]
    timers = {id: n for id, n in structure.timers.items() if id.partition("/")[0] not in situation.begun}
    counts = Counter(timers)
    for call in calls:
        counts[call.node.path] += call.at_least or 1
    is_timed = previews or budget.max_seconds is not None
    most = _totals(structure, graph, situation, counts, is_timed)
    if (
        budget.max_cost is None
        and not is_timed
        and most.calls + situation.spent.get("max_steps", 0) <= budget.max_steps
    ):
        return list(_against_limits(graph, situation, most, most)), most
    certain: Counter[str] = Counter()
    for id, number in (*timers.items(), *((call.node.path, call.at_least) for call in calls)):
        if number and not skips[graph.nodes[id].rank]:
            certain[id] += number
    least = most if certain == counts else _totals(structure, graph, situation, certain, is_timed)
    return list(_against_limits(graph, situation, least, most)), most


def _at_once(node: Node | None) -> float:
    """How many of a step's calls its own and the enclosing max_parallel allow."""
    if node is None:
        return 1
    own = 1 if node.step.repeat or not node.loops else node.step.max_parallel or math.inf
    return own * _at_once(node.owner)


def _totals(
    structure: Structure, graph: Graph, situation: Situation, counts: dict[str, int], is_timed: bool
) -> Estimate:
    """`counts` has how many times each step calls, or waits for a timer."""
    specs = {id: spec for id in counts if (spec := spec_named(situation.specs, graph.nodes[id].tool))}
    slots, calls = situation.budget.max_parallel, {id: counts[id] for id in specs}

    def seconds(node: Node) -> float:
        if node.id not in counts:
            return 0
        at_once = _at_once(structure.graph.at(node.id))
        if node.step.wait:
            return max(math.ceil(counts[node.id] / at_once), 1) * (
                0 if isinstance(length := node.step.wait.seconds, str) else length or 0
            )
        return math.ceil(counts[node.id] / min(at_once, slots)) * specs[node.id].duration

    def width(id: str) -> int:
        number = calls.get(id, 0)
        return int(min(number, _at_once(structure.graph.at(id)))) if number > 1 else number

    # With no estimates, the critical path is the longest chain.
    path = graph.critical_path(lambda node: seconds(node) + 1e-6) if is_timed else []
    work = sum(specs[id].duration * number for id, number in calls.items()) if is_timed else 0
    return Estimate(
        calls=sum(calls.values()),
        cost=round(sum(specs[id].cost * number for id, number in calls.items()), 9),
        seconds=round(max(sum(seconds(graph.nodes[id]) for id in path), work / slots), 6),
        width=max((sum(map(width, group)) for group in graph.groups()), default=0),
        critical_path=[id for id in path if not id.endswith("/")],
    )


def _against_limits(graph: Graph, situation: Situation, least: Estimate, most: Estimate) -> Iterator[Diagnostic]:
    budget = situation.budget
    for limit, needs, at_least, at_most in (
        ("max_steps", "{:,} calls", least.calls, most.calls),
        ("max_cost", "an estimated cost of {:g}", least.cost, most.cost),
        ("max_seconds", "an estimated {:g} s", least.seconds, most.seconds),
    ):
        if (allowed := getattr(budget, limit)) is None:
            continue
        left = round(allowed - situation.spent.get(limit, 0), 9)
        if at_most and at_most > left:
            sure = at_least > left
            wants = f"needs {needs.format(at_least)}" if sure else f"may need {needs.format(at_most)}"
            message = f"The plan {wants}, and {limit} leaves {max(left, 0):g} of {allowed:g}."
            hint = f"Do less, or raise budget.{limit}."
            yield Diagnostic(
                "over_budget", message, hint, severity="error" if sure else "warning", path=("budget", limit)
            )
    open_steps = [id for id, node in graph.nodes.items() if node.step.goal and node.step.parts is None]
    if open_steps and budget.max_tokens is not None and situation.spent.get("max_tokens", 0) >= budget.max_tokens:
        message = f"All {budget.max_tokens:,} tokens are spent, so no model can expand this step."
        yield Diagnostic(
            "over_budget",
            message,
            "Raise budget.max_tokens.",
            step=open_steps[0],
            severity="warning",
            path=("budget", "max_tokens"),
        )
    if most.width > budget.max_parallel:
        message = f"{most.width:,} calls could run at once, and max_parallel is {budget.max_parallel}."
        hint = "The rest will queue. Raise budget.max_parallel to run them together."
        yield Diagnostic("over_budget", message, hint, severity="warning", path=("budget", "max_parallel"))
