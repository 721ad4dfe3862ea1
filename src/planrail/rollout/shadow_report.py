"""A shadow's decisions, summed up against the ones that were acted on."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from planrail.core.events import Json
from planrail.text import count, listed

TROUBLES = {
    "refused": "refused by the check",
    "gave_up": "gave up",
    "asked": "asked a person",
    "error": "failed",
    "out_of_budget": "out of budget",
}
_MAX_EXAMPLES = 10


def shadow_report(comparisons: Sequence[Json]) -> Json:
    """Sums up shadow decisions. `concerns` lists where the candidate did worse, not where it only differed."""
    live, candidate = (_side([comparison[side] for comparison in comparisons]) for side in ("recorded", "candidate"))
    others = Counter(tool for comparison in comparisons for tool in comparison["other_actions"])
    concerns = [
        f"{did} in {count(candidate[verdict], 'decision')}, against {live[verdict]} live"
        for verdict, did in TROUBLES.items()
        if candidate[verdict] > live[verdict]
    ]
    if others:
        concerns.append(f"it chose tools with side effects that the runs never planned: {listed(others)}")
    differing = [comparison for comparison in comparisons if not comparison["same"]]
    differing.sort(
        key=lambda comparison: (not comparison["other_actions"], comparison["candidate"]["verdict"] not in TROUBLES)
    )
    return {
        "runs": len({comparison["run"] for comparison in comparisons}),
        "decisions": len(comparisons),
        "same": len(comparisons) - len(differing),
        "live": live,
        "candidate": candidate,
        "other_actions": dict(others),
        "concerns": concerns,
        "examples": differing[:_MAX_EXAMPLES],
    }


def _side(decisions: list[Json]) -> Json:
    verdicts = Counter(decision["verdict"] for decision in decisions)
    means = {name: fmean(decision[name] for decision in decisions) for name in ("tokens", "cost", "seconds")}
    return {**{verdict: verdicts[verdict] for verdict in ("accepted", "unchecked", *TROUBLES)}, **means}
