"""A sample of the seeded histories of conversations. `benchmarks/histories.py --conversations` searches many more."""

from collections import Counter

import pytest
from simulation.conversations.history import ConversationHistory

from planrail.core.conversation import matching, origin
from planrail.core.execution import totals

SAMPLE = 100
FEATURES = [
    *(f"a call is {state}" for state in ("succeeded", "waiting_human", "failed", "denied", "rejected", "stale")),
    "a call is replayed",
    "a call is matched by its content",
    "a call waits for another",
    "a call is only watched",
    "a call is reconciled",
    "a caller gives up",
    "an equal call is made on purpose",
    "a crash before the effect",
    "a crash after the effect",
    "a late report",
    "a person says happened",
    "a person says not_happened",
    "an approver edits",
    "a rejection is lifted",
    "the user speaks",
    "a plan's approval covers a call",
    "a change of tools",
    "a change of limits and checks",
    "a once key",
    "a fact carries over",
    "a value comes from a read",
    "labelled data is approved",
    "labelled data is accepted",
    "a check holds a call",
    "a call goes over a limit",
    "arguments are resolved",
    "an undo",
    "a cancellation",
    "a replay",
]


@pytest.fixture(scope="module")
def sample():
    """By seed: the complaint, and the features."""
    return [(history.complaint, history.features) for history in map(ConversationHistory, range(SAMPLE))]


def test_no_history_breaks_a_rule(sample):
    assert {seed: complaint.rule for seed, (complaint, _) in enumerate(sample) if complaint} == {}


# Rare histories, each of which needs a safeguard that the sample does not reach.
@pytest.mark.parametrize("seed", [362, 393, 1560, 2005, 3231, 3448, 11625, 19550, 21614])
def test_a_rare_history_breaks_no_rule(seed):
    assert ConversationHistory(seed).complaint is None


def test_the_sample_draws_every_feature_and_draws_them_together(sample):
    drawn = Counter(name for _, features in sample for name in features)
    assert [name for name in FEATURES if not drawn[name]] == []
    assert sum(len(features.intersection(FEATURES)) >= 10 for _, features in sample) >= SAMPLE / 10


def test_a_seed_gives_the_same_history_each_time():
    first, second = list(ConversationHistory(7).lines()), list(ConversationHistory(7).lines())
    assert first == second != list(ConversationHistory(8).lines())


@pytest.mark.parametrize(
    ("module", "name", "broken", "rule"),
    [
        (origin, "_repeated", lambda *_: None, "an effect is not repeated unless a person is told"),
        (matching, "by_key", lambda *_: None, "the same key gives the same result"),
        (totals, "recount", lambda _: None, "a total stays within its limit"),
    ],
    ids=["the question about a repeat", "the keys", "the totals"],
)
def test_the_search_finds_a_safeguard_that_is_broken(monkeypatch, module, name, broken, rule):
    monkeypatch.setattr(module, name, broken)
    assert any(it.complaint and it.complaint.rule == rule for it in map(ConversationHistory, range(SAMPLE)))
