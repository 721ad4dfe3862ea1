from ops_tools import query_metric


def check_latency_slos(budgets_ms: dict[str, float], minutes: int = 60) -> list[dict]:
    """List the services whose p95 latency is over budget, worst first."""
    breaches = []
    for service, budget in budgets_ms.items():
        values = sorted(sample.value for sample in query_metric(service, "latency_ms", minutes=minutes))
        p95 = values[int(0.95 * (len(values) - 1))]
        if p95 > budget:
            breaches.append({"service": service, "p95_ms": round(p95, 1), "over_by": round(p95 / budget - 1, 3)})
    breaches.sort(key=lambda breach: breach["over_by"], reverse=True)
    return breaches
