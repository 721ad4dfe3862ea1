from ops_tools import get_service, query_metric, scale_service
from planrail import wait


def load_test_window(service: str, factor: int = 2, timeout_s: int = 3600) -> dict:
    """Scale a service up for a load test and always scale it back afterwards."""
    original = get_service(service).replicas
    scale_service(service, original * factor)
    try:
        result = wait(event=f"loadtest:{service}", timeout=timeout_s)
        peak = max(query_metric(service, "cpu", minutes=result["minutes"]), key=lambda s: s.value)
    finally:
        scale_service(service, original)
    return {**result, "peak_cpu": peak.value, "peak_at": peak.at.isoformat()}
