from datetime import datetime, timezone

from ops_tools import list_flags, list_services, page_team


def report_stale_flags(max_age_days: int = 90) -> dict[str, list[str]]:
    """Remind each team of flags that have been fully on or off for a long time."""
    now = datetime.now(timezone.utc)
    team_of = {service.name: service.team for service in list_services()}
    stale: dict[str, list[str]] = {}
    for flag in list_flags():
        if not flag.permanent and flag.percent in (0, 100) and (now - flag.updated_at).days > max_age_days:
            stale.setdefault(team_of[flag.service], []).append(flag.key)
    for team, keys in sorted(stale.items()):
        plural = "s" if len(keys) > 1 else ""
        page_team(team, f"Please remove {len(keys)} stale flag{plural}: {', '.join(sorted(keys))}", urgent=False)
    return stale
