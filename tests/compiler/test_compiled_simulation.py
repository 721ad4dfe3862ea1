"""A sample of the seeded histories of compiled plans. `benchmarks/histories.py --compiled` searches many more."""

import pytest
from simulation.compiled.history import CompiledHistory

from planrail.core.execution import steps

FEATURES = [
    "if",
    "for",
    "while",
    "try",
    "finally",
    "return",
    "ask",
    "event",
    "a failure is caught",
    "a batch is answered",
    "a call asks ahead",
    "a rejection",
    "a step goes stale",
    "a source is revised",
    "an undo",
    "a crash before a commit",
    "a retry",
    "the effects are exactly CPython's",
]


@pytest.fixture(scope="module")
def sample():
    """As many as it takes to draw every feature, which any change to the compiler can shift."""
    found, missing = {}, set(FEATURES)
    for seed in range(200):
        found[seed] = CompiledHistory(seed)
        if not (missing := missing - set(found[seed].features)):
            break
    return found


def test_no_history_breaks_a_rule(sample):
    assert {seed: history.complaint.rule for seed, history in sample.items() if history.complaint} == {}


def test_the_sample_draws_every_feature(sample):
    drawn = set().union(*(history.features for history in sample.values()))
    assert [name for name in FEATURES if name not in drawn] == []


def test_the_search_finds_a_safeguard_that_is_broken(monkeypatch):
    monkeypatch.setattr(steps, "_breaks_the_sequence", lambda *_: False)
    complaints = (history.complaint for history in map(CompiledHistory, range(60)))
    assert any(it and it.rule == "nothing runs after an uncaught failure" for it in complaints)
