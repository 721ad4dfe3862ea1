"""A sample of the seeded histories of the agent. `benchmarks/histories.py --turns` searches many more."""

import re
from collections import Counter

import pytest
from simulation.turns.history import history_of

from planrail.core.chat import context
from planrail.core.conversation import origin

SAMPLE = 32
FEATURES = [
    "a run",
    "a run has succeeded",
    "an amendment",
    "a turn ends: succeeded",
    "a turn ends: superseded",
    "a turn ends: planner_error",
    "a crash before a commit",
    "a crash after a commit",
    "a crash after an effect",
    "a crash while the model is asked",
    "a call is reconciled",
    "an answer to a request for approval",
    "an answer to a request for plan_approval",
    "an approver edits",
    "a rejection",
    "a rejection is lifted",
    "an equal call is made on purpose",
    "submit_plan",
    "a turn's plan runs to its end",
    "achieve",
    "wait_until",
    "read_result",
    "parallel calls",
    "a bad call",
    "compaction",
    "an outage",
    "a refusal",
    "an overflow",
    "a reply breaks off",
    "a tool fails",
    "a tool hangs after acting",
    "the application calls",
    "the application repeats a call",
    "streaming",
    "typed output",
    "the model has heard all",
]


@pytest.fixture(scope="module")
def sample():
    """By seed: the complaint, and the features."""
    return [(history.complaint, history.features) for history in map(history_of, range(SAMPLE))]


def test_no_history_breaks_a_rule(sample):
    assert {seed: complaint.rule for seed, (complaint, _) in enumerate(sample) if complaint} == {}


def test_the_sample_draws_every_feature_and_draws_them_together(sample):
    drawn = Counter(name for _, features in sample for name in features)
    assert [name for name in FEATURES if not drawn[name]] == []
    assert sum(len(features.intersection(FEATURES)) >= 10 for _, features in sample) >= SAMPLE / 5


def test_a_seed_gives_the_same_history_each_time():
    first, second, other = (re.sub(r"process=\w+", "", "\n".join(history_of(seed).lines())) for seed in (1, 1, 3))
    assert first == second != other


@pytest.mark.parametrize(
    ("module", "name", "broken", "rule"),
    [
        (origin, "_repeated", lambda *_: None, "an effect is not repeated unless a person is told"),
        (context, "new_calls_of_the_application", lambda _: [], "the model hears of each effect"),
    ],
    ids=["the question about a repeat", "the news of the application's calls"],
)
def test_the_search_finds_a_safeguard_that_is_broken(monkeypatch, module, name, broken, rule):
    monkeypatch.setattr(module, name, broken)
    assert any(it.complaint and it.complaint.rule == rule for it in map(history_of, range(200)))
