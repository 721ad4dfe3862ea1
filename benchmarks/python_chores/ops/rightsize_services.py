import math
from dataclasses import dataclass, field

from ops_tools import list_services, query_metric, scale_service
from planrail import ToolFailed


@dataclass
class Outcome:
    scaled: dict[str, int] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def rightsize_services(target_cpu: float = 0.6, max_replicas: int = 12) -> Outcome:
    """Scale each service so that its peak CPU would sit near the target."""
    outcome = Outcome()
    for service in list_services():
        try:
            peak = max(sample.value for sample in query_metric(service.name, "cpu", minutes=30))
            floor = 2 if service.tier == 1 else 1
            wanted = min(max_replicas, max(floor, math.ceil(service.replicas * peak / target_cpu)))
            if wanted != service.replicas:
                scale_service(service.name, wanted)
                outcome.scaled[service.name] = wanted
        except ToolFailed as exc:
            outcome.errors[service.name] = str(exc)
    return outcome
