from graphlib import TopologicalSorter

from ops_tools import deploy, list_services
from planrail import ToolFailed, wait


def release_in_dependency_order(versions: dict[str, str]) -> dict[str, str]:
    """Deploy a set of versions dependencies first, holding back anything whose dependency did not ship."""
    graph = {s.name: s.depends_on for s in list_services()}
    outcome = {}
    held: set[str] = set()
    for name in TopologicalSorter(graph).static_order():
        if name not in versions:
            continue
        if blockers := held.intersection(graph[name]):
            outcome[name] = f"blocked by {', '.join(sorted(blockers))}"
            held.add(name)
            continue
        try:
            deployment = deploy(name, versions[name], "production")
        except ToolFailed as exc:
            outcome[name] = f"failed: {exc}"
            held.add(name)
        else:
            outcome[name] = f"{deployment.previous_version} -> {deployment.version}"
            wait(seconds=60)
    return outcome
