from datetime import UTC, datetime, timedelta

from ops_tools import list_alerts, list_deployments, list_flags, list_services, page_team
from planrail import ask


def on_call_handover(team: str, hours: int = 48) -> str:
    """Summarise a team's open alerts and recent changes for the incoming on-call."""
    since = datetime.now(UTC) - timedelta(hours=hours)
    facts = []
    for service in list_services(team):
        for alert in list_alerts(service.name):
            state = "acked" if alert.acknowledged else "unacked"
            facts.append(f"{service.name}: {alert.severity.value} alert, {alert.summary} ({state})")
        facts += [
            f"{service.name}: deployed {d.version} at {d.deployed_at:%a %H:%M}"
            for d in list_deployments(service.name)
            if d.deployed_at >= since
        ]
        facts += [f"{service.name}: {f.key} at {f.percent}%" for f in list_flags(service.name) if 0 < f.percent < 100]

    if not facts:
        return "Quiet shift, nothing to hand over."
    note = ask("Write a three-sentence on-call handover from these facts:\n" + "\n".join(facts)).strip()
    page_team(team, note, urgent=False)
    return note
