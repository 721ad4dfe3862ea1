from datetime import UTC, datetime, timedelta

from ops_tools import get_service, list_alerts, list_deployments, list_flags


def incident_timeline(service: str, hours: int = 72) -> list[str]:
    """Merge deploys, flag changes and alerts for a service and its dependencies into one timeline."""
    start = datetime.now(UTC) - timedelta(hours=hours)
    events = []
    for name in [service, *get_service(service).depends_on]:
        events.extend((d.deployed_at, name, f"deployed {d.version} to {d.percent}%") for d in list_deployments(name))
        events.extend((f.updated_at, name, f"flag {f.key} set to {f.percent}%") for f in list_flags(name))
        events.extend((a.fired_at, name, f"{a.severity.name}: {a.summary}") for a in list_alerts(name))
    events.sort()
    return [f"{at:%Y-%m-%d %H:%M} [{name}] {what}" for at, name, what in events if at >= start]
