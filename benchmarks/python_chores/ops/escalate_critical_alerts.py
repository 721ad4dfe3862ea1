import logging

from ops_tools import Severity, acknowledge_alert, get_service, list_alerts, page_team
from planrail import ToolFailed, wait

logger = logging.getLogger(__name__)


def escalate_critical_alerts(ack_timeout: int = 300) -> dict[str, str | None]:
    """Page up the rota for each unacknowledged critical alert until somebody answers."""
    owners: dict[str, str | None] = {}
    for alert in list_alerts(severity=Severity.CRITICAL):
        if alert.acknowledged:
            continue
        team = get_service(alert.service).team
        for role in ("primary", "secondary", "manager"):
            try:
                page_team(team, f"[{alert.id}] {alert.service}: {alert.summary}", role=role)
                wait(event=f"ack:{team}:{role}", timeout=ack_timeout)
            except (ToolFailed, TimeoutError) as exc:
                logger.warning("No answer from %s %s: %s", team, role, exc)
                continue
            acknowledge_alert(alert.id, note=f"Taken by {team} {role}")
            owners[alert.id] = f"{team}/{role}"
            break
        else:
            owners[alert.id] = None
    return owners
