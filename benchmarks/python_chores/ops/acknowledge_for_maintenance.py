from ops_tools import Severity, acknowledge_alert, list_alerts


def acknowledge_for_maintenance(labels: dict[str, str], ticket: str) -> list[str]:
    """Acknowledge the non-critical alerts whose labels match a maintenance window."""
    matching = [
        alert
        for alert in list_alerts()
        if not alert.acknowledged
        and alert.severity is not Severity.CRITICAL
        and all(alert.labels.get(name) == value for name, value in labels.items())
    ]
    for alert in matching:
        acknowledge_alert(alert.id, note=f"Expected during maintenance, see {ticket}")
    return [alert.id for alert in matching]
