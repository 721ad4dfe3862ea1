from ops_tools import deploy, list_builds, list_services


def parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def refresh_staging() -> dict[str, str]:
    """Put each service's highest passing build on staging if staging is behind it."""
    deployed = {}
    for service in list_services():
        passing = [b.version for b in list_builds(service.name) if b.status == "passed"]
        latest = max(passing, key=parse_version, default=None)
        if latest and parse_version(latest) > parse_version(service.versions["staging"]):
            deploy(service.name, latest, "staging")
            deployed[service.name] = latest
    return deployed
