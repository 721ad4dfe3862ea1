from graphlib import TopologicalSorter

from ops_tools import deploy, list_builds, list_services
from planrail import ToolFailed


def promote_staging(names: list[str]) -> dict[str, str]:
    """Promote services from staging to production, dependencies first."""
    services = {s.name: s for s in list_services() if s.name in names}
    graph = {name: [dep for dep in s.depends_on if dep in services] for name, s in services.items()}
    results = {}
    held: set[str] = set()
    for name in TopologicalSorter(graph).static_order():
        version = services[name].versions["staging"]
        if blockers := held.intersection(graph[name]):
            results[name] = f"blocked by {', '.join(sorted(blockers))}"
            held.add(name)
        elif version == services[name].versions["production"]:
            results[name] = "up to date"
        elif not any(b.version == version and b.status == "passed" for b in list_builds(name)):
            results[name] = f"no passing build of {version}"
            held.add(name)
        else:
            try:
                deploy(name, version, env="production")
                results[name] = f"deployed {version}"
            except ToolFailed as exc:
                results[name] = f"failed: {exc}"
                held.add(name)
    return results
