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
_MOST_EXAMPLES = 10


def shadow_report(opinions: Sequence[Json]) -> Json:
    """`concerns` says where it did worse. A decision that only differs is no concern: nobody knows how it would end."""
    live, candidate = (_side([opinion[side] for opinion in opinions]) for side in ("recorded", "candidate"))
    others = Counter(tool for opinion in opinions for tool in opinion["other_actions"])
    concerns = [
        f"{did} in {count(candidate[verdict], 'decision')}, against {live[verdict]} live"
        for verdict, did in TROUBLES.items()
        if candidate[verdict] > live[verdict]
    ]
    concerns += [f"it chose tools with side effects that the runs never planned: {listed(others)}"] * bool(others)
    differing = [opinion for opinion in opinions if not opinion["same"]]
    differing.sort(key=lambda opinion: (not opinion["other_actions"], opinion["candidate"]["verdict"] not in TROUBLES))
    return {
        "runs": len({opinion["run"] for opinion in opinions}),
        "decisions": len(opinions),
        "same": len(opinions) - len(differing),
        "live": live,
        "candidate": candidate,
        "other_actions": dict(others),
        "concerns": concerns,
        "examples": differing[:_MOST_EXAMPLES],
    }


def _side(decisions: list[Json]) -> Json:
    verdicts = Counter(decision["verdict"] for decision in decisions)
    means = {name: fmean(decision[name] for decision in decisions) for name in ("tokens", "cost", "seconds")}
    return {**{verdict: verdicts[verdict] for verdict in ("accepted", "unchecked", *TROUBLES)}, **means}
