"""95% intervals. The unit is always the case: repeats of one case are not independent, so they are averaged first."""

import math
import random
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Any

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000

IntervalEstimate = dict[str, Any]  # value, low, high and n


def rate(shares: Sequence[float]) -> IntervalEstimate:
    """Wilson's interval. It holds for fractions too, which vary less than yes and no do."""
    n = len(shares)
    p = fmean(shares)
    middle = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half_width = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return _estimate(p, max(middle - half_width, 0), min(middle + half_width, 1), n)


def mean(amounts: Sequence[float]) -> IntervalEstimate:
    """A seeded percentile bootstrap, since costs are skewed. One case gives no interval."""
    n = len(amounts)
    rng = random.Random(0)
    if n == 1 or min(amounts) == max(amounts):
        bound = amounts[0] if n > 1 else None
        return _estimate(amounts[0], bound, bound, n)
    means = sorted(sum(rng.choices(amounts, k=n)) / n for _ in range(_RESAMPLES))
    return _estimate(fmean(amounts), means[_RESAMPLES // 40], means[-1 - _RESAMPLES // 40], n)


def rate_difference(differences: Sequence[float]) -> IntervalEstimate:
    """Agresti and Min's interval for paired proportions, with the exact sign test."""
    n = len(differences)
    middle = sum(differences) / (n + 2)
    spread = (sum(difference**2 for difference in differences) + 1) / (n + 2) - middle**2
    half_width = _Z * math.sqrt(spread / (n + 2))
    wins = sum(d > 0 for d in differences)
    losses = sum(d < 0 for d in differences)
    tail = sum(math.comb(wins + losses, k) for k in range(min(wins, losses) + 1)) / 2 ** (wins + losses)
    found = _estimate(fmean(differences), max(middle - half_width, -1), min(middle + half_width, 1), n)
    return {**found, "higher": wins, "lower": losses, "p": min(2 * tail, 1)}


def _estimate(value: float, low: float | None, high: float | None, n: int) -> IntervalEstimate:
    bounds = {"value": value, "low": low, "high": high}
    return {**{name: None if x is None else round(x, 9) for name, x in bounds.items()}, "n": n}
