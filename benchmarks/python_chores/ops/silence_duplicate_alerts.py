from ops_tools import acknowledge_alert, list_alerts


def silence_duplicate_alerts(service: str | None = None) -> int:
    """Acknowledge alerts that only repeat an earlier one in the same region."""
    originals: dict[tuple[str, str, str], str] = {}
    silenced = 0
    for alert in sorted(list_alerts(service), key=lambda a: a.fired_at):
        key = (alert.service, alert.summary, alert.labels.get("region", "global"))
        if key not in originals:
            originals[key] = alert.id
        elif not alert.acknowledged:
            acknowledge_alert(alert.id, note=f"Duplicate of {originals[key]}")
            silenced += 1
    return silenced
