"""A tenant's figures from the store, as Prometheus's metrics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from planrail.core.events import AnswerVerdict, RequestKind
from planrail.core.view import Reason
from planrail.journal.metrics import Figures
from planrail.runtime.metering import ANSWER_BOUNDS, CALL_BOUNDS, CALL_OUTCOMES, RUN_BOUNDS

_KINDS = get_args(RequestKind)
_ENDINGS = [("succeeded", "none"), *(("failed", reason) for reason in get_args(Reason))]
_Labels = tuple[str, ...]


class StoreMetrics(Collector):
    """Series that can be foreseen start at 0, or `increase()` would miss their first event."""

    def __init__(self, figures: Figures, now: float) -> None:
        self._figures, self._now = figures, now
        self._rows: dict[Any, list[tuple[Any, int, float]]] = defaultdict(list)
        for (name, *labels), count, total in figures.sums:
            self._rows[name].append((tuple(labels), count, total))

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        yield from self._runs()
        yield from self._calls()
        yield from self._spending()

    def _requests(self) -> Iterator[Metric]:
        waiting, ages = Counter({(kind, "none"): 0 for kind in _KINDS}), {(kind,): 0.0 for kind in _KINDS}
        for kind, risk, created in self._figures.waiting:
            waiting[kind, risk or "none"] += 1
            ages[kind,] = max(ages[kind,], self._now - created)
        yield _gauge("requests_waiting", "Open requests.", ["kind", "risk"], waiting.items())
        yield _gauge(
            "oldest_request_age_seconds", "How long the oldest open request has waited.", ["kind"], ages.items()
        )
        known = product([kind for kind in _KINDS if kind != "event"], get_args(AnswerVerdict))
        yield _counter("answers", "Answers to requests.", ["kind", "verdict"], self._counts("answer", known))
        about = "From the opening of a request to an answer."
        yield self._histogram("answer", "answer_wait_seconds", about, "kind", ANSWER_BOUNDS)

    def _runs(self) -> Iterator[Metric]:
        states = {(state,): 0 for state in ("planning", "executing", "waiting_human")}
        states |= {(state,): count for state, count, _ in self._figures.runs}
        yield _gauge("runs", "Runs and conversations that are under way.", ["state"], states.items())
        stuck = sum(count for *_, count in self._figures.runs)
        yield _gauge("runs_stuck", "Those of them that their owner has failed to resume.", [], [((), stuck)])
        for name, what in (("run", "runs"), ("turn", "turns of conversations")):
            yield _counter(f"{name}s_ended", f"Ended {what}.", ["state", "reason"], self._counts(name, _ENDINGS))
            about = f"From the start of {what} to their end, with any waiting."
            yield self._histogram(name, f"{name}_duration_seconds", about, "state", RUN_BOUNDS)

    def _calls(self) -> Iterator[Metric]:
        known = product(sorted({labels[0] for labels, _, _ in self._rows["call"]}), CALL_OUTCOMES)
        yield _counter("tool_calls", "Ended attempts at calls.", ["tool", "outcome"], self._counts("call", known))
        about = "From the start of an attempt at a call to its end."
        yield self._histogram("call", "tool_call_duration_seconds", about, "tool", CALL_BOUNDS)

    def _spending(self) -> Iterator[Metric]:
        cost = self._totals("cost", [("model",), ("tool",)])
        yield _counter("cost", "What budgets count as cost, in the unit of your prices.", ["source"], cost)
        tokens = self._totals("tokens", [("input",), ("output",)])
        yield _counter("model_tokens", "Tokens that models have read and written.", ["type"], tokens)
        about = "Tokens of models with no price, which the cost leaves out."
        yield _counter("model_unpriced_tokens", about, [], self._totals("unpriced", [()]))

    def _counts(self, name: str, known: Iterable[_Labels]) -> Iterable[tuple[_Labels, float]]:
        counts = Counter(dict.fromkeys(known, 0))
        for labels, count, _ in self._rows[name]:
            counts[labels[:-1]] += count
        return counts.items()

    def _totals(self, name: str, known: Iterable[_Labels]) -> Iterable[tuple[_Labels, float]]:
        return (dict.fromkeys(known, 0.0) | {labels: total for labels, _, total in self._rows[name]}).items()

    def _histogram(self, series: str, name: str, about: str, label: str, bounds: Sequence[float]) -> Metric:
        """By the series' first label alone, since each value of it takes a series for each bucket."""
        family, groups = HistogramMetricFamily(f"planrail_{name}", about, labels=[label]), defaultdict(list)
        for labels, count, total in self._rows[series]:
            groups[labels[0]].append((labels[-1] or float("inf"), count, total))
        for value, rows in groups.items():
            buckets = [
                (floatToGoString(bound), sum(count for upper, count, _ in rows if upper <= bound))  # type: ignore[no-untyped-call]
                for bound in (*bounds, float("inf"))
            ]
            family.add_metric([value], buckets, sum(total for *_, total in rows))
        return family


def _gauge(name: str, about: str, labels: list[str], values: Iterable[tuple[_Labels, float]]) -> Metric:
    return _filled(GaugeMetricFamily(f"planrail_{name}", about, labels=labels), values)


def _counter(name: str, about: str, labels: list[str], values: Iterable[tuple[_Labels, float]]) -> Metric:
    return _filled(CounterMetricFamily(f"planrail_{name}", about, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Iterable[tuple[_Labels, float]]) -> Metric:
    for labels, value in values:
        family.add_metric(labels, value)
    return family
