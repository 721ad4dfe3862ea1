from statistics import mean

from ops_tools import deploy, get_service, page_team, query_metric
from planrail import wait

STEPS = (5, 25, 50, 100)


def canary_release(service: str, version: str, max_error_rate: float = 0.01) -> str:
    """Roll a version out in steps, and roll it back if errors climb."""
    current = get_service(service)
    previous = current.versions["production"]
    for percent in STEPS:
        deploy(service, version, "production", percent=percent)
        wait(seconds=300)
        error_rate = mean(s.value for s in query_metric(service, "error_rate", minutes=5))
        if error_rate > max_error_rate:
            deploy(service, previous, "production")
            message = f"Rolled {service} back to {previous}: {error_rate:.2%} errors with {version} at {percent}%"
            page_team(current.team, message)
            return message
    return f"{service} {version} is fully rolled out"
