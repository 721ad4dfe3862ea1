from ops_tools import list_services


def parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def version_drift(team: str | None = None) -> str:
    """Tabulate the services whose staging and production versions differ."""
    rows = [f"{'service':<12}{'staging':<10}{'prod':<10}note"]
    for service in sorted(list_services(team), key=lambda s: (s.tier, s.name)):
        staging, production = service.versions["staging"], service.versions["production"]
        if staging == production:
            continue
        note = "awaiting release" if parse_version(staging) > parse_version(production) else "staging is behind"
        rows.append(f"{service.name:<12}{staging:<10}{production:<10}{note}")
    return "\n".join(rows)
