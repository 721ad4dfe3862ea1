"""A sample of the seeded histories of every kind of step. `benchmarks/histories.py --steps` searches many more."""

import pytest
from simulation.steps.history import StepHistory

from planrail.core.execution import staleness

SEEDS = [*range(24), 45]
FEATURES = [
    "a loop in a body",
    "repeat",
    "compute",
    "ask",
    "plan",
    "timer",
    "an event finds its wait",
    "an event is early",
    "an event is sent again",
    "on_item_failure: fail",
    "on_item_failure: stop",
    "a list goes on without an item",
    "a batch is answered",
    "an approver edits",
    "a rejection",
    "a repeat is skipped",
    "untrusted data reaches a call",
    "a tool breaks off after acting",
    "a step goes stale",
    "an item goes stale",
    "a planner tries a step again",
    "a planner redefines a step",
    "an undo after a failure",
    "an undo after a rollback",
    "a crash before a commit",
    "a cancellation",
    "a retry of a retry",
]


@pytest.fixture(scope="module")
def sample():
    """By seed: the complaint, and the features."""
    return [(history.complaint, history.features) for history in map(StepHistory, SEEDS)]


def test_no_history_breaks_a_rule(sample):
    assert {seed: complaint.rule for seed, (complaint, _) in zip(SEEDS, sample, strict=True) if complaint} == {}


def test_the_sample_draws_every_feature(sample):
    drawn = set().union(*(features for _, features in sample))
    assert [name for name in FEATURES if name not in drawn] == []


def test_a_seed_gives_the_same_history_each_time():
    first, second, other = (list(StepHistory(seed).lines())[1:] for seed in (2, 2, 3))
    assert first == second != other


def test_the_search_finds_a_safeguard_that_is_broken(monkeypatch):
    monkeypatch.setattr(staleness, "redo_stale_work", lambda *_: False)
    complaints = (history.complaint for history in map(StepHistory, range(200)))
    assert any(it and it.rule == "no effect is made from a stale value" for it in complaints)
