from collections import defaultdict, deque

from ops_tools import list_services, page_team


def blast_radius(service: str, window: str) -> dict[str, list[str]]:
    """Warn every team whose services depend, directly or not, on one going down for maintenance."""
    services = list_services()
    seen = {service}
    queue = deque([service])
    by_team = defaultdict(list)
    while queue:
        current = queue.popleft()
        for candidate in services:
            if current in candidate.depends_on and candidate.name not in seen:
                seen.add(candidate.name)
                queue.append(candidate.name)
                by_team[candidate.team].append(candidate.name)

    for team, names in by_team.items():
        page_team(team, f"{service} is down for maintenance {window}. Affects: {', '.join(names)}", urgent=False)
    return dict(by_team)
