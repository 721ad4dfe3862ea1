from dataclasses import dataclass

from ops_tools import list_services, page_team, query_metric
from planrail import ToolFailed

SLO_BY_TIER = {1: 0.999, 2: 0.995, 3: 0.99}


@dataclass
class Burn:
    service: str
    rate: float
    paged: bool = False


def error_budget_burn(page_above: float = 10.0) -> list[Burn]:
    """Work out how fast each service is burning its error budget and page on a fast burn."""
    burns = []
    for service in list_services():
        try:
            samples = query_metric(service.name, "error_rate", minutes=60)
        except ToolFailed:
            continue
        budget = 1 - SLO_BY_TIER[service.tier]
        values = [s.value for s in samples]
        hour, recent = (sum(window) / len(window) / budget for window in (values, values[-5:]))
        burn = Burn(service.name, round(hour, 1))
        if min(hour, recent) > page_above:
            page_team(service.team, f"{service.name} is burning its error budget at {hour:.1f}x")
            burn.paged = True
        burns.append(burn)
    return sorted(burns, key=lambda b: b.rate, reverse=True)
