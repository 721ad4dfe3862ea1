from statistics import mean

from ops_tools import list_flags, query_metric, set_flag
from planrail import wait

STEPS = (5, 10, 25, 50, 100)


def ramp_feature_flag(key: str, soak_minutes: int = 10, tolerance: float = 1.2) -> dict:
    """Ramp a flag up in steps, putting it back if latency regresses."""
    flag = {f.key: f for f in list_flags()}[key]

    def latency() -> float:
        return mean(s.value for s in query_metric(flag.service, "latency_ms", minutes=soak_minutes))

    baseline = latency()
    for percent in STEPS:
        if percent <= flag.percent:
            continue
        set_flag(key, percent)
        wait(seconds=soak_minutes * 60)
        if (current := latency()) > baseline * tolerance:
            set_flag(key, flag.percent)
            return {"status": "reverted", "at_percent": percent, "latency_ms": round(current, 1)}
    return {"status": "complete", "baseline_ms": round(baseline, 1)}
