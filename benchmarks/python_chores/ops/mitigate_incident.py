from datetime import timedelta

from ops_tools import deploy, get_service, list_alerts, list_deployments, list_flags, page_team, set_flag
from planrail import ask


def mitigate_incident(service: str, lookback_hours: int = 48) -> str:
    """Undo whatever changed shortly before a service's alerts began, and brief its team."""
    alerts = list_alerts(service)
    if not alerts:
        return f"{service} has no alerts firing"
    began = min(alert.fired_at for alert in alerts)
    window_start = began - timedelta(hours=lookback_hours)

    actions = []
    for flag in list_flags(service):
        if flag.percent > 0 and window_start <= flag.updated_at <= began:
            set_flag(flag.key, 0)
            actions.append(f"turned off {flag.key} (was {flag.percent}%)")
    deployments = list_deployments(service)
    if deployments and window_start <= deployments[0].deployed_at <= began:
        last = deployments[0]
        deploy(service, last.previous_version, "production")
        actions.append(f"rolled back {last.version} to {last.previous_version}")

    timeline = "\n".join(f"- {a.fired_at:%H:%M} {a.severity.name} {a.summary}" for a in alerts)
    briefing = ask(
        f"Write a two-sentence briefing for the engineer on call for {service}.\n"
        f"Alerts:\n{timeline}\n"
        f"Actions taken: {'; '.join(actions) or 'none'}"
    ).strip()
    page_team(get_service(service).team, briefing)
    return briefing
